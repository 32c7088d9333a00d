"""Sends a request through whichever of `http-read` and `http-write` the world imports."""

import importlib
import importlib.util
from typing import Any

from helpers import defect

from .http_clients import Request, Response


def _imported(interface: str) -> Any:
    name = f"wit_world.imports.{interface}"
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


_http_read = _imported("http_read")
_http_write = _imported("http_write")


def send(request: Request) -> Response:
    if request.method == "GET" and _http_read:
        response = _http_read.get(request.url, request.headers)
    elif _http_write:
        response = _http_write.send(request.method, request.url, request.headers, request.body)
    else:
        interface = "http-read" if request.method == "GET" else "http-write"
        raise defect("denied", f"to send a {request.method}, import `stepbox:host/{interface}` in wit/world.wit")
    return Response(response.status, response.headers, response.body)
