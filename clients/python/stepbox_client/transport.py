"""Sends calls over httpx, with retries. An answer that breaks off counts as lost."""

import os
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import anyio
import httpx

from .calls import Call, header_value
from .errors import NoAnswerError, RequestError, error_of
from .files import read_chunks, read_chunks_async
from .retries import Retries

_LOST = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError, httpx.ProxyError)


class _BaseTransport:
    def __init__(self, url: str | None, token: str | None, timeout: float, retries: Retries | None) -> None:
        url = url or os.environ.get("STEPBOX_SERVER")
        token = token or os.environ.get("STEPBOX_TOKEN")
        if not url or not token:
            raise ValueError("give a URL and a token, or set STEPBOX_SERVER and STEPBOX_TOKEN")
        if not url.startswith(("http://", "https://")):
            raise ValueError("the URL must begin with http:// or https://")
        self._url = url.rstrip("/")
        self._authorization = b"Bearer " + header_value("the token", token)
        self._timeout = timeout
        self._retries = retries or Retries()
        # A proxy from the environment would see the token, and cannot reach this machine's loopback.
        self._use_environment = httpx.URL(url).host not in ("127.0.0.1", "::1", "localhost")

    def _request(self, call: Call, content: bytes | Iterator[bytes] | AsyncIterator[bytes]) -> dict[str, Any]:
        return {
            "method": call.method,
            "url": self._url + call.target,
            "content": content,
            "headers": {**call.headers, "Authorization": self._authorization},
            "timeout": httpx.Timeout(self._timeout, read=self._timeout + call.extra_seconds),
        }

    def _delay_or_raise(self, call: Call, error: RequestError, attempt: int) -> float:
        delay = self._retries.delay_after(error, attempt)
        if delay is None:
            error.idempotency_key = call.idempotency_key
            raise error
        return delay


class Transport(_BaseTransport):
    def __init__(self, url: str | None, token: str | None, timeout: float, retries: Retries | None) -> None:
        super().__init__(url, token, timeout, retries)
        self.http = httpx.Client(trust_env=self._use_environment, limits=httpx.Limits(max_connections=None))

    def send(self, call: Call, save_to: Path | None = None) -> httpx.Response:
        """Gives a successful response, whose body has been read, or written to `save_to`."""
        attempt = 1
        while True:
            try:
                return self._send_once(call, save_to)
            except RequestError as error:
                time.sleep(self._delay_or_raise(call, error, attempt))
            attempt += 1

    def _send_once(self, call: Call, save_to: Path | None) -> httpx.Response:
        content = read_chunks(call.content) if isinstance(call.content, Path) else call.content
        try:
            with self.http.stream(**self._request(call, content)) as response:
                if response.is_success and save_to is not None:
                    with save_to.open("wb") as file:
                        file.writelines(response.iter_bytes())
                else:
                    response.read()
        except _LOST as cause:
            raise NoAnswerError(f"no answer to {call.method} {call.target}: {cause!r}") from cause
        if not response.is_success:
            raise error_of(response)
        return response


class AsyncTransport(_BaseTransport):
    def __init__(self, url: str | None, token: str | None, timeout: float, retries: Retries | None) -> None:
        super().__init__(url, token, timeout, retries)
        self.http = httpx.AsyncClient(trust_env=self._use_environment, limits=httpx.Limits(max_connections=None))

    async def send(self, call: Call, save_to: Path | None = None) -> httpx.Response:
        """Gives a successful response, whose body has been read, or written to `save_to`."""
        attempt = 1
        while True:
            try:
                return await self._send_once(call, save_to)
            except RequestError as error:
                await anyio.sleep(self._delay_or_raise(call, error, attempt))
            attempt += 1

    async def _send_once(self, call: Call, save_to: Path | None) -> httpx.Response:
        content = read_chunks_async(call.content) if isinstance(call.content, Path) else call.content
        try:
            async with self.http.stream(**self._request(call, content)) as response:
                if response.is_success and save_to is not None:
                    async with await anyio.open_file(save_to, "wb") as file:
                        async for chunk in response.aiter_bytes():
                            await file.write(chunk)
                else:
                    await response.aread()
        except _LOST as cause:
            raise NoAnswerError(f"no answer to {call.method} {call.target}: {cause!r}") from cause
        if not response.is_success:
            raise error_of(response)
        return response
