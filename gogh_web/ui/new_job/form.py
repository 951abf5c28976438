"""Turns what a person types into a job request. The request's own checks stay in `jobs`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS

from gogh_common import sbatch
from gogh_common.job_options import refusals, table
from gogh_web.accounts.models import User
from gogh_web.cluster.features import Features
from gogh_web.cluster.membership import partitions_seen_by
from gogh_web.cluster.models import Gpu
from gogh_web.cluster.node_sets import Feature
from gogh_web.jobs import shell_syntax
from gogh_web.jobs.models import Job, new_key
from gogh_web.ui.new_job import job_variables, typed_command
from gogh_web.ui.new_job.fields import field_for
from gogh_web.ui.parts.forms import CODE
from scheduler.hardware import families_of, variants

_OPTIONS = {each.form_name: each for each in table.OPTIONS.values() if not each.not_in_form}
WORK_FIELDS = ("command", *(name for name, option in _OPTIONS.items() if option.affects_speed))
# These are always in sight, and the rest are under "More options".
_ESSENTIALS = ("directory", "gpus", "total_work")


@dataclass(frozen=True)
class Group:
    title: str
    fields: list[forms.BoundField]

    @property
    def has_partition(self) -> bool:
        return any(each.name == "partition" for each in self.fields)

    @property
    def is_unfolded(self) -> bool:
        """Nothing that was typed, and no error, is hidden behind a fold."""
        return any(each.errors or (each.data and each.data != each.initial) for each in self.fields)


class JobForm(forms.Form):
    """A command, and a field for each option in the table."""

    key = forms.CharField(widget=forms.HiddenInput, initial=new_key, max_length=64, required=False)
    command = forms.CharField(
        widget=forms.Textarea(
            {**CODE, "rows": 2, "placeholder": "python train.py --batch-size 64"}
        ),
        help_text="As in a shell, on one line or several. $VARIABLES, pipes, ~ and * work too.",
    )
    typed = typed_command.TypedCommand([])

    def __init__(self, user: User, data: Mapping[str, Any] | None = None) -> None:
        initial = {"project": str(user.default_project or "")}
        super().__init__(data, initial=initial, label_suffix="")
        self.fields.update({name: field_for(option) for name, option in _OPTIONS.items()})
        self.fields["gpus"].help_text = "0 for none."  # its box is narrow
        self._user = user
        self.fields["project"] = forms.ChoiceField(required=False)
        self._offer(
            "project", list(user.usable_projects().current().values_list("name", flat=True))
        )
        types = Gpu.objects.in_service().types()
        nicknames = Feature.objects.filter(is_gpu_nickname=True).values_list("name", flat=True)
        # A job that is copied may have given a name of its own.
        given = [name for name in self["gpu_types"].data or () if variants(name, types)]
        self._offer("gpu_types", sorted({*types, *families_of(types), *nicknames, *given}))
        for name in ("partition", "constraint"):
            self.fields[name].widget.attrs["list"] = f"{name}-choices"

    def _offer(self, name: str, choices: Sequence[str]) -> None:
        field = self.fields[name]
        assert isinstance(field, forms.ChoiceField)
        field.choices = [(choice, choice) for choice in choices]

    def suggestions(self) -> dict[str, list[str]]:
        """By field. Lists and expressions can be typed too, so these are no fixed choices."""
        partitions = partitions_seen_by(self._user)
        return {
            "partition": [each.name for each in partitions if each.open_to_you],
            "constraint": Features.read().names(),
        }

    @property
    def essentials(self) -> list[forms.BoundField]:
        return [self[name] for name in _ESSENTIALS]

    @property
    def groups(self) -> list[Group]:
        shown = _OPTIONS.keys() - _ESSENTIALS
        return [
            Group(title, [self[each.form_name] for each in options if each.form_name in shown])
            for title, options in table.GROUPS.items()
        ]

    @property
    def is_unfolded(self) -> bool:
        return any(group.is_unfolded for group in self.groups)

    def focus_on_first_problem(self) -> None:
        """Or on the command, in a blank form."""
        for name in ("command", *_OPTIONS):
            if name in self.errors or not self.is_bound:
                self.fields[name].widget.attrs["autofocus"] = True
                return

    def clean_command(self) -> list[str]:
        self.typed = typed_command.read(self.cleaned_data["command"])
        return self.typed.words

    def clean(self) -> None:
        """A shell would pass nothing for a variable that is not set, and say nothing."""
        if "environment" not in self.errors:
            for cause in job_variables.why_unset(self.typed.variables, self.as_request()):
                self.add_error("command", cause)

    def warnings(self) -> list[str]:
        """Of a valid form."""
        read = ("command", "environment", "explicit_variables", *shell_syntax.PATHS)
        fields = {name: value for name, value in self.as_request().items() if name in read}
        return shell_syntax.warnings(Job(**fields))

    def as_request(self) -> dict[str, Any]:
        """The body that the API would be sent. What is empty or in error is left out."""
        request: dict[str, Any] = {"command": self.cleaned_data.get("command")}
        for name, option in _OPTIONS.items():
            is_unticked = isinstance(self.fields[name], forms.BooleanField) and not self[name].data
            if (value := self.cleaned_data.get(name)) not in (None, "", []) and not is_unticked:
                request |= option.as_fields(value)
        if request.get("slurm"):  # as with `gogh submit --slurm`
            request.setdefault("output", sbatch.default_output("array" in request))
            request.setdefault("stop_grace_s", sbatch.KILL_WAIT_S)
        return {name: value for name, value in request.items() if value is not None}

    def add_refusal(self, errors: Mapping[str, Sequence[str]]) -> None:
        """Put the request's errors beside the fields that they were typed in."""
        for request_field, messages in errors.items():
            option = table.BY_FIELD.get(request_field)
            name = option.form_name if option else request_field
            for message in messages:
                worded = refusals.renamed(message, refusals.QUOTED_LABELS)
                self.add_error(name if name in self.fields else None, worded)

    def problems(self, among: Collection[str] | None = None) -> list[str]:
        """The errors, or those of some fields, in words that make sense away from their fields."""
        return [
            str(message) if name == NON_FIELD_ERRORS else f"{self[name].label}: {message}"
            for name, messages in self.errors.items()
            if among is None or name in (NON_FIELD_ERRORS, *among)
            for message in messages
        ]
