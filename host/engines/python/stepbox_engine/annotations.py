"""Turns annotations into a flow's types, each with a way to make a Python value of its JSON."""

import base64
import collections.abc
import dataclasses
import datetime
import decimal
import enum
import types
import typing
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from stepbox._blobs import Blob, from_handle


def _unchanged(value: Any) -> Any:
    return value


class Form(NamedTuple):
    # As in engine.wit.
    type: Any
    # Takes parsed JSON, which the host has checked against `type`.
    read: Callable[[Any], Any] = _unchanged


JSON = Form("json")
_PLAIN: dict[object, Form] = {
    None: Form("unit"),
    type(None): Form("unit"),
    bool: Form("bool"),
    int: Form("s64"),
    float: Form("f64", float),
    str: Form("string"),
    bytes: Form("bytes", base64.b64decode),
    Blob: Form("blob", from_handle),
    datetime.datetime: Form("string", datetime.datetime.fromisoformat),
    datetime.date: Form("string", datetime.date.fromisoformat),
    decimal.Decimal: Form("string", decimal.Decimal),
    uuid.UUID: Form("string", uuid.UUID),
}
_SEQUENCES = (list, collections.abc.Sequence, collections.abc.Iterable, collections.abc.Iterator)
# The annotations that are being read. One that contains itself is `json` there.
_open: list[object] = []


def optional(form: Form) -> Form:
    if isinstance(form.type, dict) and "option" in form.type:
        return form
    return Form({"option": form.type}, lambda value: None if value is None else form.read(value))


def has_blob(flow_type: Any) -> bool:
    """Whether the host finds a blob in a value of this type. Only there is one kept."""
    match flow_type:
        case {"list": item} | {"option": item}:
            return has_blob(item)
        case {"tuple": items}:
            return any(map(has_blob, items))
        case {"record": fields}:
            return any(has_blob(field) for _name, field in fields)
    return bool(flow_type == "blob")


def form_of(annotation: Any) -> Form:
    if annotation in _open:
        return Form("json", lambda value: form_of(annotation).read(value))
    _open.append(annotation)
    try:
        origin = typing.get_origin(annotation)
        return _of_generic(origin, typing.get_args(annotation)) if origin else _of_plain(annotation)
    finally:
        _open.pop()


def _of_plain(annotation: Any) -> Form:
    if isinstance(annotation, typing.TypeAliasType):
        return form_of(annotation.__value__)
    if isinstance(annotation, typing.NewType):
        return form_of(annotation.__supertype__)
    if not isinstance(annotation, type | None):
        return JSON
    if annotation is None or annotation in _PLAIN:
        return _PLAIN[annotation]
    if issubclass(annotation, enum.Enum):
        return Form(_of_literals([member.value for member in annotation]).type, annotation)
    if dataclasses.is_dataclass(annotation):
        return _of_dataclass(annotation)
    if typing.is_typeddict(annotation):
        hints = typing.get_type_hints(annotation, include_extras=True)
        return _record(hints, annotation.__optional_keys__, dict)  # type: ignore[attr-defined]
    if issubclass(annotation, tuple) and hasattr(annotation, "_fields"):
        hints = typing.get_type_hints(annotation, include_extras=True)
        fields = {name: hints.get(name, Any) for name in annotation._fields}
        return _record(fields, set(annotation._field_defaults), annotation)  # type: ignore[attr-defined]
    return Form("json", annotation) if annotation in (set, frozenset, tuple) else JSON


def _of_generic(origin: Any, args: tuple[Any, ...]) -> Form:
    if not args:
        return JSON
    if origin is typing.Annotated:
        marks = [mark for mark in args[1:] if isinstance(mark, str) and mark.startswith("stepbox:")]
        form = form_of(args[0])
        return form._replace(type=marks[0].removeprefix("stepbox:")) if marks else form
    if origin in (typing.Required, typing.NotRequired, typing.ReadOnly, typing.Final):
        return form_of(args[0])
    if origin is typing.Literal:
        return _of_literals(list(args))
    if origin is types.UnionType:
        members = [member for member in args if member is not type(None)]
        form = form_of(members[0]) if len(members) == 1 else JSON
        return form if len(members) == len(args) else optional(form)
    if origin is tuple and args[-1] is not ...:
        forms = [form_of(item) for item in args]
        return Form(
            {"tuple": [form.type for form in forms]},
            lambda values: tuple(form.read(value) for form, value in zip(forms, values, strict=True)),
        )
    if origin in (*_SEQUENCES, tuple, set, frozenset):
        item = form_of(args[0])
        collect = list if origin in _SEQUENCES else origin
        # In a flow, a list of `u8` is bytes.
        return Form(
            "json" if item.type == "u8" else {"list": item.type}, lambda values: collect(map(item.read, values))
        )
    if origin in (dict, collections.abc.Mapping):
        read_key = int if args[0] is int else form_of(args[0]).read
        item = form_of(args[-1])
        return Form("json", lambda entries: {read_key(key): item.read(value) for key, value in entries.items()})
    return JSON


def _of_literals(values: list[object]) -> Form:
    return Form({"enum": values}) if values and all(isinstance(value, str) for value in values) else JSON


def _of_dataclass(cls: Any) -> Form:
    hints = typing.get_type_hints(cls, include_extras=True)
    fields = dataclasses.fields(cls)
    required = {field.name for field in fields if field.init and field.default is field.default_factory}
    given = {field.name for field in fields if field.init}

    def build(**values: object) -> object:
        return cls(**{name: value for name, value in values.items() if name in given})

    types_by_name = {field.name: hints[field.name] for field in fields}
    return _record(types_by_name, types_by_name.keys() - required, build)


def _record(fields: dict[str, Any], may_be_absent: collections.abc.Set[str], build: Callable[..., object]) -> Form:
    forms = {name: form_of(annotation) for name, annotation in fields.items()}
    forms.update({name: optional(forms[name]) for name in may_be_absent})

    def read(values: dict[str, Any]) -> object:
        present = (name for name in forms if name not in may_be_absent or values.get(name) is not None)
        return build(**{name: forms[name].read(values.get(name)) for name in present})

    return Form({"record": [[name, form.type] for name, form in forms.items()]} if forms else "json", read)
