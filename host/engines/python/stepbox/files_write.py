"""Changes to files under the tenant's mounts. Class: writes."""

from ._host import perform, perform_with_bytes


def write(path: str, contents: str | bytes) -> None:
    """Replaces the file atomically."""
    perform_with_bytes("files-write.write", [path], contents)


def remove(path: str) -> None:
    perform("files-write.remove", path)
