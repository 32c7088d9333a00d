"""Makes a program of a script's files, and runs its top level."""

import ast
import importlib
import importlib.util
import marshal
import sys
import zlib
from collections.abc import Iterator
from types import ModuleType

from . import transport
from .errors import Refusal
from .importer import PACKAGES, Files, Finder

EFFECT_MODULES = [
    "kv_read",
    "kv_write",
    "http_read",
    "http_write",
    "files_read",
    "files_write",
    "mail",
    "secrets",
    "stages",
]
BUILT_IN_PACKAGES = {"certifi", "charset_normalizer", "httpx", "idna", "requests", "urllib3"}
# The name of the entry's module where its file's name is taken, or is no identifier.
SPARE_NAME = "__script__"


def _imported_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _needed_modules(node: ast.AST) -> Iterator[tuple[str, int]]:
    """The modules that are imported without a condition, also within functions, each with its line."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, node.lineno) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module, node.lineno
    elif not isinstance(node, ast.If | ast.Try | ast.With | ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _needed_modules(child)


def compile_script(entry: str, files: dict[str, bytes]) -> tuple[list[str], bytes]:
    """Its effects, and its program."""
    imported: set[str] = set()
    needed: list[tuple[str, str]] = []
    for path in [path for path in files if path.endswith(".py") and not path.startswith(PACKAGES)]:
        name = path.partition("/")[0].removesuffix(".py")
        if path != entry and name in sys.modules:
            raise Refusal(f"`{path}` would hide the module `{name}`, which the engine has loaded: rename it")
        tree = ast.parse(files[path], path)
        imported.update(_imported_names(tree))
        needed.extend((module, f"{path}:{line}") for module, line in _needed_modules(tree))
        files[f"{path}c"] = marshal.dumps(compile(tree, path, "exec", dont_inherit=True))
    effects = [module.replace("_", "-") for module in EFFECT_MODULES if f"stepbox.{module}" in imported]
    # The engine's own `requests` and the like are loaded already, and go through the host.
    used = [path for path in files if path.removeprefix(PACKAGES).partition("/")[0] not in BUILT_IN_PACKAGES]
    compressed = {path: zlib.compress(files[path], 1) for path in used}
    return effects, marshal.dumps((entry, effects, needed, compressed))


def run_top_level(program: bytes) -> ModuleType:
    entry, effects, needed, compressed = marshal.loads(program)
    sys.argv = [entry]
    transport.imported_effects.update(effects)
    finder = Finder(Files(compressed), ["", PACKAGES])
    # After the finders of built-in and frozen modules, and before the engine's library.
    sys.meta_path.insert(-1, finder)

    name = entry.removesuffix(".py")
    if not name.isidentifier() or name in sys.modules or name in sys.stdlib_module_names:
        name = SPARE_NAME
    spec = finder.spec_of(name, entry)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    assert spec.loader
    spec.loader.exec_module(module)

    # What a function imports would otherwise be loaded in each attempt, and be found missing only then.
    for name, place in needed:
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise Refusal(f"{place}: {error}") from None
    return module
