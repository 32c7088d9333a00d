import random

import wit_world
from wit_world.imports import context

import runtime  # noqa: F401
from helpers import permanent, step


class WitWorld(wit_world.WitWorld):
    @step
    def greet(self, name: str) -> wit_world.Greeting:
        if not name.strip():
            raise permanent("no-name", "the name is empty")
        context.log(f"greeting {name}")
        return wit_world.Greeting(id=f"{random.getrandbits(64):016x}", text=f"Hello, {name}!")
