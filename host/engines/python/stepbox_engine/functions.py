"""The functions that a script exports."""

import asyncio
import base64
import dataclasses
import datetime
import decimal
import enum
import inspect
import json
import math
import re
import typing
import uuid
from collections.abc import Callable, Iterable, Mapping
from types import CoroutineType, ModuleType
from typing import Any, NamedTuple

from stepbox._blobs import Blob, BlobWriter, late_writes, to_handle

from .annotations import JSON, Form, form_of, has_blob, optional

_WORD_BREAK = re.compile(r"(?<=[a-z\d])(?=[A-Z])|_+")
_SCALARS = frozenset([int, bool, str, type(None)])
_decode = json.JSONDecoder().raw_decode
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _kebab_case(name: str) -> str:
    return _WORD_BREAK.sub("-", name).strip("-").lower() or name


def _to_json(value: Any, with_blobs: bool) -> object:
    if type(value) in _SCALARS:
        return value
    match value:
        case enum.Enum():
            return _to_json(value.value, with_blobs)
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case str() | int() | float():
            return value
        case Blob() if with_blobs:
            return to_handle(value)
        case Blob():
            raise TypeError("the result holds a `Blob`, which the return annotation must name, outside a dict")
        case BlobWriter():
            raise TypeError("the result holds a `BlobWriter`: return its `finish()`")
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
        case datetime.date() | datetime.time():
            return value.isoformat()
        case decimal.Decimal() | uuid.UUID():
            return str(value)
        case Mapping():
            return {_to_json(key, with_blobs): _to_json(item, with_blobs) for key, item in value.items()}
        case tuple() if hasattr(value, "_fields"):
            return _to_json(dict(zip(value._fields, value, strict=True)), with_blobs)
        case _ if dataclasses.is_dataclass(value):
            return _to_json({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, with_blobs)
        case Iterable():
            return [_to_json(item, with_blobs) for item in value]
    raise TypeError(f"the result holds a `{type(value).__name__}`, which has no JSON form")


class Parameter(NamedTuple):
    name: str
    key: str
    form: Form
    has_default: bool


class Function:
    def __init__(self, run: Callable[..., object]) -> None:
        self.run = run
        self.params: list[Parameter] = []
        self.output = JSON
        self.problem: str | None = None
        try:
            self._read_signature()
        except (NameError, TypeError, ValueError) as error:
            self.problem = f"its signature cannot be read: {error}"
        self.returns_blobs = has_blob(self.output.type)

    def _read_signature(self) -> None:
        hints = typing.get_type_hints(inspect.unwrap(self.run), include_extras=True)
        self.output = form_of(hints.get("return", Any))
        for name, param in inspect.signature(self.run).parameters.items():
            if param.kind is param.POSITIONAL_ONLY:
                raise TypeError(f"`{name}` is positional only, and a flow gives arguments by name")
            if param.kind in (param.VAR_POSITIONAL, param.VAR_KEYWORD):
                continue
            form = form_of(hints.get(name, Any))
            has_default = param.default is not param.empty
            self.params.append(Parameter(name, _kebab_case(name), optional(form) if has_default else form, has_default))

    def describe(self, name: str) -> dict[str, object]:
        if self.problem:
            return {"name": name, "notCallable": self.problem}
        params = [[param.key, param.form.type] for param in self.params]
        return {"name": name, "params": params, "output": self.output.type}

    def call(self, arguments: str) -> str:
        given, _end = _decode(arguments)
        values = {}
        for name, key, form, has_default in self.params:
            if given[key] is not None or not has_default:
                values[name] = form.read(given[key])
        result = self.run(**values)
        if isinstance(result, CoroutineType):
            result = asyncio.run(result)
        if late_writes:
            raise late_writes[0]
        if type(result) is int:
            return repr(result)
        text = _encode(_to_json(result, self.returns_blobs))
        return text if text.isascii() else text.encode(errors="replace").decode()


def exported_functions(module: ModuleType) -> dict[str, Function]:
    """Those that `__all__` names, or else the module's own whose names do not begin with `_`."""

    def is_own(name: str, value: object) -> bool:
        return not name.startswith("_") and getattr(value, "__module__", None) == module.__name__

    names = vars(module).get("__all__") or [name for name, value in vars(module).items() if is_own(name, value)]
    values = {name: getattr(module, name) for name in names}
    return {_kebab_case(name): Function(run) for name, run in values.items() if inspect.isfunction(inspect.unwrap(run))}
