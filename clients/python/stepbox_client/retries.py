"""Decides whether a failed request is sent again, and when."""

import random
from dataclasses import dataclass

from .errors import ApiError, RequestError

_TEMPORARY_STATUSES = {408, 429, 502, 503, 504}


@dataclass(frozen=True)
class Retries:
    """A request is sent up to `attempts` times. The delay doubles from `first_delay` up to `longest_delay` seconds."""

    attempts: int = 8
    first_delay: float = 0.2
    longest_delay: float = 30

    def delay_after(self, error: RequestError, attempt: int) -> float | None:
        """The seconds to wait after that attempt, which counts from 1, or None to give up."""
        if attempt >= self.attempts:
            return None
        shortest = 0.0
        if isinstance(error, ApiError):
            shortest = error.retry_after or 0.0
            if error.status not in _TEMPORARY_STATUSES or shortest > self.longest_delay:
                return None
        backoff = min(self.first_delay * 2.0 ** (attempt - 1), self.longest_delay)
        return max(shortest, backoff * random.uniform(0.5, 1))
