"""What a script can ask of Stepbox. This module is pure. Each of the others, such as `kv_read`, is an effect."""

from collections.abc import Mapping
from typing import Annotated, Literal, Protocol

from . import context
from ._blobs import Blob, BlobWriter

__all__ = ["Blob", "BlobWriter", "Failure", "check_status", "context", "defect", "permanent", "temporary"]

# `int` is an `s64`, and `float` an `f64`.
u8 = Annotated[int, "stepbox:u8"]
u16 = Annotated[int, "stepbox:u16"]
u32 = Annotated[int, "stepbox:u32"]
u64 = Annotated[int, "stepbox:u64"]
s8 = Annotated[int, "stepbox:s8"]
s16 = Annotated[int, "stepbox:s16"]
s32 = Annotated[int, "stepbox:s32"]
s64 = Annotated[int, "stepbox:s64"]
f32 = Annotated[float, "stepbox:f32"]
f64 = Annotated[float, "stepbox:f64"]


class Failure(Exception):
    """Fails the step with a class and a code. A call to the host that fails raises one too."""

    def __init__(
        self,
        kind: Literal["temporary", "permanent", "defect"],
        code: str,
        message: str,
        detail: str | None = None,
        retry_after_ms: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.code = code
        self.message = message
        self.detail = detail
        self.retry_after_ms = retry_after_ms


def temporary(code: str, message: str, *, detail: str | None = None, retry_after_ms: int | None = None) -> Failure:
    """May pass by itself, so it is retried."""
    return Failure("temporary", code, message, detail, retry_after_ms)


def permanent(code: str, message: str, *, detail: str | None = None) -> Failure:
    """This input can never succeed, so it is not retried."""
    return Failure("permanent", code, message, detail)


def defect(code: str, message: str, *, detail: str | None = None) -> Failure:
    """Someone must fix the code or its configuration. The run parks."""
    return Failure("defect", code, message, detail)


class _Response(Protocol):
    @property
    def status_code(self) -> int: ...
    @property
    def headers(self) -> Mapping[str, str]: ...


def check_status[R: _Response](response: R) -> R:
    """Raises for a status of 400 or above: temporarily for 408, 409, 425, 429 and 5xx, honouring Retry-After."""
    status = response.status_code
    if status < 400:
        return response
    code, message = f"http-{status}", f"the server answered {status}"
    if status in (408, 409, 425, 429) or status >= 500:
        # The host gives Retry-After in seconds, even if the server sent a date.
        seconds = response.headers.get("retry-after", "")
        raise temporary(code, message, retry_after_ms=int(seconds) * 1000 if seconds.isdecimal() else None)
    raise permanent(code, message)
