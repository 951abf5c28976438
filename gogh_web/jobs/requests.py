"""What a user may ask for. The API, the web form and the demo all pass through these checks."""

import math
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from django.utils import timezone
from rest_framework import serializers

from gogh_common.job_options.table import OPTIONS
from gogh_web.jobs.batch_options import (
    BatchOptions,
    NodeChoice,
    QueuePosition,
    batch_contradictions,
)
from gogh_web.jobs.container_options import ContainerOptions, ImageOption
from gogh_web.jobs.request_fields import (
    MAX_DURATION_S,
    Amount,
    Count,
    JobFields,
    Strict,
    Text,
    Verbatim,
    limit_size,
)
from gogh_web.jobs.session_options import SessionOptions, session_contradictions
from scheduler.formats.limits import MAX_MODEL_LENGTH

MAX_ARGUMENTS = 10_000
MAX_GPUS = 100_000
MAX_CPUS = 1_000_000
MAX_SIZE_GB = 1e9
MAX_REPLICAS = 10_000
MAX_CONTINUATIONS = 1000
MAX_BATCH_SIZE = 2**31 - 1
CHECKPOINT_SIGNALS = OPTIONS["checkpoint_signal"].kind.choices

# A path and a query, of the characters that RFC 3986 lets them have.
_REQUEST_TARGET = re.compile(r"/(?:[A-Za-z0-9._~!$&'()*+,;=:@/?-]|%[0-9A-Fa-f]{2})*")
_ONLY_WITH = {name: option.needs for name, option in OPTIONS.items() if option.needs}
_ONLY_WITH["script_path"] = "script"
_NOT_FOR_SERVICES = {
    "total_work": "A service has no end.",
    "deadline": "A service has no end.",
    "time_limit_s": "A service has no end.",
    "min_throughput": "A service's speed is set by required_rate.",
    "min_speed_share": "A service's speed is set by required_rate.",
    "checkpointable": "A service's replicas are replaced, not moved.",
    "may_share": "A service's replicas do not share GPUs.",
    "array": "A service has replicas, not tasks.",
    "retries": "A service's replicas are always replaced.",
    "whole_nodes": "A service's replicas take only the GPUs that they need.",
    "slurm": "A batch script cannot be a service.",
}


class Scale(JobFields):
    """What may be changed while a service lives."""

    default_error_messages = {"unknown": "Only required_rate and max_replicas can be changed."}

    required_rate = Amount()
    max_replicas = Count(1, MAX_REPLICAS)


class Change(Scale, QueuePosition, NodeChoice):
    """What may be changed while a job lives."""

    default_error_messages = {
        "unknown": "Only required_rate, max_replicas, time_limit_s, priority, dependency, begin, "
        "name, partition, constraint, nodelist and exclude can be changed."
    }

    name = serializers.CharField(required=False, max_length=200)
    time_limit_s = Amount(
        max_value=MAX_DURATION_S, help_text="The whole limit, time used included. Null: no limit."
    )
    whole_array = serializers.BooleanField(
        required=False, help_text="Change every task of its array that can still be changed."
    )


