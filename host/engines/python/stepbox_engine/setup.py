"""Readies the interpreter while the engine is built, which is the last time that it has files."""

import importlib
import importlib.abc
import io
import marshal
import os
import random
import sys
import zlib
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from wit_world.imports import host

from stepbox._host import perform

from . import event_loop, http_clients, missing, transport
from .importer import Files, Finder
from .program import EFFECT_MODULES

# A script that imports these pays nothing for them. Any other module adds to its own snapshot.
PRELOADED = """
    base64 bisect calendar collections configparser contextlib copy csv dataclasses datetime decimal difflib
    email.message email.mime.multipart email.mime.text email.parser email.policy email.utils encodings.ascii
    encodings.cp1252 encodings.cp437 encodings.idna encodings.latin_1 encodings.utf_16 encodings.utf_8_sig fractions
    functools gzip hashlib heapq hmac html html.parser importlib.resources ipaddress itertools logging math
    mimetypes netrc operator pathlib pprint secrets statistics string struct textwrap tomllib unicodedata
    urllib.parse urllib.request uuid xml.etree.ElementTree zipfile zoneinfo _strptime __future__
"""
# They need a terminal, a display or an installation, and would only add to the engine's size.
LEFT_OUT = {
    "test",
    "idlelib",
    "tkinter",
    "turtledemo",
    "ensurepip",
    "venv",
    "pydoc_data",
    "site-packages",
    "__pycache__",
}

# Far more than a log keeps, and less than the host takes in one call.
MAX_LINE = 80_000


class Log(io.TextIOBase):
    """Standard output and error. Those of WASI would leave a handle in the snapshot that no later instance has."""

    encoding = "utf-8"
    unfinished_line = ""

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        lines, line_break, self.unfinished_line = (self.unfinished_line + text).rpartition("\n")
        if line_break:
            perform("context.log", lines[:MAX_LINE].encode(errors="replace").decode())
        return len(text)

    def flush(self) -> None:
        if self.unfinished_line:
            self.write("\n")


LOG = Log()
# By id, the generators that were not given a seed. In a snapshot they would repeat themselves.
_unseeded: dict[int, random.Random] = {}
_seed = random.Random.seed


def reseed() -> None:
    for generator in _unseeded.values():
        _seed(generator, host.random())


def _track_seeds() -> None:
    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        _seed(self, a, version)
        if a is None:
            _unseeded[id(self)] = self
        else:
            _unseeded.pop(id(self), None)

    random.Random.seed = seed  # type: ignore[method-assign]
    shared: random.Random = vars(random)["_inst"]
    random.seed = shared.seed
    shared.seed()


class Library(Finder):
    """The last finder, which says why a module is not there."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        spec = super().find_spec(name, path, target)
        if spec or path is not None or sys._getframe(2).f_code.co_name == "find_spec":
            return spec
        if name in sys.stdlib_module_names:
            raise ModuleNotFoundError(f"the module `{name}` is not offered to scripts", name=name)
        advice = "put its file beside the script, or name its package in a requirements.txt there"
        raise ModuleNotFoundError(f"No module named '{name}': {advice}", name=name)


def _read_library(roots: list[str]) -> Files:
    compressed = {}
    for root in roots:
        for folder, subfolders, names in os.walk(root):
            subfolders[:] = set(subfolders) - LEFT_OUT
            for name in names:
                path = os.path.join(folder, name)
                with open(path, "rb") as file:
                    contents = file.read()
                if name.endswith(".py"):
                    path, contents = f"{path}c", marshal.dumps(compile(contents, path, "exec", dont_inherit=True))
                compressed[path] = zlib.compress(contents)
    return Files(compressed)


def prepare_interpreter() -> None:
    http_clients.install(transport.send)
    event_loop.install()
    import requests

    roots = [os.path.dirname(os.path.dirname(module.__file__ or "")) for module in (importlib, requests)]
    files = _read_library(roots)
    library = Library(files, roots)
    for name in [*PRELOADED.split(), *(f"stepbox.{module}" for module in EFFECT_MODULES)]:
        importlib.import_module(name)
    # Packages that are loaded already must find their data in memory too.
    for module in list(sys.modules.values()):
        path = getattr(module, "__file__", None)
        if path and f"{path}c" in files.compressed and module.__spec__:
            module.__loader__ = module.__spec__.loader = library.spec_of(module.__name__, path).loader
    sys.meta_path[:] = [importlib.machinery.BuiltinImporter, importlib.machinery.FrozenImporter, library]
    sys.path.clear()
    sys.path_importer_cache.clear()
    os.environ.clear()
    missing.install()
    _track_seeds()
    sys.stdout = sys.stderr = LOG
    sys.stdin = io.StringIO()
