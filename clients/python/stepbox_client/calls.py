"""Describes each request, for both clients. A call is made once, so all its attempts are the same request."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote, urlencode

from typing_extensions import TypedDict

from .models import BlobHandle, RunStatus

Content: TypeAlias = bytes | Path
Query: TypeAlias = Mapping[str, str | int | Sequence[str] | None]

COMPILE_SECONDS = 300


class RunFilters(TypedDict, total=False):
    status: RunStatus | Sequence[RunStatus]
    flow: str
    step: str
    code: str
    key: str
    since: datetime | str
    unsettled: bool
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Call:
    method: str
    target: str
    content: Content = b""
    content_type: str | None = None
    idempotency_key: str | None = None
    # How long the server may work or wait before it answers, beyond the client's own timeout.
    extra_seconds: float = 0
    headers: dict[str, bytes] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        if self.content_type is not None:
            self.headers["Content-Type"] = header_value("the media type", self.content_type)
        if self.idempotency_key is not None:
            self.headers["Idempotency-Key"] = header_value("the idempotency key", self.idempotency_key)


def header_value(what: str, text: str) -> bytes:
    """Headers have no escapes, so text that one would not carry unchanged is refused."""
    has_control_character = any(character < " " or character == "\x7f" for character in text)
    if not text or text != text.strip(" ") or has_control_character:
        raise ValueError(f"{what} is empty, has a control character, or begins or ends with a space")
    return text.encode()


def _target(segments: Sequence[str], query: Query | None = None) -> str:
    for segment in segments:
        # URL parsers resolve these even when they are escaped, which would lead to another route.
        if segment in ("", ".", ".."):
            raise ValueError(f"{segment!r} is not a name or an id")
    path = "/v1/" + "/".join(quote(segment, safe="") for segment in segments)
    given = {name: value for name, value in (query or {}).items() if value is not None}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def _pairs(values: Mapping[str, str] | None) -> list[str]:
    pairs = []
    for name, value in (values or {}).items():
        if "=" in name:
            raise ValueError(f"the name {name!r} has an equals sign")
        pairs.append(f"{name}={value}")
    return pairs


def _time(time: datetime | str | None) -> str | None:
    return time.astimezone().isoformat() if isinstance(time, datetime) else time


def _duration(seconds: float) -> str | None:
    milliseconds = round(seconds * 1000)
    return f"{milliseconds}ms" if milliseconds > 0 else None


def _post_once(target: str, body: Any, idempotency_key: str | None, wait: float = 0) -> Call:
    if idempotency_key is None:
        idempotency_key = str(uuid.uuid4())
    text = json.dumps(body, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    return Call("POST", target, text.encode(), "application/json", idempotency_key, wait)


def start(
    flow: str,
    input: Any,
    idempotency_key: str | None,
    labels: Mapping[str, str] | None,
    at: datetime | str | None = None,
    wait: float = 0,
) -> Call:
    target = _target(["flows", flow, "runs"], {"label": _pairs(labels), "at": _time(at), "wait": _duration(wait)})
    return _post_once(target, {} if input is None else input, idempotency_key, wait)


def get_run(run_id: str, wait: float = 0) -> Call:
    return Call("GET", _target(["runs", run_id], {"wait": _duration(wait)}), extra_seconds=wait)


def signal(run_id: str, name: str, payload: Any, idempotency_key: str | None) -> Call:
    return _post_once(_target(["runs", run_id, "signals", name]), payload, idempotency_key)


def cancel(run_id: str, idempotency_key: str | None) -> Call:
    return _post_once(_target(["runs", run_id, "cancel"]), None, idempotency_key)


def publish(name: str, payload: Any, key: str | int, idempotency_key: str | None) -> Call:
    return _post_once(_target(["events", name]), {"key": key, "payload": payload}, idempotency_key)


def list_runs(filters: RunFilters, limit: int | None, cursor: str | None) -> Call:
    unknown = filters.keys() - RunFilters.__optional_keys__
    if unknown:
        raise TypeError(f"there is no filter called {min(unknown)!r}")
    status = filters.get("status")
    query: Query = {
        "status": status if status is None or isinstance(status, str) else ",".join(status),
        "flow": filters.get("flow"),
        "step": filters.get("step"),
        "code": filters.get("code"),
        "key": filters.get("key"),
        "since": _time(filters.get("since")),
        "unsettled": "true" if filters.get("unsettled") else None,
        "label": _pairs(filters.get("labels")),
        "limit": limit,
        "cursor": cursor,
    }
    return Call("GET", _target(["runs"], query))


def upload_blob(content: Content, media_type: str) -> Call:
    return Call("POST", _target(["blobs"]), content, media_type)


def download_blob(blob: BlobHandle | str) -> Call:
    return Call("GET", _target(["blobs", blob if isinstance(blob, str) else blob["blob"]]))


def upload(name: str, code: Content, for_deploy: bool = False) -> Call:
    # The server tells a script's language by the extension of its name.
    if isinstance(code, Path) and code.suffix in (".js", ".mjs", ".ts", ".mts", ".py") and "." not in name:
        name += code.suffix
    target = _target(["components", name], {"forDeploy": "true" if for_deploy else None})
    return Call("PUT", target, code, "application/octet-stream", extra_seconds=COMPILE_SECONDS)


def deploy(name: str, text: str, pins: Mapping[str, str]) -> Call:
    target = _target(["flows", name], {"pin": _pairs(pins)})
    return Call("PUT", target, text.encode(), "text/plain", extra_seconds=COMPILE_SECONDS)
