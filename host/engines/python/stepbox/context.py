"""Which attempt this is. Class: pure."""

from ._host import perform


def run_id() -> str:
    return str(perform("context.run-id"))


def step() -> str:
    return str(perform("context.step"))


def attempt() -> int:
    """1 for the first attempt."""
    return int(perform("context.attempt"))


def idempotency_key() -> str:
    """The same for every attempt at one piece of work, across restarts and resumes."""
    return str(perform("context.idempotency-key"))
