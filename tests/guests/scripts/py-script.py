"""The functions of tests/guests/conformance/world.wit, as a script."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal

import stepbox
from stepbox import kv_read, s8, u32, u64


@dataclass
class Sample:
    big: u64
    small: s8
    text: str
    bytes: bytes
    tags: list[str]
    maybe: bool | None
    colour: Literal["red", "dark-blue"]
    shape: Literal["point"] | dict[str, float]
    extra: Any


def echo(value: Sample) -> Sample:
    return value


def add_one(n: u32) -> u32:
    return n + 1


def act(what: str) -> str | None:
    if what in ("temporary", "defect", "permanent"):
        raise getattr(stepbox, what)("asked", "as asked")
    if what == "throw":
        raise ValueError("the sky fell")
    if what == "busy":
        stepbox.check_status(SimpleNamespace(status_code=429, headers={"retry-after": "2"}))
    if what == "read":
        return kv_read.get("greeting")
    hoard = []
    while what in ("spin", "hog"):
        if what == "hog":
            hoard.append(bytearray(1 << 20))
    print("a line for the log")
    return "done"
