"""Shows a dataclass as JSON, and describes it in the schema, from its annotations alone."""

import dataclasses
import functools
import types
from datetime import datetime
from typing import Any, get_args, get_origin

from rest_framework import serializers

_PLAIN_FIELDS: dict[type, type[serializers.Field]] = {
    bool: serializers.BooleanField,
    int: serializers.IntegerField,
    float: serializers.FloatField,
    str: serializers.CharField,
    datetime: serializers.DateTimeField,
}


@functools.cache
def serializer_for(record: type) -> type[serializers.Serializer]:
    fields = {
        # A stored record may be older than a text field.
        field.name: _field(field.type, **({"required": False} if field.default == "" else {}))
        for field in dataclasses.fields(record)
    }
    body = {**fields, "__doc__": record.__doc__}
    return type(f"{record.__name__}Serializer", (serializers.Serializer,), body)


def _field(annotation: Any, **options: Any) -> serializers.Field:
    if isinstance(annotation, types.UnionType):
        return _field(get_args(annotation)[0], allow_null=True)
    if get_origin(annotation) is list:
        return serializers.ListField(child=_field(get_args(annotation)[0]), **options)
    if annotation in _PLAIN_FIELDS:
        return _PLAIN_FIELDS[annotation](**options)
    return serializer_for(annotation)(**options)
