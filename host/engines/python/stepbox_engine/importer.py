"""Imports modules, and reads packages' data, from files in memory."""

import importlib.abc
import importlib.metadata
import importlib.util
import io
import marshal
import posixpath
import zlib
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from importlib.resources.abc import Traversable, TraversableResources
from types import CodeType, ModuleType
from typing import IO, Any

# Where the command line puts a script's packages. A file of native code is there too, but empty.
PACKAGES = "site-packages/"


class Files:
    """Compressed files by path. `X.py` may have its code, marshalled, as `X.pyc`."""

    def __init__(self, compressed: dict[str, bytes]) -> None:
        self.compressed = compressed
        self.folders = {path[:end] for path in compressed for end, character in enumerate(path) if character == "/"}

    def read(self, path: str) -> bytes:
        if path not in self.compressed:
            raise FileNotFoundError(f"there is no file `{path}`")
        return zlib.decompress(self.compressed[path])

    def names_in(self, folder: str) -> list[str]:
        paths = (*self.compressed, *self.folders)
        return sorted(posixpath.basename(path) for path in paths if posixpath.dirname(path) == folder)


class Resource(Traversable):
    def __init__(self, files: Files, path: str) -> None:
        self.files = files
        self.path = path

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    def is_dir(self) -> bool:
        return self.path in self.files.folders

    def is_file(self) -> bool:
        return self.path in self.files.compressed

    def iterdir(self) -> Iterator["Resource"]:
        return (self.joinpath(name) for name in self.files.names_in(self.path))

    def joinpath(self, *names: Any) -> "Resource":
        return Resource(self.files, posixpath.join(self.path, *names))

    def read_bytes(self) -> bytes:
        return self.files.read(self.path)

    def read_text(self, encoding: str | None = None, errors: str | None = None) -> str:
        return io.TextIOWrapper(io.BytesIO(self.read_bytes()), encoding or "utf-8", errors).read()

    def open(self, mode: str = "r", *args: Any, **kwargs: Any) -> IO[Any]:
        stream = io.BytesIO(self.files.read(self.path))
        return stream if "b" in mode else io.TextIOWrapper(stream, *args, **kwargs)


class Resources(TraversableResources):
    def __init__(self, folder: Resource) -> None:
        self.folder = folder

    def files(self) -> Resource:
        return self.folder


class Distribution(importlib.metadata.Distribution):
    def __init__(self, folder: Resource) -> None:
        self.folder = folder

    def read_text(self, filename: str) -> str | None:
        file = self.folder / filename
        return file.read_text("utf-8") if file.is_file() else None

    def locate_file(self, path: Any) -> Any:
        return Resource(self.folder.files, posixpath.dirname(self.folder.path)) / path


class Loader(importlib.abc.Loader):
    def __init__(self, files: Files, path: str) -> None:
        self.files = files
        self.path = path

    def get_code(self, _name: str) -> CodeType:
        if f"{self.path}c" in self.files.compressed:
            code: CodeType = marshal.loads(self.files.read(f"{self.path}c"))
            return code
        return compile(self.files.read(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        exec(self.get_code(module.__name__), vars(module))

    def get_source(self, _name: str) -> str | None:
        is_there = self.path in self.files.compressed
        return importlib.util.decode_source(self.files.read(self.path)) if is_there else None

    def get_data(self, path: str) -> bytes:
        return self.files.read(posixpath.normpath(path))

    def get_resource_reader(self, _name: str) -> Resources:
        return Resources(Resource(self.files, posixpath.dirname(self.path)))


class Finder(importlib.abc.MetaPathFinder):
    def __init__(self, files: Files, roots: list[str]) -> None:
        self.files = files
        self.roots = roots

    def spec_of(self, name: str, path: str) -> ModuleSpec:
        spec = ModuleSpec(name, Loader(self.files, path), origin=path)
        spec.has_location = True
        if path.endswith("/__init__.py"):
            spec.submodule_search_locations = [posixpath.dirname(path)]
        return spec

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        stems = [posixpath.join(folder, name.rpartition(".")[2]) for folder in (self.roots if path is None else path)]
        for stem in stems:
            for file in (f"{stem}/__init__.py", f"{stem}.py"):
                if file in self.files.compressed or f"{file}c" in self.files.compressed:
                    return self.spec_of(name, file)
            if f"{stem}.so" in self.files.compressed:
                package = name.partition(".")[0]
                raise ImportError(f"the package `{package}` is native: `{name}` is not written in Python", name=name)
        folders = [stem for stem in stems if stem in self.files.folders]
        if not folders:
            return None
        namespace = ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = folders
        return namespace

    def find_distributions(self, context: Any) -> Iterator[Distribution]:
        def normal(name: str) -> str:
            return name.lower().replace("-", "_").replace(".", "_")

        for folder in self.files.folders:
            name = posixpath.basename(folder).partition("-")[0]
            if folder.endswith(".dist-info") and normal(context.name or name) == normal(name):
                yield Distribution(Resource(self.files, folder))
