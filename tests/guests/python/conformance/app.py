import wit_world
from wit_world.imports import kv_read

import helpers


class WitWorld(wit_world.WitWorld):
    def echo(self, value):
        return value

    def add_one(self, n):
        return n + 1

    def act(self, what):
        if what in ("temporary", "defect", "permanent"):
            raise getattr(helpers, what)("asked", "as asked")
        if what == "throw":
            raise ValueError("the sky fell")
        if what == "busy":
            helpers.check_status(429, [("Retry-After", "2")])
        if what == "read":
            return kv_read.get("greeting").decode()
        hoard = []
        while what in ("spin", "hog"):
            if what == "hog":
                hoard.append(bytearray(1 << 20))
        print("a line for the log")
        return "done"
