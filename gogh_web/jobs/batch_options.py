"""The fields of a request that say when and where a job runs, how often, and who hears of it.

None has a default, so that a request without them keeps its digest from release to release.
"""

import signal
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any

from django.utils import timezone
from rest_framework import serializers

from gogh_common import hostlist, quantities
from gogh_common.job_options.table import OPTIONS
from gogh_common.protocol import SignalTarget, TimeWarning
from gogh_web.jobs import arrays
from gogh_web.jobs.dependencies import grammar
from gogh_web.jobs.request_fields import (
    MAX_COMMAND_BYTES,
    MAX_DURATION_S,
    Amount,
    Count,
    JobFields,
    Text,
    Verbatim,
    limit_size,
)
from scheduler import constraints
from scheduler.commands import command_for

MAX_PRIORITY = 100
MAX_RETRIES = 100
MAIL_OCCASIONS = OPTIONS["mail_on"].kind.choices
# What an array's tasks each store of their own: the command, paths and patterns.
MAX_ARRAY_BYTES = 64 * 1024 * 1024

_CATCHABLE = {each.name.removeprefix("SIG") for each in signal.Signals} - {"KILL", "STOP"}
_STORED_PER_TASK = (
    *("command", "directory", "checkpoint_directory", "progress_pattern", "gpu_types"),
    *("output", "error", "script_path", "explicit_variables", "origin"),
    *("partition", "constraint", "nodelist", "exclude"),
)


class QueuePosition(JobFields):
    priority = Count(-MAX_PRIORITY, MAX_PRIORITY)
    dependency = Text(20_000)
    begin = serializers.DateTimeField(required=False, allow_null=True)

    def validate_dependency(self, text: str) -> str:
        return _readable(text, grammar.parse)

    def validate_begin(self, begin: datetime | None) -> datetime | None:
        if begin and abs((begin - timezone.now()).total_seconds()) > MAX_DURATION_S:
            raise serializers.ValidationError("Must be within ten years.")
        return begin


class NodeChoice(JobFields):
    partition = Text(1000)
    constraint = Text(2000)
    nodelist = Text(20_000)
    exclude = Text(20_000)

    def validate_partition(self, text: str) -> str:
        return ",".join(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))

    def validate_constraint(self, text: str) -> str:
        return _readable(text, lambda text: constraints.select(text, lambda _: frozenset()))

    def validate_nodelist(self, text: str) -> str:
        return _readable(text, hostlist.expand)

    validate_exclude = validate_nodelist


class BatchOptions(QueuePosition):
    array = Text(100_000)
    held = serializers.BooleanField(required=False)
    retries = Count(0, MAX_RETRIES)
    requeue = serializers.BooleanField(required=False, allow_null=True)
    warning_signal = serializers.CharField(required=False, allow_blank=True)
    warning_s = Amount(allow_null=False, max_value=MAX_DURATION_S)
    warning_to = serializers.ChoiceField([each.value for each in SignalTarget], required=False)
    output = Verbatim(required=False, max_length=4096)
    error = Verbatim(required=False, max_length=4096)
    mail_on = serializers.ListField(
        child=serializers.ChoiceField(MAIL_OCCASIONS), required=False, max_length=100
    )
    script = Verbatim(
        required=False,
        max_length=MAX_COMMAND_BYTES,
        help_text="A script's text, to be stored. With no `command`, its shebang runs it.",
    )
    script_path = Verbatim(
        required=False, max_length=4096, help_text="The word of `command` that `script` stands for."
    )
    slurm = serializers.BooleanField(required=False)

    def validate_array(self, text: str) -> str:
        return _readable(text, arrays.parse)

    def validate_warning_signal(self, given: str) -> str:
        name = given.upper().removeprefix("SIG")
        if given and name not in _CATCHABLE:
            raise serializers.ValidationError(
                "Must name a signal that can be caught, as USR1 does."
            )
        return name

    def validate_mail_on(self, occasions: list[str]) -> list[str]:
        return [occasion for occasion in MAIL_OCCASIONS if occasion in occasions]

    def validate_script(self, text: str) -> str:
        if not text.strip():
            raise serializers.ValidationError("The script is empty.")
        limit_size([text])
        return text


def batch_contradictions(fields: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if fields.get("warning_signal"):
        warning_s = fields.get("warning_s", TimeWarning.before_s)
        if not fields.get("time_limit_s"):
            yield "warning_signal", "Needs a time limit to warn of."
        elif warning_s >= fields["time_limit_s"]:
            ahead = quantities.duration(warning_s)
            yield "warning_s", f"A warning {ahead} ahead needs a longer time limit than that."
    if fields.get("warning_to") == SignalTarget.STEPS and not fields.get("slurm"):
        yield "warning_to", "Only a job with `slurm` has steps."
    command = fields.get("command")
    if command and fields.get("script") and (fields.get("script_path") or None) not in command:
        yield "script_path", "Must be the word of the command that the script stands for."
    if fields.get("array"):
        stored = {**fields, "command": command or command_for(fields.get("script", ""), "")}
        each_bytes = sum(len(str(stored.get(name, "")).encode()) for name in _STORED_PER_TASK)
        if each_bytes * len(arrays.parse(fields["array"]).indices) > MAX_ARRAY_BYTES:
            yield "array", "Its tasks' commands come to over 64 MiB. Put the command in a script."


def _readable(text: str, parse: Callable[[str], object]) -> str:
    try:
        if text:
            parse(text)
    except ValueError as error:
        raise serializers.ValidationError(str(error)) from None
    return text
