import wit_world

import runtime  # noqa: F401
from helpers import step


class WitWorld(wit_world.WitWorld):
    @step
    def add_one(self, n: int) -> int:
        return n + 1
