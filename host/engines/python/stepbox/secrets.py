"""The secrets that the tenant's policy marks as readable. Class: reads."""

from ._host import perform


def get(name: str) -> str:
    return str(perform("secrets.get", name))
