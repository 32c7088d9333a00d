"""Makes what this build of Python lacks raise an error when it is used, and not before or never."""

import locale
import socket
import sys
import time
from types import ModuleType
from typing import Any


def _ssl_module() -> ModuleType:
    """Many packages import it for a type's name, or for a feature that few use."""

    class NotOffered(OSError):
        def __init__(self, *_args: object, **_options: object) -> None:
            raise NotImplementedError("`ssl` is not offered to scripts: the host makes each HTTPS connection")

    def attribute(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (NotOffered,), {})

    module = ModuleType("ssl")
    vars(module).update(__getattr__=attribute)
    return module


def install() -> None:
    """This must come after the imports of what does without `ssl` if that is missing."""
    sys.modules["ssl"] = _ssl_module()
    _refuse_locales()
    # The C library would use a handle from when the engine was built.
    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr", "getnameinfo"):
        setattr(socket, name, _refuse_look_up)
    # WASI's monotonic clock begins anew in each instance, and so would go back from a reading at the top level.
    vars(time).update(monotonic=time.time, monotonic_ns=time.time_ns)


def _refuse_look_up(*_args: object, **_options: object) -> None:
    raise socket.gaierror("looking up names is not offered to scripts")


def _refuse_locales() -> None:
    set_locale = vars(locale)["_setlocale"]

    # The C library accepts any name, and goes on formatting as before.
    def set_only_c(category: int, name: str | None = None) -> Any:
        if name and not set(name.split(";")) <= {"C", "POSIX", "C.UTF-8"}:
            raise locale.Error(f"the locale `{name}` is not offered to scripts")
        return set_locale(category, name)

    vars(locale).update(_setlocale=set_only_c)
