"""The asynchronous client."""

from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, cast

from typing_extensions import Self, Unpack

from . import calls
from .calls import Content, RunFilters
from .files import replacing
from .models import BlobHandle, ComponentDetails, FlowInfo, Run, RunPage, RunSummary
from .retries import Retries
from .transport import AsyncTransport
from .waiting import Wait


class AsyncClient:
    """Calls a Stepbox server, with the methods of `Client`."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 30, retries: Retries | None = None
    ) -> None:
        """The defaults are STEPBOX_SERVER and STEPBOX_TOKEN. A request that is silent for `timeout` seconds is lost."""
        self._transport = AsyncTransport(url, token, timeout, retries)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._transport.http.aclose()

    async def start(
        self,
        flow: str,
        input: Any = None,
        *,
        idempotency_key: str | None = None,
        labels: Mapping[str, str] | None = None,
        at: datetime | str | None = None,
    ) -> Run:
        """Starts a run, and returns once it is on disk. `at` puts it off until a time, or for a while such as "2h"."""
        return cast(Run, await self._json(calls.start(flow, input, idempotency_key, labels, at)))

    async def start_and_wait(
        self,
        flow: str,
        input: Any = None,
        *,
        idempotency_key: str | None = None,
        labels: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Run:
        """Starts a run, and waits for it as `wait` does."""
        wait = Wait(timeout)
        run: Run = await self._json(calls.start(flow, input, idempotency_key, labels, wait=wait.next_poll_seconds()))
        return run if wait.is_over(run) else await self._poll(run["id"], wait)

    async def wait(self, run_id: str, *, timeout: float | None = None) -> Run:
        """Gives the run once it has ended or parked, or raises WaitTimeoutError after `timeout` seconds."""
        return await self._poll(run_id, Wait(timeout))

    async def get_run(self, run_id: str) -> Run:
        return cast(Run, await self._json(calls.get_run(run_id)))

    async def signal(self, run_id: str, name: str, payload: Any = None, *, idempotency_key: str | None = None) -> Run:
        return cast(Run, await self._json(calls.signal(run_id, name, payload, idempotency_key)))

    async def cancel(self, run_id: str, *, idempotency_key: str | None = None) -> Run:
        return cast(Run, await self._json(calls.cancel(run_id, idempotency_key)))

    async def publish(
        self, name: str, payload: Any = None, *, key: str | int = "", idempotency_key: str | None = None
    ) -> None:
        """Publishes an event to every run that waits for its name and `key`."""
        await self._transport.send(calls.publish(name, payload, key, idempotency_key))

    async def list_runs(
        self, *, limit: int | None = None, cursor: str | None = None, **filters: Unpack[RunFilters]
    ) -> RunPage:
        """One page of runs, newest first."""
        return cast(RunPage, await self._json(calls.list_runs(filters, limit, cursor)))

    async def iter_runs(
        self, *, page_size: int | None = None, **filters: Unpack[RunFilters]
    ) -> AsyncIterator[RunSummary]:
        """All runs that match, newest first. Each page is fetched when it is needed."""
        cursor = None
        while True:
            page = await self.list_runs(limit=page_size, cursor=cursor, **filters)
            for run in page["runs"]:
                yield run
            cursor = page.get("cursor")
            if cursor is None:
                return

    async def upload_blob(self, content: Content, media_type: str = "application/octet-stream") -> BlobHandle:
        """Stores bytes, or streams a file. The handle can stand in an input or a signal."""
        return cast(BlobHandle, await self._json(calls.upload_blob(content, media_type)))

    async def download_blob(self, blob: BlobHandle | str) -> bytes:
        """The bytes of a blob, by its handle or digest."""
        response = await self._transport.send(calls.download_blob(blob))
        return response.content

    async def save_blob(self, blob: BlobHandle | str, path: Path | str) -> None:
        """Streams a blob into a file, which appears only when it is whole."""
        with replacing(Path(path)) as partial:
            await self._transport.send(calls.download_blob(blob), save_to=partial)

    async def upload(self, name: str, code: Content) -> ComponentDetails:
        """Uploads a component, a script or a tar archive. A script's bytes need a name with its extension."""
        return cast(ComponentDetails, await self._json(calls.upload(name, code)))

    async def deploy(self, name: str, text: str, components: Mapping[str, Content] | None = None) -> FlowInfo:
        """Uploads `components`, which are named as for `upload`, and deploys the flow's text with those pinned."""
        pins = {}
        for component, code in (components or {}).items():
            details: ComponentDetails = await self._json(calls.upload(component, code, for_deploy=True))
            pins[details["name"]] = details["digest"]
        return cast(FlowInfo, await self._json(calls.deploy(name, text, pins)))

    async def _poll(self, run_id: str, wait: Wait) -> Run:
        while True:
            run: Run = await self._json(calls.get_run(run_id, wait.next_poll_seconds()))
            if wait.is_over(run):
                return run

    async def _json(self, call: calls.Call) -> Any:
        response = await self._transport.send(call)
        return response.json()
