"""serve.py KIND PORT FOLDER: a server on loopback, for the tests.

KIND is `https`, `smtp`, `starttls` or `smtps`. The last two want the login `orders` with `open-sesame`.
A recipient's name says how its mail is answered: `unknown` gets 550, and `busy` gets 451 the first time.
"""

import email
import email.policy
import http.server
import json
import ssl
import sys
import threading
from pathlib import Path
from typing import Any

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult, Envelope, LoginPassword


class Page(http.server.BaseHTTPRequestHandler):
    """Answers with the client's port, which shows whether a connection was used again."""

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        body = str(self.client_address[1]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Mailbox:
    def __init__(self) -> None:
        self.deferred = False

    async def handle_DATA(self, _server: object, _session: object, envelope: Envelope) -> str:
        message = email.message_from_bytes(envelope.original_content or b"", policy=email.policy.default)
        answer = "250 taken"
        if envelope.rcpt_tos[0].startswith("unknown"):
            answer = "550 no such user"
        elif envelope.rcpt_tos[0].startswith("busy") and not self.deferred:
            self.deferred, answer = True, "451 try later"
        headers = {name.lower(): str(value) for name, value in message.items()}
        parts = {part.get_content_subtype(): part.get_content() for part in message.walk() if not part.is_multipart()}
        body, html = parts.get("plain"), parts.get("html")
        mail = {"to": envelope.rcpt_tos, "headers": headers, "body": body, "html": html, "answer": answer}
        print(json.dumps(mail), flush=True)
        return answer


def log_in(_server: object, _session: object, _envelope: object, _mechanism: str, login: LoginPassword) -> AuthResult:
    return AuthResult(success=tuple(login) == (b"orders", b"open-sesame"), handled=False)


def main(kind: str, port: int, folder: Path) -> None:
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    own = authority.issue_cert("localhost", "127.0.0.1")
    own.configure_cert(tls)
    own.private_key_and_cert_chain_pem.write_to_path(str(folder / "server.pem"))
    authority.cert_pem.write_to_path(str(folder / "ca.pem"))
    if kind == "https":
        server = http.server.ThreadingHTTPServer(("127.0.0.1", port), Page)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
    else:
        login = {"authenticator": log_in, "auth_required": True}
        options: dict[str, dict[str, Any]] = {
            "smtp": {},
            "starttls": {"tls_context": tls, "require_starttls": True, **login},
            "smtps": {"ssl_context": tls, "auth_require_tls": False, **login},
        }
        Controller(Mailbox(), hostname="127.0.0.1", port=port, server_hostname="localhost", **options[kind]).start()
    print("ready", flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
