"""Each function can be a step. Its effects are the modules that it imports, as in `from stepbox import http_read`."""

import uuid
from dataclasses import dataclass

from stepbox import permanent


@dataclass
class Greeting:
    id: str
    text: str


def greet(name: str) -> Greeting:
    if not name.strip():
        raise permanent("no-name", "the name is empty")
    print(f"greeting {name}")
    return Greeting(id=str(uuid.uuid4()), text=f"Hello, {name}!")
