"""Mail through the tenant's SMTP relay. Class: writes."""

from collections.abc import Mapping

from ._blobs import Blob, to_handle
from ._host import perform


def send(to: str | list[str], subject: str, body: str, attachments: Mapping[str, Blob] | None = None) -> None:
    """`attachments` are by their file names."""
    files = [{"name": name, "content": to_handle(blob)} for name, blob in (attachments or {}).items()]
    perform("mail.send", [to] if isinstance(to, str) else to, subject, body, files)
