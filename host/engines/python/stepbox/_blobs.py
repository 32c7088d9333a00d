"""Blobs as file objects."""

import codecs
import io
import re
from collections.abc import Buffer
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal, overload

from ._host import perform, perform_with_bytes

# What one call to the host moves.
_CHUNK_BYTES = 256 << 10
# Python ignores an error in flushing a wrapper as it is dropped, so the engine looks here after the function.
late_writes: list[ValueError] = []


def _charset(media_type: str) -> str | None:
    found = re.search(r';\s*charset="?([^";\s]+)', media_type, re.IGNORECASE)
    return codecs.lookup(found[1]).name if found else None


@dataclass(frozen=True)
class Blob:
    """A handle on stored bytes. A script can read only those that it was given or has made."""

    digest: str
    size: int
    type: str

    @classmethod
    def of(cls, contents: str | bytes, type: str = "") -> "Blob":
        """Stores text or bytes, as `BlobWriter` does."""
        writer = BlobWriter(type)
        writer.write(contents)
        return writer.finish()

    @overload
    def open(self, mode: Literal["rb"]) -> BinaryIO: ...
    @overload
    def open(
        self,
        mode: Literal["r"] = "r",
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> io.TextIOWrapper: ...
    def open(
        self, mode: str = "r", encoding: str | None = None, errors: str | None = None, newline: str | None = None
    ) -> BinaryIO | io.TextIOWrapper:
        """As the built-in `open`. The file can seek. Text is read by its byte order mark or `charset`, or as UTF-8."""
        if mode not in ("r", "rt", "rb"):
            raise ValueError("a blob never changes: open it with `r` or `rb`, and make a new one with `BlobWriter`")
        file = io.BufferedReader(_Reader(self), _CHUNK_BYTES)
        if mode == "rb":
            return file
        return io.TextIOWrapper(file, encoding or self._encoding(file.peek(3)), errors, newline)

    def _encoding(self, start: bytes) -> str:
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        return "utf-8-sig" if start.startswith(codecs.BOM_UTF8) else _charset(self.type) or "utf-8"

    def read_bytes(self) -> bytes:
        return self.open("rb").read(self.size)

    def read_text(self, encoding: str | None = None) -> str:
        data = self.read_bytes()
        return data.decode(encoding or self._encoding(data))


def from_handle(handle: dict[str, Any]) -> Blob:
    return Blob(handle["blob"], handle["size"], handle["type"])


def to_handle(blob: Blob) -> dict[str, object]:
    return {"blob": blob.digest, "size": blob.size, "type": blob.type}


class _Reader(io.RawIOBase):
    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._blob.size)[whence]
        if position < 0:
            raise OSError("a blob has nothing before its start")
        self._position = position
        return position

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer).cast("B")
        length = min(len(view), _CHUNK_BYTES)
        data = perform_with_bytes("blobs.read", [to_handle(self._blob), self._position, length])[1]
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


class BlobWriter(io.BufferedIOBase):
    """A file that takes bytes, and text in the type's `charset` or as UTF-8. `finish` works after `close` too."""

    def __init__(self, type: str = "") -> None:
        self._number = perform("blobs.create", type)
        self._encode = codecs.getincrementalencoder(_charset(type) or "utf-8")().encode
        self._unsent = bytearray()
        self._size = 0
        self._blob: Blob | None = None

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, contents: str | Buffer) -> int:
        if self._blob:
            late_writes.append(ValueError("a blob was written to after `finish()`: first close any wrapper around it"))
            raise late_writes[-1]
        data = memoryview(self._encode(contents) if isinstance(contents, str) else contents).cast("B")
        for start in range(0, len(data), _CHUNK_BYTES):
            self._unsent += data[start : start + _CHUNK_BYTES]
            if len(self._unsent) >= _CHUNK_BYTES:
                self._send()
        self._size += len(data)
        return len(contents) if isinstance(contents, str) else len(data)

    def finish(self) -> Blob:
        if not self._blob:
            self._send()
            self._blob = from_handle(perform("blobs.finish", self._number))
        return self._blob

    def _send(self) -> None:
        perform_with_bytes("blobs.write", [self._number], bytes(self._unsent))
        self._unsent.clear()
