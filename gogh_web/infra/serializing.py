"""Quicker serializers, for the routes that are called often or show thousands of values."""

import copy
from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import Any

from rest_framework.fields import Field
from rest_framework.serializers import ModelSerializer

_built: dict[type, dict[str, Field]] = {}


class FieldsBuiltOnce:
    """For a serializer whose fields are the same whatever its context, and are never altered."""

    def get_fields(self: Any) -> dict[str, Field]:
        if type(self) not in _built:
            _built[type(self)] = super().get_fields()  # type: ignore[misc]
        return {name: _unbound_copy(field) for name, field in _built[type(self)].items()}


class QuickModelSerializer(FieldsBuiltOnce, ModelSerializer):
    """It reads a row's own columns directly. It has no relation fields, and skips no field."""

    def to_representation(self, instance: Any) -> dict[str, Any]:
        return {
            name: None if (value := read(instance)) is None else show(value)
            for name, read, show in self._steps
        }

    @cached_property
    def _steps(self) -> list[tuple[str, Callable[[Any], Any], Callable[[Any], Any]]]:
        model: Any = self.Meta.model
        columns = {column.attname for column in model._meta.concrete_fields}
        return [
            (
                name,
                attrgetter(str(field.source)) if field.source in columns else field.get_attribute,
                field.to_representation,
            )
            for name, field in self.fields.items()
        ]


def _unbound_copy(field: Field) -> Field:
    """A field's children point back at it, so one that has any must be built anew."""
    has_children = hasattr(field, "child") or hasattr(type(field), "fields")
    return copy.deepcopy(field) if has_children else copy.copy(field)
