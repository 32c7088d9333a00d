"""Has `http.client`, `urllib`, `requests` and `httpx` send their requests through a function, and open no socket."""

import http.client
import importlib.util
import io
import urllib.error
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
        # The answer to a HEAD has a length, and no body.
        declared = next((value for name, value in self.headers if name.lower() == "content-length"), 0)
        lines += [f"Content-Length: {len(self.body) or declared}", "Connection: close", "", ""]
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
        request = _request(method, self.origin + path, headers.items(), body, urllib.error.URLError)
        return self.send(request).makefile(mode)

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

    def exchange(request: Any, body: bytes) -> urllib3.HTTPResponse:
        given = request.headers.items()
        headers = [(name, value if isinstance(value, str) else value.decode()) for name, value in given]
        answer: Any = send(_request(request.method, request.url, headers, body, requests.ConnectionError))
        # `requests` finds cookies only in a response of `http.client`.
        original: Any = http.client.HTTPResponse(answer, method=request.method)
        original.begin()
        return urllib3.HTTPResponse(
            original,
            original.msg.items(),
            original.status,
            reason=original.reason,
            preload_content=False,
            original_response=original,
            request_method=request.method,
        )

    def exchange_with_retries(request: Any, body: bytes, retries: urllib3.Retry) -> urllib3.HTTPResponse:
        while True:
            try:
                response = exchange(request, body)
            except requests.ConnectionError as error:
                try:
                    # The request may have been sent, so it counts as an error in reading.
                    retries = retries.increment(request.method, request.url, error=urllib3.exceptions.ProtocolError())
                except urllib3.exceptions.HTTPError:
                    raise error from None
                retries.sleep()
                continue
            if not retries.is_retry(request.method, response.status, "retry-after" in response.headers):
                return response
            try:
                retries = retries.increment(request.method, request.url, response)
            except urllib3.exceptions.MaxRetryError as error:
                if retries.raise_on_status:
                    raise requests.exceptions.RetryError(error, request=request) from None
                return response
            retries.sleep(response)

    def send_request(self: requests.adapters.HTTPAdapter, request: Any, **_options: object) -> requests.Response:
        parts = [request.body] if isinstance(request.body, str | bytes) else request.body or []
        body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
        return self.build_response(request, exchange_with_retries(request, body, self.max_retries))

    requests.adapters.HTTPAdapter.send = send_request  # type: ignore[method-assign, assignment]


def _install_in_httpx(send: Send) -> None:
    import httpx

    def exchange(request: httpx.Request, body: bytes) -> httpx.Response:
        headers = request.headers.multi_items()
        # A `ConnectError` says that nothing was sent, and so invites a retry. A write may have been.
        error = httpx.ConnectError if request.method in ("GET", "HEAD") else httpx.NetworkError
        answer = send(_request(request.method, str(request.url), headers, body, error))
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
