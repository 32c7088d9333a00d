"""The function of tests/guests/replayed/world.wit, as a script."""

import os
import random
import time

import requests
from stepbox import context, files_read, http_read, kv_read, kv_write, permanent, u32  # noqa: F401

AT_TOP_LEVEL = (time.time_ns(), random.random())


def _perform(op, api):
    if op == "fail":
        raise permanent("asked", "as asked")
    while op == "spin":
        pass
    operations = {
        "get": lambda: kv_read.get("count"),
        "add": lambda: kv_write.add("count", 1),
        "fetch": lambda: requests.get(api).text,
        "read": lambda: files_read.read("data/file"),
        "clock": lambda: (time.time_ns(), time.monotonic_ns()),
        "random": lambda: (os.urandom(8), random.random(), hash(api)),
        "key": context.idempotency_key,
        "sleep": lambda: time.sleep(0.002),
    }
    return operations[op]()


def run(ops: list[str], api: str) -> u32:
    for op in ops:
        print(_perform(op, api), AT_TOP_LEVEL)
    return len(ops)
