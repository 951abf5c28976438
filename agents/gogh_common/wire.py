"""Turns dataclasses into JSON and back, checking every field against its annotation."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import sys
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar, cast, get_args, get_origin

Message = TypeVar("Message")
Reader = Callable[[Any], Any]
_Field = tuple[str, str, Reader, bool, bool]

_OPTIONAL_SUFFIX = " | None"
_LARGEST_INTEGER = 2**63 - 1


class WireError(ValueError):
    """The text is not the message that was expected. Names the field."""


def encode(message: Any) -> bytes:
    return json.dumps(message, allow_nan=False, default=fields_of).encode()


def decode(kind: type[Message], text: bytes) -> Message:
    return read(kind, parse(text))


def parse(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise WireError(f"not JSON: {error}") from None


def read(kind: type[Message], data: Any) -> Message:
    """Builds a message from parsed JSON."""
    try:
        return _reader(cast(type, kind))(data)
    except _FieldError as error:
        raise WireError(f"{kind.__name__}{error.path}: {error}") from None


class _FieldError(Exception):
    """The field's `path` is built as the error propagates, so valid messages do not pay for it."""

    path = ""

    def within(self, step: str) -> _FieldError:
        self.path = step + self.path
        return self


def fields_of(message: Any) -> dict[str, Any]:
    kind: Any = type(message)
    return {key: getattr(message, name) for name, key in _keys(kind).items()}


@functools.cache
def _keys(kind: Any) -> dict[str, str]:
    """JSON keys by field name. A renamed field keeps its stored key as `metadata["key"]`."""
    return {one.name: one.metadata.get("key", one.name) for one in dataclasses.fields(kind)}


@functools.cache
def _reader(kind: Any) -> Reader:
    """Turns JSON's value into this type. A server reads hundreds of fields for every report."""
    if dataclasses.is_dataclass(kind):
        return functools.partial(_read_dataclass, kind, _fields(kind))
    if get_origin(kind) is list:
        return functools.partial(_read_list, _reader(get_args(kind)[0]))
    if get_origin(kind) is dict:
        return functools.partial(_read_dict, _reader(get_args(kind)[1]))
    if issubclass(kind, Enum):
        return functools.partial(_read_enum, kind)
    return {int: _read_int, float: _read_float}.get(kind, functools.partial(_expect, kind))


def _fields(kind: Any) -> list[_Field]:
    """Each field's name, key and reader, whether it may be null, and whether it is required."""
    namespace = vars(sys.modules[kind.__module__])
    described = []
    for field in dataclasses.fields(kind):
        # Python 3.9 cannot evaluate `X | None`, which rules out typing.get_type_hints.
        annotation = str(field.type)
        read = _reader(eval(annotation.removesuffix(_OPTIONAL_SUFFIX), namespace))
        required = field.default is field.default_factory is dataclasses.MISSING
        nullable = annotation.endswith(_OPTIONAL_SUFFIX)
        described.append((field.name, _keys(kind)[field.name], read, nullable, required))
    return described


def _read_dataclass(kind: Any, fields: list[_Field], data: Any) -> Any:
    _expect(dict, data)
    values = {}
    for name, key, read, nullable, required in fields:
        try:
            if key in data:
                values[name] = None if nullable and data[key] is None else read(data[key])
            elif required:
                raise _FieldError("missing")
        except _FieldError as error:
            raise error.within(f".{key}") from None
    return kind(**values)


def _read_list(read: Reader, data: Any) -> list[Any]:
    items: list[Any] = []
    for item in _expect(list, data):
        try:
            items.append(read(item))
        except _FieldError as error:
            raise error.within(f"[{len(items)}]") from None
    return items


def _read_dict(read: Reader, data: Any) -> dict[str, Any]:
    entries = {}
    for key, item in _expect(dict, data).items():
        try:
            entries[key] = read(item)
        except _FieldError as error:
            raise error.within(f".{key!a:.60}") from None
    return entries


def _read_enum(kind: type[Enum], value: Any) -> Enum:
    try:
        return kind(value)
    except ValueError:
        raise _FieldError(f"unknown value {value!r:.60}") from None


def _read_int(value: Any) -> int:
    if abs(_expect(int, value)) > _LARGEST_INTEGER:
        raise _FieldError("too large")
    return value


def _read_float(value: Any) -> float:
    if type(value) is int:
        return float(_read_int(value))
    if not math.isfinite(_expect(float, value)):
        raise _FieldError("not a finite number")
    return value


def _expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise _FieldError(f"expected {kind.__name__}, got {type(value).__name__}")
    return value
