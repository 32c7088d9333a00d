"""Changes to the tenant's keys, which commit together with the step's success or not at all. Class: writes."""

from ._host import perform, perform_with_bytes


def set(key: str, value: str | bytes) -> None:
    perform_with_bytes("kv-write.set", [key], value)


def remove(key: str) -> None:
    perform("kv-write.delete", key)


def add(key: str, delta: int) -> int:
    """Adds to a counter, which is 0 when absent, and returns the new value."""
    return int(perform("kv-write.add", key, str(delta)))
