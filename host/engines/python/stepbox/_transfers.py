"""Requests whose bodies the host moves to and from blobs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._blobs import Blob, from_handle, to_handle
from ._host import perform_with_bytes

# A field is text, a blob, or a blob with a file name. The whole is sent as `multipart/form-data`.
type Form = Mapping[str, str | Blob | tuple[str, Blob]]
type Body = str | bytes | Blob | Form


@dataclass(frozen=True)
class Response[T]:
    status_code: int
    # By name in lower case.
    headers: dict[str, str]
    body: T

    def json(self) -> Any:
        return json.loads(self.body.read_bytes() if isinstance(self.body, Blob) else self.body)  # type: ignore[arg-type]


def _field(name: str, value: str | Blob | tuple[str, Blob]) -> object:
    if isinstance(value, Blob):
        value = (name, value)
    match value:
        case (str(file_name), Blob() as blob):
            return {"name": file_name, "content": to_handle(blob)}
        case str() | int() | float():
            return str(value)
    raise TypeError(f"the field `{name}` must be text, a `Blob` or `(file_name, blob)`")


def exchange(operation: str, method: str, url: str, headers: Mapping[str, str] | None, body: Body) -> Response[Any]:
    stored: object = None
    if isinstance(body, Blob):
        stored = to_handle(body)
    elif isinstance(body, Mapping):
        stored = [[name, _field(name, value)] for name, value in body.items()]
    data = b"" if isinstance(body, Blob | Mapping) else body
    head, content = perform_with_bytes(operation, [method, url, list((headers or {}).items()), stored], data)
    return Response(head["status"], dict(head["headers"]), from_handle(head["blob"]) if head["blob"] else content)
