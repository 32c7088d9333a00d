"""A loopback proxy before a host, which spoils the next requests as a test tells it to."""

import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    """Each request takes one of `faults`:

    - "lose": the host gets the request, and the client no answer.
    - "cut": the client gets half of the answer's body.
    - "hold": the client hears nothing, and the host gets the request only at `deliver_held`.
    - (status, retry_after): the proxy answers so itself.
    """

    def __init__(self, host_url):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.host_address = host_url.removeprefix("http://")
        self.faults = []
        self.keys = []
        self.times = []
        self.held = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def forward(self, request):
        connection = HTTPConnection(self.host_address)
        connection.request(*request)
        response = connection.getresponse()
        body = response.read()
        connection.close()
        return response.status, {"Content-Type": response.getheader("Content-Type", "")}, body

    def deliver_held(self):
        return [self.forward(request)[0] for request in self.held]


class Handler(BaseHTTPRequestHandler):
    def relay(self):
        proxy = self.server
        request = (self.command, self.path, self.read_body(), self.forwarded_headers())
        proxy.keys.append(self.headers["Idempotency-Key"])
        proxy.times.append(time.monotonic())
        match proxy.faults.pop(0) if proxy.faults else None:
            case "lose":
                proxy.forward(request)
            case "cut":
                self.answer(*proxy.forward(request), is_cut=True)
            case "hold":
                proxy.held.append(request)
                self.rfile.read()
            case (status, retry_after):
                self.answer(status, {"Retry-After": retry_after}, b"<p>Not now</p>")
            case None:
                self.answer(*proxy.forward(request))

    do_GET = do_POST = do_PUT = relay

    def forwarded_headers(self):
        return {name: value for name, value in self.headers.items() if name.lower() != "transfer-encoding"}

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def answer(self, status, headers, body, is_cut=False):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if is_cut else body)
