"""What the clients raise."""

import httpx

from .models import Diagnostic, Problem, Run


class StepboxError(Exception):
    """The base of all errors below."""


class RequestError(StepboxError):
    """A call failed. Repeating it under `idempotency_key` is safe, whether or not it took effect."""

    idempotency_key: str | None = None


class NoAnswerError(RequestError):
    """No whole answer came. The call may have taken effect."""


class ApiError(RequestError):
    """The server answered with a problem. `retry_after` is in seconds."""

    def __init__(self, problem: Problem, retry_after: float | None = None) -> None:
        super().__init__(problem, retry_after)
        self.status = problem["status"]
        self.detail = problem["detail"]
        self.diagnostics: list[Diagnostic] = problem.get("diagnostics") or []
        self.retry_after = retry_after

    def __str__(self) -> str:
        causes = [f"{diagnostic['code']}: {diagnostic['message']}" for diagnostic in self.diagnostics]
        return "\n".join([f"{self.status}: {self.detail}", *causes])


class UnauthorizedError(ApiError):
    """401: the token is not known."""


class ForbiddenError(ApiError):
    """403: the token's role may not do this."""


class NotFoundError(ApiError):
    """404: there is no such thing."""


class ConflictError(ApiError):
    """409: things are in no state for it, or the idempotency key was used for another request."""


class RefusedError(ApiError):
    """422: the checker refused a flow, a component or an input. See `diagnostics`."""


class OverQuotaError(ApiError):
    """429: the tenant is over a quota."""


class UnavailableError(ApiError):
    """503: the store is full or away, or the host is stopping."""


class WaitTimeoutError(StepboxError):
    """The run had not ended or parked in time. It goes on, and `run` is how it was last seen."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        return f"run {self.run['id']} is still {self.run['status']}"


class HostError(StepboxError):
    """The `stepbox` binary is missing, or did not do what it was asked."""


_BY_STATUS: dict[int, type[ApiError]] = {
    401: UnauthorizedError,
    403: ForbiddenError,
    404: NotFoundError,
    409: ConflictError,
    422: RefusedError,
    429: OverQuotaError,
    503: UnavailableError,
}


def error_of(response: httpx.Response) -> ApiError:
    """The error for a response whose body has been read. One from a proxy may have no problem document."""
    problem = Problem(status=response.status_code, title=response.reason_phrase, detail=response.reason_phrase)
    if response.headers.get("content-type", "").startswith("application/problem+json"):
        problem.update(response.json())
    seconds = response.headers.get("retry-after", "")
    retry_after = float(seconds) if seconds.isdecimal() else None
    return _BY_STATUS.get(response.status_code, ApiError)(problem, retry_after)
