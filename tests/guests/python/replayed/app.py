import os
import random
import time

import wit_world
from wit_world.imports import context, files_read, http_read, kv_read, kv_write

from helpers import permanent


def perform(op, api):
    if op == "fail":
        raise permanent("asked", "as asked")
    while op == "spin":
        pass
    operations = {
        "get": lambda: kv_read.get("count"),
        "add": lambda: kv_write.add("count", 1),
        "fetch": lambda: http_read.get(api, []).body,
        "read": lambda: files_read.read("data/file"),
        "clock": lambda: (time.time_ns(), time.monotonic_ns()),
        "random": lambda: (os.urandom(8), random.random(), hash(api)),
        "key": context.idempotency_key,
        "sleep": lambda: time.sleep(0.002),
    }
    return operations[op]()


class WitWorld(wit_world.WitWorld):
    def run(self, ops, api):
        for op in ops:
            print(perform(op, api), flush=True)
        return len(ops)
