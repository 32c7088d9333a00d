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
    """Raises for a status of 400 or above: temporarily for 408, 425, 429 and 5xx, honouring Retry-After in seconds."""
    code, message = f"http-{status}", f"the server answered {status}"
    if status in (408, 425, 429) or status >= 500:
        waits = [int(value) for name, value in headers if name.lower() == "retry-after" and value.isdecimal()]
        raise temporary(code, message, min(waits[0] * 1000, 2**32 - 1) if waits else None)
    if status >= 400:
        raise permanent(code, message)
