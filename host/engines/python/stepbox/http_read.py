"""Importing this lets `requests`, `httpx` and `urllib` send GET and HEAD where the policy allows. Class: reads."""

from collections.abc import Mapping

from ._blobs import Blob
from ._transfers import Response, exchange


def download(url: str, *, headers: Mapping[str, str] | None = None) -> Response[Blob]:
    """A GET whose answer the host stores as a blob."""
    return exchange("http-read.download", "GET", url, headers, b"")
