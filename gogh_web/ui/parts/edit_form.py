"""A form for stored values that cannot undo a change that was made while it was open."""

from typing import Any

from django import forms


class EditForm(forms.Form):
    """Give it the present values as `initial`, on a POST too. Each field has a single value.

    The page sends back what each field first showed. A field that the user left alone takes the
    present value. One that the user and someone else have both changed is refused, once.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._edited: list[str] = []
        for field in self.fields.values():
            field.show_hidden_initial = True

    def changes(self) -> dict[str, Any]:
        """The cleaned values of the fields that the user edited."""
        return {name: self.cleaned_data[name] for name in self._edited}

    def full_clean(self) -> None:
        conflicts = self._merge() if self.is_bound else {}
        super().full_clean()
        for name, present in conflicts.items():
            now = f"“{present}”" if present else "empty"
            self.add_error(
                name,
                f"Someone changed this while the page was open: it is now {now}. "
                "Nothing was saved. Save again to replace it with your value.",
            )

    def _merge(self) -> dict[str, str]:
        """Brings the sent data up to date. Returns the present values of the fields in conflict."""
        merged, conflicts = self.data.copy(), {}  # type: ignore[attr-defined]
        for field in self:
            present, typed = _text(field, field.initial), _text(field, field.data)
            if field.html_initial_name not in self.data:
                self._edited += [field.name] * (field.html_name in self.data)
                continue
            shown = _text(field, self.data[field.html_initial_name])
            merged[field.html_initial_name] = present
            if typed in (shown, present):
                merged[field.html_name] = present
                continue
            self._edited.append(field.name)
            if shown != present:
                conflicts[field.name] = present
        self.data = merged
        return conflicts


def _text(field: forms.BoundField, value: Any) -> str:
    if isinstance(field.field, forms.BooleanField):
        return str(field.field.to_python(value))
    value = field.field.prepare_value(value)
    return "" if value is None else str(value).replace("\r\n", "\n").strip()
