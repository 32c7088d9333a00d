"""Tells a script's author what went wrong, and where in their own files."""

import json
import traceback

from stepbox import Failure

from .importer import PACKAGES


class Refusal(Exception):
    """A fault of the script, whose message is all that its author needs."""


def _is_engines(frame: traceback.FrameSummary) -> bool:
    return "stepbox_engine/" in frame.filename or frame.filename.startswith("<frozen importlib")


def _is_authors(frame: traceback.FrameSummary) -> bool:
    return not frame.filename.startswith(("/", "<", PACKAGES))


def _hint(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError):
        return "; scripts have no files: `files_read` has the tenant's, and `importlib.resources` a package's"
    if isinstance(error, RuntimeError) and "thread" in str(error):
        return "; threads are not offered to scripts"
    return ""


def _clean(text: str) -> str:
    """Half of a surrogate pair cannot leave the engine."""
    return text.encode(errors="replace").decode()


def summary(error: BaseException) -> str:
    if isinstance(error, Refusal):
        return str(error)
    if isinstance(error, SyntaxError) and error.filename:
        return _clean(f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}")
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if _is_authors(frame)]
    in_packages = [frame for frame in frames if frame.filename.startswith(PACKAGES)]
    place = f"{own[-1].filename}:{own[-1].lineno}: " if own else ""
    if in_packages and isinstance(error, ImportError):
        place += f"in {in_packages[-1].filename.removeprefix(PACKAGES)}: "
    return _clean(f"{place}{type(error).__name__}: {error}{_hint(error)}")


def _trace(error: BaseException) -> str:
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if not _is_engines(frame)]
    return "".join(trace.format())


def as_failure(error: BaseException) -> str:
    """The failure of the attempt that `error` has ended, as JSON."""
    # A task group wraps the failures of its tasks.
    while isinstance(error, BaseExceptionGroup) and error.split(Failure)[1] is None:
        error = error.exceptions[0]
    if not isinstance(error, Failure):
        error = Failure("defect", "trap", summary(error), _trace(error))
    wait = error.retry_after_ms
    failure = {
        "class": error.kind,
        "code": str(error.code),
        "message": str(error.message),
        "detail": None if error.detail is None else str(error.detail),
        "retryAfterMs": None if wait is None else min(max(int(wait), 0), 2**32 - 1),
    }
    return _clean(json.dumps(failure, ensure_ascii=False))
