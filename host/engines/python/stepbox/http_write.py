"""Importing this lets `requests`, `httpx` and `urllib` send any method where the policy allows. Class: writes."""

from collections.abc import Mapping

from ._blobs import Blob
from ._transfers import Body, Response, exchange


def upload(url: str, body: Body, *, method: str = "POST", headers: Mapping[str, str] | None = None) -> Response[bytes]:
    """Sends a blob, or a dict of text and blobs as `multipart/form-data`. `(NAME, blob)` there has a file name."""
    return exchange("http-write.upload", method, url, headers, body)


def download(
    url: str, body: Body = b"", *, method: str = "POST", headers: Mapping[str, str] | None = None
) -> Response[Blob]:
    """As `upload`, and the host stores the answer as a blob."""
    return exchange("http-write.download", method, url, headers, body)
