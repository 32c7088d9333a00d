"""Has `http.client`, `urllib`, `requests` and `httpx` send their requests through a function, and open no socket."""

import http.client
import importlib.util
import io
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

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


class Request(NamedTuple):
    method: str
    url: str
    headers: list[tuple[str, str]]
    body: bytes
    # What the users of the library catch when a server cannot be reached.
    connection_error: type[Exception]


Send = Callable[[Request], Response]


def _request(
    method: str, url: str, headers: Iterable[tuple[str, str]], body: bytes, connection_error: type[Exception]
) -> Request:
    own_headers = [(name, value) for name, value in headers if name.lower() not in _HOSTS_HEADERS]
    return Request(method, url, own_headers, body, connection_error)


class Socket:
    """Takes one request, and sends it when its response is read."""

    def __init__(self, send: Send, origin: str) -> None:
        self.send = send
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
        return self.send(_request(method, self.origin + path, headers.items(), body, Exception)).makefile(mode)

    def _chunks(self) -> bytes:
        body = bytearray()
        while size := int(self.sent.readline(), 16):
            body += self.sent.read(size)
            self.sent.readline()
        return bytes(body)


def _install_in_http_client(send: Send) -> None:
    def connect(self: http.client.HTTPConnection) -> None:
        scheme = "https" if self.default_port == http.client.HTTPS_PORT else "http"
        host = f"[{self.host}]" if ":" in self.host else self.host
        self.sock = Socket(send, f"{scheme}://{host}:{self.port}")  # type: ignore[assignment, unused-ignore]

    class HTTPSConnection(http.client.HTTPConnection):
        default_port = http.client.HTTPS_PORT

        def __init__(self, *args: Any, context: object = None, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)

    vars(http.client).update(HTTPSConnection=HTTPSConnection, _create_https_context=lambda _version: None)
    http.client.HTTPConnection.connect = connect  # type: ignore[method-assign]


def _install_in_requests(send: Send) -> None:
    import requests
    import urllib3

    def send_request(self: requests.adapters.HTTPAdapter, request: Any, **_options: object) -> requests.Response:
        body = request.body or b""
        parts = [body] if isinstance(body, str | bytes) else body
        body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
        headers = [
            (name, value if isinstance(value, str) else value.decode()) for name, value in request.headers.items()
        ]
        answer: Any = send(_request(request.method, request.url, headers, body, requests.ConnectionError))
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


def _install_in_httpx(send: Send) -> None:
    import httpx

    def exchange(request: httpx.Request, body: bytes) -> httpx.Response:
        headers = request.headers.multi_items()
        answer = send(_request(request.method, str(request.url), headers, body, httpx.ConnectError))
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


def install(send: Send) -> None:
    """This must come before `urllib.request` is imported, which looks for `HTTPSConnection` once."""
    _install_in_http_client(send)
    if importlib.util.find_spec("requests"):
        _install_in_requests(send)
    if importlib.util.find_spec("httpx"):
        _install_in_httpx(send)
