"""What forms share: fields, and telling the user that a change was made or refused."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from rest_framework import exceptions

from gogh_web.api.errors import by_field
from scheduler.errors import InputError
from scheduler.formats.numbers import typed_form

CODE = {"class": "code", "spellcheck": "false", "autocapitalize": "none"}


class Names(forms.CharField):
    def clean(self, value: Any) -> list[str]:
        return super().clean(value).replace(",", " ").split()


class ProjectNames(forms.CharField):
    """Only commas part them, so that “Computer Vision” is not taken for two."""

    def clean(self, value: Any) -> list[str]:
        return [name.strip() for name in super().clean(value).split(",") if name.strip()]


def as_typed(value: object) -> object:
    """A stored value for a field to start with: 200, not 200.0."""
    return typed_form(value) if isinstance(value, float) else value


def done(request: HttpRequest, message: str, to: str) -> HttpResponse:
    """Redirects to a page, which shows the message once."""
    messages.success(request, message)
    return redirect(to)


@contextmanager
def refusals_into(form: forms.Form) -> Iterator[None]:
    """If the change inside is refused, undoes it and adds the cause to the form's errors."""
    try:
        with transaction.atomic():
            yield
    except InputError as refusal:
        form.add_error(None, f"{refusal}.")
    except ValidationError as refusal:
        form.add_error(None, refusal.messages)
    except exceptions.ValidationError as refusal:
        # The form's fields have the same names as the API's.
        for field, causes in by_field(refusal).items():
            form.add_error(field, causes[0])
