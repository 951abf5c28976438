"""Quicker serializers, for the routes that are called often or show thousands of values."""

import copy
from functools import cached_property
from typing import Any

from rest_framework import fields
from rest_framework.fields import Field, empty
from rest_framework.serializers import ListSerializer, ModelSerializer

from gogh_web.infra import rows

_SHOWN_AS_STORED = (
    fields.BigIntegerField,  # type: ignore[attr-defined]
    fields.BooleanField,
    fields.CharField,
    fields.ChoiceField,
    fields.FloatField,
    fields.IntegerField,
    fields.JSONField,
)
_built: dict[type, dict[str, Field]] = {}


class QuickModelSerializer(ModelSerializer):
    """It reads a row's own columns directly. It has no relation fields, and skips no field.

    A `source` names attributes, and no method. Its fields are the same whatever its context.
    """

    def get_fields(self) -> dict[str, Field]:
        if type(self) not in _built:
            _built[type(self)] = super().get_fields()
        return {name: _unbound_copy(field) for name, field in _built[type(self)].items()}

    def to_representation(self, instance: Any) -> dict[str, Any]:
        in_order, plain, others = self._plan
        shown = in_order.copy()
        shown.update(zip(plain, map(vars(instance).__getitem__, plain.values()), strict=True))
        for name, field, read in others:
            value = instance
            for step in field.source_attrs:
                if value is None:
                    value = None if field.default is empty else field.default
                    break
                value = read(value, step)
            shown[name] = None if value is None else field.to_representation(value)
        return shown

    @cached_property
    def _plan(self) -> tuple[dict[str, Any], dict[str, str], list[tuple[str, Any, Any]]]:
        """All the names; the columns that are shown as they are, by name; and the other fields."""
        model: Any = self.Meta.model
        columns = {column.attname for column in model._meta.concrete_fields}
        relations = {relation.name for relation in model._meta.related_objects}
        plain, others = {}, []
        for name, field in self.fields.items():
            if field.source in columns and type(field) in _SHOWN_AS_STORED:
                plain[name] = str(field.source)
            else:
                is_relation = isinstance(field, ListSerializer) and field.source in relations
                others.append((name, field, rows.attached if is_relation else getattr))
            if isinstance(field, fields.DateTimeField):
                # It would otherwise be looked up for each value.
                field.timezone = field.default_timezone()  # type: ignore[assignment]
        return dict.fromkeys(self.fields), plain, others


def _unbound_copy(field: Field) -> Field:
    """A field's children point back at it, so one that has any must be built anew."""
    has_children = hasattr(field, "child") or hasattr(type(field), "fields")
    return copy.deepcopy(field) if has_children else copy.copy(field)
