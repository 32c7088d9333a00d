"""Ways to fail, and a decorator for exported functions."""

import functools
import random
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from componentize_py_types import Err
from wit_world.imports.types import Failure, FailureKind

P = ParamSpec("P")
T = TypeVar("T")


def step(function: Callable[P, T]) -> Callable[P, T]:
    """Seeds `random` anew. The build snapshots the interpreter, so it would give the same numbers in every run."""

    @functools.wraps(function)
    def seeded(*args: P.args, **kwargs: P.kwargs) -> T:
        random.seed()
        return function(*args, **kwargs)

    return seeded


def temporary(code: str, message: str, retry_after_ms: int | None = None) -> Err[Failure]:
    """May pass by itself, so it is retried."""
    return Err(Failure(FailureKind.TEMPORARY, code, message, None, retry_after_ms))


def defect(code: str, message: str) -> Err[Failure]:
    """Someone must fix the code or its configuration. The run parks."""
    return Err(Failure(FailureKind.DEFECT, code, message, None, None))


def permanent(code: str, message: str) -> Err[Failure]:
    """This input can never succeed, so it is not retried."""
    return Err(Failure(FailureKind.PERMANENT, code, message, None, None))


def check_status(status: int, headers: list[tuple[str, str]]) -> None:
    """Raises for a status of 400 or above: temporarily for 408, 409, 425, 429 and 5xx, honouring Retry-After.

    The host gives each write an Idempotency-Key, and a server answers 409 while an earlier request with that key is
    still under way. Where 409 is your API's last word, test for it before you call this.
    """
    if status < 400:
        return
    code = f"http-{status}"
    message = f"the server answered {status}"
    if status in (408, 409, 425, 429) or status >= 500:
        raise temporary(code, message, _retry_after_ms(headers))
    raise permanent(code, message)


def _retry_after_ms(headers: list[tuple[str, str]]) -> int | None:
    """The host gives Retry-After in seconds, even if the server sent a date."""
    for name, value in headers:
        if name.lower() == "retry-after" and value.isdecimal():
            return min(int(value) * 1000, 2**32 - 1)
    return None
