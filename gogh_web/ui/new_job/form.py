"""Turns what a person types into a job request. The request's own checks stay in `jobs`."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS

from gogh_web.jobs.requests import WorkRequest
from gogh_web.ui.new_job.fields import JobFields

WORK_FIELDS = tuple(WorkRequest().fields)
# The node would overwrite these, so `gogh submit` refuses them too.
SET_BY_GOGH = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "GOGH_GPUS", "GOGH_CPUS", "GOGH_MAX_CPUS"),
    *("GOGH_JOB_ID", "GOGH_ATTEMPT", "GOGH_PORT", "GOGH_REPLICA"),
    *("GOGH_CHECKPOINT_DIR", "GOGH_CHECKPOINT_SIGNAL"),
)

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_OPERATOR = re.compile(r"[|&;<>]+")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?)\s*(s|m|min|h|d)")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}

_TYPED_IN = {
    "min_throughput": "min_speed",
    "min_speed_share": "min_speed",
    "time_limit_s": "time_limit",
}


def time_limit_s(text: str) -> float | None:
    if text.lower() in ("", "none"):
        return None
    match = _DURATION.fullmatch(text.lower())
    if match is None:
        raise forms.ValidationError("Write a number and a unit, as in 90s, 30m, 12h or 7d.")
    return float(match[1]) * _SECONDS[match[2]]


class JobForm(JobFields):
    def clean_command(self) -> list[str]:
        line = self.cleaned_data["command"]
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise forms.ValidationError(f"{error}.") from None
        if operator := _SHELL_OPERATOR.search(_QUOTED.sub(" ", line)):
            raise forms.ValidationError(
                f"No shell reads this line, so {operator[0]} would not work. "
                f"Run it in one: bash -c {shlex.quote(line)}"
            )
        if _ASSIGNMENT.match(line):
            raise forms.ValidationError(f"Put {words[0]} in Environment, under More options.")
        return words

    def clean_environment(self) -> dict[str, str]:
        environment = {}
        for number, line in enumerate(re.split(r"\r?\n", self.cleaned_data["environment"]), 1):
            name, equals, value = line.partition("=")
            if name.strip() in SET_BY_GOGH:
                raise forms.ValidationError(f"Line {number}: GOGH sets {name.strip()} itself.")
            if equals and len(name.split()) == 1:
                environment[name.strip()] = value
            elif line.strip():
                raise forms.ValidationError(f"Line {number} is not NAME=VALUE.")
        return environment

    def clean_min_speed(self) -> dict[str, float]:
        text = self.cleaned_data["min_speed"]
        if not text:
            return {}
        try:
            amount = float(text.removesuffix("%"))
        except ValueError:
            raise forms.ValidationError(
                "Write a speed, as in 12.5, or a share, as in 80%."
            ) from None
        if not text.endswith("%"):
            return {"min_throughput": amount}
        if not 0 < amount <= 100:
            raise forms.ValidationError("A share is above 0% and at most 100%.")
        return {"min_speed_share": amount / 100}

    def clean_time_limit(self) -> float | None:
        return time_limit_s(self.cleaned_data["time_limit"])

    def clean_deadline(self) -> str | None:
        deadline = self.cleaned_data["deadline"]
        return deadline.isoformat() if deadline else None

    def as_request(self) -> dict[str, Any]:
        """The body that the API would be sent. What is empty or in error is left out."""
        fields: dict[str, Any] = {**self.cleaned_data, "key": None}
        fields["time_limit_s"] = fields.pop("time_limit", None)
        fields["held"] = fields.get("held") or None
        fields["explicit_variables"] = sorted(fields.get("environment", {}))
        fields.update(fields.pop("min_speed", {}))
        return {name: value for name, value in fields.items() if value not in (None, "", [], {})}

    def add_refusal(self, errors: Mapping[str, Sequence[str]]) -> None:
        """Put the request's errors beside the fields that they were typed in."""
        for request_field, messages in errors.items():
            name = _TYPED_IN.get(request_field, request_field)
            for message in messages:
                self.add_error(name if name in self.fields else None, message)

    def problems(self, among: Collection[str] | None = None) -> list[str]:
        """The errors, or those of some fields, in words that make sense away from their fields."""
        return [
            str(message) if name == NON_FIELD_ERRORS else f"{self[name].label}: {message}"
            for name, messages in self.errors.items()
            if among is None or name in (NON_FIELD_ERRORS, *among)
            for message in messages
        ]
