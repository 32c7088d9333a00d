"""Sends a request through whichever of `http_read` and `http_write` the script imports."""

from stepbox import Failure, defect
from stepbox._host import perform_with_bytes

from .http_clients import Request, Response

# The effects that the script imports.
imported_effects: set[str] = set()


def _failure_that_is_also(error_class: type[Exception]) -> type[Failure]:
    """A library's users catch it, and the engine still knows its class and code if they do not."""
    return type("ConnectionFailure", (Failure, error_class), {})


def _operation_for(method: str) -> str:
    is_read = method in ("GET", "HEAD")
    if is_read and "http-read" in imported_effects:
        return "http-read.send"
    if "http-write" in imported_effects:
        return "http-write.send"
    line = f"from stepbox import http_{'read' if is_read else 'write'}"
    raise defect("denied", f"to send a {method}, the script needs the line `{line}`")


def send(request: Request) -> Response:
    operation = _operation_for(request.method)
    try:
        args: list[object] = [request.method, request.url, request.headers, None]
        head, body = perform_with_bytes(operation, args, request.body)
    except Failure as failure:
        if failure.kind != "temporary":
            raise
        error_class = _failure_that_is_also(request.connection_error)
        raise error_class(failure.kind, failure.code, failure.message, failure.detail) from None
    return Response(head["status"], [(name, value) for name, value in head["headers"]], body)
