"""Cuts a wait for a run into long polls."""

import math
import time

from .errors import WaitTimeoutError
from .models import Run

_LONGEST_POLL_SECONDS = 30


class Wait:
    def __init__(self, timeout: float | None) -> None:
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout

    def next_poll_seconds(self) -> float:
        return max(0, min(self._deadline - time.monotonic(), _LONGEST_POLL_SECONDS))

    def is_over(self, run: Run) -> bool:
        """Whether the run has ended or parked. Raises if it has not, and the time is up."""
        if run["status"] in ("completed", "failed", "cancelled", "parked"):
            return True
        if time.monotonic() >= self._deadline:
            raise WaitTimeoutError(run)
        return False
