"""Turns dataclasses into JSON and back, checking every field against its annotation."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import sys
from enum import Enum
from typing import Any, TypeVar, get_args, get_origin

Message = TypeVar("Message")

_OPTIONAL_SUFFIX = " | None"
_LARGEST_INTEGER = 2**63 - 1


class WireError(ValueError):
    """The text is not the message that was expected. Names the field."""


def encode(message: Any) -> bytes:
    return json.dumps(dataclasses.asdict(message), allow_nan=False).encode()


def decode(kind: type[Message], text: bytes) -> Message:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise WireError(f"not JSON: {error}") from None
    return _convert(kind, data, kind.__name__)


@functools.cache
def _fields(kind: type) -> list[tuple[str, Any, bool, bool]]:
    """Each field's name and type, whether it may be null, and whether it is required."""
    namespace = vars(sys.modules[kind.__module__])
    described = []
    for field in dataclasses.fields(kind):
        # Python 3.9 cannot evaluate `X | None`, which rules out typing.get_type_hints.
        annotation = str(field.type)
        field_type = eval(annotation.removesuffix(_OPTIONAL_SUFFIX), namespace)
        required = field.default is field.default_factory is dataclasses.MISSING
        described.append((field.name, field_type, annotation.endswith(_OPTIONAL_SUFFIX), required))
    return described


def _convert(kind: Any, value: Any, path: str) -> Any:
    if dataclasses.is_dataclass(kind):
        return _convert_dataclass(kind, _expect(dict, value, path), path)
    if get_origin(kind) is list:
        (item_type,) = get_args(kind)
        items = enumerate(_expect(list, value, path))
        return [_convert(item_type, item, f"{path}[{index}]") for index, item in items]
    if get_origin(kind) is dict:
        _, item_type = get_args(kind)
        entries = _expect(dict, value, path).items()
        return {key: _convert(item_type, item, f"{path}.{key}") for key, item in entries}
    if issubclass(kind, Enum):
        try:
            return kind(value)
        except ValueError:
            raise WireError(f"{path}: unknown value {value!r}") from None
    if type(value) is int and abs(value) > _LARGEST_INTEGER:
        raise WireError(f"{path}: too large")
    if kind is float and type(value) is int:
        return float(value)
    if type(value) is float and not math.isfinite(value):
        raise WireError(f"{path}: not a finite number")
    return _expect(kind, value, path)


def _convert_dataclass(kind: Any, data: dict[str, Any], path: str) -> Any:
    values: dict[str, Any] = {}
    for name, field_type, nullable, required in _fields(kind):
        if name not in data:
            if required:
                raise WireError(f"{path}.{name}: missing")
        elif data[name] is None and nullable:
            values[name] = None
        else:
            values[name] = _convert(field_type, data[name], f"{path}.{name}")
    return kind(**values)


def _expect(kind: type, value: Any, path: str) -> Any:
    if type(value) is not kind:
        raise WireError(f"{path}: expected {kind.__name__}, got {type(value).__name__}")
    return value
