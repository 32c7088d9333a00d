"""An event loop for `asyncio` that needs no sockets or threads."""

import asyncio
import time
from collections.abc import Callable
from typing import Any


class Sleeper:
    """In place of a selector."""

    def select(self, timeout: float | None) -> list[object]:
        if timeout is None:
            raise RuntimeError("it awaits something that nothing can complete")
        if timeout > 0:
            time.sleep(timeout)
        return []


class EventLoop(asyncio.BaseEventLoop):
    _selector = Sleeper()

    def _process_events(self, _events: list[object]) -> None:
        pass

    def _write_to_self(self) -> None:
        pass

    def run_in_executor(self, executor: object, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future


def install() -> None:
    for module in (asyncio, asyncio.events):
        vars(module).update(new_event_loop=EventLoop)
