"""Makes the standard library work in a component. Import this first.

The build keeps the modules that have been imported by then, and nothing can be read from disk afterwards. So this loads
what Python would load on first use, and replaces what needs a socket.
"""

import contextlib
import encodings
import importlib
import importlib.resources
import io
import pkgutil
import zoneinfo

from . import event_loop, http_clients, transport

http_clients.install(transport.send)
event_loop.install()

# Add any other module that your code or a package imports only within a function.
for _name in ["_strptime", "copyreg", "heapq", "netrc", "stringprep", "unicodedata", "urllib.request", "zipfile"]:
    importlib.import_module(_name)
for _codec in pkgutil.iter_modules(encodings.__path__):
    # Some are only for Windows.
    with contextlib.suppress(ImportError):
        importlib.import_module(f"encodings.{_codec.name}")


def _load_time_zones() -> None:
    tzdata = importlib.resources.files("tzdata")
    zones = {key: (tzdata / "zoneinfo" / key).read_bytes() for key in (tzdata / "zones").read_text().split()}

    def open_zone(key: str) -> io.BytesIO:
        if key not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
        return io.BytesIO(zones[key])

    vars(importlib.import_module("zoneinfo._common")).update(load_tzdata=open_zone)


_load_time_zones()
