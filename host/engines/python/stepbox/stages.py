"""Grows the running flow. Class: writes."""

import json

from ._host import perform


def append(steps: list[dict[str, object]]) -> None:
    """Adds steps in the flow format, which run after this one if it succeeds."""
    perform("stages.append", json.dumps(steps))