class WorkRequest(NodeChoice, ImageOption):
    """The part of a request that decides where and how fast it runs."""

    command = serializers.ListField(
        child=Verbatim(),
        required=False,
        allow_empty=False,
        max_length=MAX_ARGUMENTS,
        error_messages={"not_a_list": 'Must be a list of words, such as ["python", "train.py"].'},
        help_text="The program and its arguments. No shell reads them.",
    )
    directory = Verbatim(
        required=False,
        max_length=4096,
        help_text="An absolute path on the node. By default, a new directory there.",
    )
    config_files = serializers.DictField(
        child=Verbatim(),
        required=False,
        help_text="The text of config files and shell scripts that the command names, by the name "
        "that it gives them. It only tells workloads apart before the job starts, and is not kept.",
    )
    project = Text(64)
    model = Text(MAX_MODEL_LENGTH)
    batch_size = Count(0, MAX_BATCH_SIZE, allow_null=True)
    gpus = Count(0, MAX_GPUS)
    max_nodes = Count(1, MAX_GPUS, default=1)
    min_nodes = Count(1, MAX_GPUS)
    gpu_types = serializers.ListField(
        child=serializers.CharField(max_length=64), default=list, max_length=100
    )
    total_work = Amount()
    cpus = Count(1, MAX_CPUS, allow_null=True)
    memory_gb = Amount(max_value=MAX_SIZE_GB)
    max_gpus = Count(1, MAX_GPUS, allow_null=True)
    deadline = serializers.DateTimeField(required=False, allow_null=True)
    min_throughput = Amount(help_text="A floor, in steps per second.")
    min_speed_share = Amount(
        max_value=1, help_text="A floor, as a share of its speed alone on the best GPU type."
    )
    time_limit_s = Amount(max_value=MAX_DURATION_S)
    gpu_memory_gb = Amount()
    whole_nodes = serializers.BooleanField(required=False)
    may_share = serializers.BooleanField(default=None, allow_null=True)
    checkpointable = serializers.BooleanField(default=False)

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        fields = super().to_internal_value(data)
        least = fields.get("min_nodes", 1)
        if "max_nodes" not in data:
            fields["max_nodes"] = least
        fields.setdefault("gpus", 1 if fields.get("max_gpus") else least)
        if fields["max_nodes"] < least:
            cause = f"Must not be below min_nodes, which is {least}."
            raise serializers.ValidationError({"max_nodes": [cause]})
        return fields

    def validate_command(self, command: list[str]) -> list[str]:
        if not command[0].strip():
            raise serializers.ValidationError("The program's name is empty.")
        limit_size(command)
        return command

    def validate_directory(self, directory: str) -> str:
        if directory and not directory.startswith("/"):
            raise serializers.ValidationError("Must be an absolute path.")
        return directory

    def validate_config_files(self, files: dict[str, str]) -> dict[str, str]:
        limit_size(list(files.values()))
        return files

    def validate_deadline(self, deadline: datetime | None) -> datetime | None:
        if deadline and (deadline - timezone.now()).total_seconds() > MAX_DURATION_S:
            raise serializers.ValidationError("Must be within ten years.")
        return deadline

    def validate_gpu_types(self, gpu_types: list[str]) -> list[str]:
        return sorted({gpu_type.lower() for gpu_type in gpu_types})

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if not attrs.get("command") and not attrs.get("model"):
            raise serializers.ValidationError({"command": ["Give a command or `model`."]})
        if errors := {name: [cause] for name, cause in _work_contradictions(attrs)}:
            raise serializers.ValidationError(errors)
        return attrs


class Origin(Strict):
    """Where a job was submitted. Its node leaves out the variables that hold only there."""

    directory = Verbatim(max_length=4096, help_text="The current one, or the snapshot's.")
    system = serializers.CharField(max_length=32, default="linux", help_text="Or darwin, or other.")
    variables = serializers.ListField(
        child=Verbatim(max_length=200),
        default=list,
        max_length=1000,
        help_text="The names in `environment` that describe that machine, or hold paths on it.",
    )


