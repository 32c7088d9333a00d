"""Mail through the tenant's SMTP relay. Class: writes."""

from ._host import perform


def send(to: str | list[str], subject: str, body: str) -> None:
    perform("mail.send", [to] if isinstance(to, str) else to, subject, body)
