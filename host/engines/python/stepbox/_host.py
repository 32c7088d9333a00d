"""Calls to the host. They work only inside Stepbox."""

import json
from typing import Any


def perform_with_bytes(operation: str, args: list[object], data: bytes | str = b"") -> tuple[Any, bytes]:
    # These exist only in the engine, and editors import this package too.
    from componentize_py_types import Err  # type: ignore[import-not-found, unused-ignore]
    from wit_world.imports import host  # type: ignore[import-not-found, unused-ignore]

    from . import Failure

    data = data.encode() if isinstance(data, str) else memoryview(data).tobytes()
    try:
        answer, content = host.perform(operation, json.dumps(args), data)
    except Err as error:
        failure = json.loads(error.value)
        details = failure.get("detail"), failure.get("retryAfterMs")
        raise Failure(failure["class"], failure["code"], failure["message"], *details) from None
    return json.loads(answer), content


def perform(operation: str, *args: object) -> Any:
    return perform_with_bytes(operation, list(args))[0]
