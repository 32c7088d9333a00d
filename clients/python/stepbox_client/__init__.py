"""The client of Stepbox. The name `stepbox` belongs to the module that scripts import inside the sandbox."""

from .async_client import AsyncClient
from .client import Client
from .errors import (
    ApiError,
    ConflictError,
    ForbiddenError,
    HostError,
    NoAnswerError,
    NotFoundError,
    OverQuotaError,
    RefusedError,
    RequestError,
    StepboxError,
    UnauthorizedError,
    UnavailableError,
    WaitTimeoutError,
)
from .host import PrivateHost, start_host
from .retries import Retries

__all__ = [
    "ApiError",
    "AsyncClient",
    "Client",
    "ConflictError",
    "ForbiddenError",
    "HostError",
    "NoAnswerError",
    "NotFoundError",
    "OverQuotaError",
    "PrivateHost",
    "RefusedError",
    "RequestError",
    "Retries",
    "StepboxError",
    "UnauthorizedError",
    "UnavailableError",
    "WaitTimeoutError",
    "start_host",
]
