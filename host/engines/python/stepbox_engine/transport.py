"""Sends the requests of `http.client`, `urllib`, `requests` and `httpx` through the host."""

import http.client
import io
from collections.abc import Iterable
from typing import Any, NamedTuple

from stepbox import Failure, defect
from stepbox._host import perform_with_bytes

# The effects that the script imports.
imported_effects: set[str] = set()

# The host makes the connection, and frames the message.
_HOSTS_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding"}


class Response(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    body: bytes

    def makefile(self, _mode: str) -> io.BytesIO:
        """The response on the wire, as a socket would give it."""
        lines = [f"HTTP/1.1 {self.status} {http.client.responses.get(self.status, '')}"]
        lines += [f"{name}: {value}" for name, value in self.headers if name.lower() not in _HOSTS_HEADERS]
        lines += [f"Content-Length: {len(self.body)}", "Connection: close", "", ""]
        return io.BytesIO("\r\n".join(lines).encode() + self.body)


def send(method: str, url: str, headers: Iterable[tuple[str, str]], body: bytes | str) -> Response:
    is_read = method in ("GET", "HEAD")
    if is_read and "http-read" in imported_effects:
        operation = "http-read.send"
    elif "http-write" in imported_effects:
        operation = "http-write.send"
    else:
        line = f"from stepbox import http_{'read' if is_read else 'write'}"
        raise defect("denied", f"to send a {method}, the script needs the line `{line}`")
    own_headers = [(name, value) for name, value in headers if name.lower() not in _HOSTS_HEADERS]
    head, content = perform_with_bytes(operation, [method, url, own_headers], body)
    return Response(head["status"], [(name, value) for name, value in head["headers"]], content)


class Socket:
    """Takes one request, and sends it when its response is read."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.sent = io.BytesIO()

    def sendall(self, data: bytes) -> None:
        self.sent.write(data)

    def close(self) -> None:
        pass

    def makefile(self, mode: str) -> io.BytesIO:
        self.sent.seek(0)
        method, path, _version = self.sent.readline().decode().split()
        headers = http.client.parse_headers(self.sent)
        body = self._chunks() if headers.get("transfer-encoding") == "chunked" else self.sent.read()
        return send(method, self.origin + path, headers.items(), body).makefile(mode)

    def _chunks(self) -> bytes:
        body = bytearray()
        while size := int(self.sent.readline(), 16):
            body += self.sent.read(size)
            self.sent.readline()
        return bytes(body)


def _install_in_http_client() -> None:
    def connect(self: http.client.HTTPConnection) -> None:
        scheme = "https" if self.default_port == http.client.HTTPS_PORT else "http"
        host = f"[{self.host}]" if ":" in self.host else self.host
        self.sock = Socket(f"{scheme}://{host}:{self.port}")  # type: ignore[assignment, unused-ignore]

    class HTTPSConnection(http.client.HTTPConnection):
        default_port = http.client.HTTPS_PORT

        def __init__(self, *args: Any, context: object = None, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)

    vars(http.client).update(HTTPSConnection=HTTPSConnection, _create_https_context=lambda _version: None)
    http.client.HTTPConnection.connect = connect  # type: ignore[method-assign]


def _send_or_raise(error_class: type[Failure], *request: Any) -> Response:
    """A temporary failure is raised as `error_class`, which the library's users catch and the engine still knows."""
    try:
        return send(*request)
    except Failure as failure:
        if failure.kind != "temporary":
            raise
        raise error_class(failure.kind, failure.code, failure.message, failure.detail) from None


def _install_in_requests() -> None:
    import requests
    import urllib3

    class ConnectionFailure(Failure, requests.ConnectionError):
        pass

    def send_request(self: requests.adapters.HTTPAdapter, request: Any, **_options: object) -> requests.Response:
        body = request.body or b""
        if not isinstance(body, str | bytes):
            body = b"".join(part.encode() if isinstance(part, str) else part for part in body)
        headers = [(name, value if isinstance(value, str) else value.decode()) for name, value in request.headers.items()]
        answer: Any = _send_or_raise(ConnectionFailure, request.method, request.url, headers, body)
        # `requests` finds cookies only in a response of `http.client`.
        original: Any = http.client.HTTPResponse(answer, method=request.method)
        original.begin()
        raw = urllib3.HTTPResponse(
            original,
            original.msg.items(),
            original.status,
            reason=original.reason,
            preload_content=False,
            original_response=original,
            request_method=request.method,
        )
        return self.build_response(request, raw)

    requests.adapters.HTTPAdapter.send = send_request  # type: ignore[method-assign, assignment]


def _install_in_httpx() -> None:
    import httpx

    class ConnectionFailure(Failure, httpx.ConnectError):
        pass

    def exchange(request: httpx.Request, body: bytes) -> httpx.Response:
        headers = request.headers.multi_items()
        answer = _send_or_raise(ConnectionFailure, request.method, str(request.url), headers, body)
        return httpx.Response(answer.status, headers=answer.headers, stream=httpx.ByteStream(answer.body))

    class Transport(httpx.BaseTransport, httpx.AsyncBaseTransport):
        def __init__(self, *_args: object, **_options: object) -> None:
            pass

        def handle_request(self, request: httpx.Request) -> httpx.Response:
            return exchange(request, request.read())

        async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
            return exchange(request, await request.aread())

    for module in (httpx, httpx._client):
        vars(module).update(HTTPTransport=Transport, AsyncHTTPTransport=Transport)


def install() -> None:
    """This must come before `urllib.request` is imported, which looks for `HTTPSConnection` once."""
    _install_in_http_client()
    _install_in_requests()
    _install_in_httpx()