class JobRequest(WorkRequest, Scale, BatchOptions, SessionOptions, ContainerOptions):
    """A job. Only `command` is required, or else `script`."""

    default_error_messages = Strict.default_error_messages

    name = Text(200)
    environment = serializers.DictField(child=Verbatim(), default=dict)
    explicit_variables = serializers.ListField(
        child=Verbatim(),
        required=False,
        help_text="The names in `environment` that were set for this job, and not just inherited. "
        "Once their values are erased, a copy of the job is refused without them.",
    )
    snapshot = serializers.RegexField(
        "^[0-9a-f]{64}$",
        required=False,
        error_messages={"invalid": "Must be the `digest` that POST /api/v1/snapshots/ gave."},
        help_text="The `digest` of a directory that you have sent. The job runs in a copy of it.",
    )
    origin = Origin(required=False)
    dataset_gb = Amount(max_value=MAX_SIZE_GB)
    # With no default, so that a request keeps the digest that it had before this field existed.
    profile = serializers.BooleanField(required=False)
    stop_grace_s = serializers.FloatField(default=10, min_value=10, max_value=3600)
    progress_pattern = Verbatim(required=False, max_length=1000)
    checkpoint_directory = Verbatim(required=False, max_length=4096)
    checkpoint_signal = serializers.CharField(
        required=False, help_text=f"One of {', '.join(CHECKPOINT_SIGNALS)}. By default, TERM."
    )
    checkpoint_grace_s = Amount(allow_null=False, max_value=3600)
    continuations = Count(0, MAX_CONTINUATIONS)
    service = serializers.BooleanField(default=False)
    health_path = Text(2000)
    drain_s = serializers.FloatField(required=False, min_value=0, max_value=3600)

    validate_checkpoint_directory = WorkRequest.validate_directory

    def validate_health_path(self, path: str) -> str:
        if path and not _REQUEST_TARGET.fullmatch(path):
            raise serializers.ValidationError(
                "Must be a path such as /health, with no host. Write a space or another special "
                "character as in a URL: %20."
            )
        return path

    def validate_checkpoint_signal(self, signal: str) -> str:
        name = signal.upper().removeprefix("SIG")
        if name not in CHECKPOINT_SIGNALS:
            raise serializers.ValidationError(f"Must be one of {', '.join(CHECKPOINT_SIGNALS)}.")
        return name

    def validate_environment(self, environment: dict[str, str]) -> dict[str, str]:
        for name in environment:
            if not name or "=" in name or not name.isprintable():
                raise serializers.ValidationError(f"{name!a} is not a variable's name.")
        limit_size([*environment, *environment.values()])
        return environment

    def validate_explicit_variables(self, names: list[str]) -> list[str]:
        return sorted(set(names))

    def validate_stop_grace_s(self, grace_s: float) -> float:
        if math.isnan(grace_s):
            raise serializers.ValidationError("Must be a number.")
        return grace_s

    validate_drain_s = validate_stop_grace_s

    def validate_progress_pattern(self, pattern: str) -> str:
        try:
            compiled = re.compile(pattern)
        except (re.error, ValueError, OverflowError, RecursionError) as error:
            raise serializers.ValidationError(f"Not a regular expression: {error}.") from None
        named = set(compiled.groupindex)
        if pattern and not (named & {"step", "rate"} or (compiled.groups and not named)):
            raise serializers.ValidationError(r"Needs a group, such as (?P<step>\d+).")
        return pattern

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if errors := {name: [cause] for name, cause in _contradictions(attrs)}:
            raise serializers.ValidationError(errors)
        return attrs


def source_directory(fields: Mapping[str, Any]) -> str:
    """Of a checked request, as `Job.source_directory`."""
    return (fields.get("origin", {}) if "snapshot" in fields else fields).get("directory", "")


def _work_contradictions(fields: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if (fields.get("max_gpus") or fields["gpus"]) < fields["gpus"]:
        yield "max_gpus", f"Must not be below `gpus`, which is {fields['gpus']}."
    if fields.get("max_gpus") and fields.get("whole_nodes"):
        yield "max_gpus", "A job on whole nodes gets all of their GPUs."
    if 0 < (most_gpus := fields.get("max_gpus") or fields["gpus"]) < fields.get("min_nodes", 1):
        asked = f"{most_gpus} GPU{'s' * (most_gpus > 1)}"
        yield "min_nodes", f"Each node gives it a GPU, and it asks for {asked} in all."
    if fields.get("deadline") and not fields.get("total_work"):
        yield "deadline", "Needs total_work, to know what speed meets it."


def _contradictions(fields: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if not fields.get("command") and not fields.get("script"):
        yield "command", "This field is required."
    yield from batch_contradictions(fields)
    yield from session_contradictions(fields)
    if not fields["environment"].keys() >= set(fields.get("explicit_variables", ())):
        yield "explicit_variables", "Each must be a name in environment."
    for name, needed in _ONLY_WITH.items():
        if fields.get(name) and not fields.get(needed):
            yield name, f"Only for a job with `{needed}`."
    yield from _work_contradictions(fields)
    if fields["checkpointable"] and not (
        fields.get("directory") or fields.get("checkpoint_directory")
    ):
        places = "" if fields.get("snapshot") else "`directory` or "
        yield "checkpointable", f"Needs {places}`checkpoint_directory`, which every node must see."
    if fields.get("snapshot") and fields.get("directory"):
        yield "directory", "A job with a snapshot runs in its copy of that."
    if fields["service"]:
        yield from ((name, cause) for name, cause in _NOT_FOR_SERVICES.items() if fields.get(name))
        if fields.get("requeue") is False:
            yield "requeue", _NOT_FOR_SERVICES["retries"]
        if fields["max_nodes"] > 1:
            yield "max_nodes", "Each replica of a service runs on one node."
