"""Changes to files under the tenant's mounts. Class: writes."""

from ._blobs import Blob, to_handle
from ._host import perform, perform_with_bytes


def write(path: str, contents: str | bytes | Blob) -> None:
    """Replaces the file atomically."""
    if isinstance(contents, Blob):
        perform("files-write.write-blob", path, to_handle(contents))
    else:
        perform_with_bytes("files-write.write", [path], contents)


def remove(path: str) -> None:
    perform("files-write.remove", path)
