"""Files under the tenant's mounts, named `mount/relative/path`. Class: reads."""

from ._blobs import Blob, from_handle
from ._host import perform, perform_with_bytes


def read(path: str, encoding: str = "utf-8-sig") -> str:
    return read_bytes(path).decode(encoding)


def read_bytes(path: str) -> bytes:
    return perform_with_bytes("files-read.read", [path])[1]


def read_blob(path: str) -> Blob:
    return from_handle(perform("files-read.read-blob", path))


def entries(directory: str) -> list[str]:
    return list(perform("files-read.entries", directory))
