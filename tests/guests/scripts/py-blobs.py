"""The functions of tests/guests/rust/blobs."""

import contextlib

from stepbox import Blob, BlobWriter, Failure, files_read, files_write, http_read, http_write, mail


def make(text: str, times: int) -> Blob:
    with BlobWriter("text/plain") as writer:
        for _ in range(times):
            writer.write(text)
    return writer.finish()


def upper(source: Blob) -> Blob:
    writer = BlobWriter(source.type)
    writer.writelines(line.upper().encode() for line in source.open())
    return writer.finish()


def part(source: Blob, offset: int, length: int) -> str:
    with source.open("rb") as file:
        file.seek(offset)
        return file.read(length).decode()


def count(source: Blob) -> int:
    with contextlib.suppress(Failure):
        return len(source.read_bytes())
    return 0


def download(url: str) -> Blob:
    return http_read.download(url).body


def send(url: str, source: Blob) -> None:
    http_write.upload(url, source, method="PUT")
    http_write.download(url, {"note": "hi", "file": ("a.txt", source)})
    mail.send("ops@example.com", "s", "b", {"a.txt": source})


def copy(origin: str, target: str) -> Blob:
    blob = files_read.read_blob(origin)
    files_write.write(target, blob)
    return blob


def unannotated():
    return Blob.of("lost")
