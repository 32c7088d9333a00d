"""The tenant's keys. Class: reads."""

from ._host import perform, perform_with_bytes


def get(key: str) -> str | None:
    value = get_bytes(key)
    return None if value is None else value.decode()


def get_bytes(key: str) -> bytes | None:
    is_there, value = perform_with_bytes("kv-read.get", [key])
    return value if is_there else None


def keys(prefix: str = "", *, after: str | None = None, limit: int = 1000) -> list[str]:
    """Up to `limit` keys that start with `prefix` and sort after `after`."""
    return list(perform("kv-read.keys", prefix, after, limit))
