"""A job as the API shows it."""

import functools
from collections import Counter
from collections.abc import Sequence
from datetime import tzinfo
from typing import Any, NamedTuple

from django.utils import timezone
from rest_framework import serializers

from gogh_common.job_options.table import BY_FIELD
from gogh_common.protocol import SpeedSource
from gogh_web.accounts.models import User
from gogh_web.api.records import serializer_for
from gogh_web.catalog.models import Forecast
from gogh_web.cluster.models import Site
from gogh_web.energy.waste import unused_gpus
from gogh_web.infra import rows
from gogh_web.infra.serializing import QuickModelSerializer
from gogh_web.jobs.mail import outbox
from gogh_web.jobs.models import Attempt, DirectorySnapshot, Endpoint, GpuClaim, Job, JobEvent, Part
from gogh_web.operations import selection
from scheduler.lifecycle import Holder, JobState


class SpeedSourceField(serializers.ChoiceField):
    def __init__(self, **options: Any) -> None:
        meaning = "How its speed is read. With `counters`, `unit` is GB moved in GPU memory."
        choices = [source.value for source in SpeedSource]
        super().__init__(choices, allow_null=True, help_text=meaning, **options)

    def to_representation(self, value: str) -> Any:
        return value or None


class HeldGpuSerializer(QuickModelSerializer):
    node = serializers.CharField(source="gpu.node.name")
    index = serializers.IntegerField(source="gpu.index")
    uuid = serializers.CharField(source="gpu.uuid")
    rank = serializers.IntegerField(source="part.rank", help_text="Of its node in the attempt.")

    class Meta:
        model = GpuClaim
        fields = ["node", "index", "uuid", "rank"]


class HeldShareSerializer(QuickModelSerializer):
    """An attempt's latest share of one node. What it holds leaves out its cache."""

    node = serializers.CharField(source="node.name")

    class Meta:
        model = Part
        fields = [
            "node",
            "rank",
            "cpus",
            "memory_gb",
            "storage_mb_s",
            "held_memory_gb",
            "peak_memory_gb",
        ]


class ForecastSerializer(QuickModelSerializer):
    partner_job = serializers.IntegerField(source="partner.job_id", allow_null=True)

    class Meta:
        model = Forecast
        fields = [
            "partner_job",
            "power_limit_w",
            "cpus",
            "before_start",
            "source",
            "unit",
            "throughput",
            "low",
            "high",
            "power_w",
            "initial_throughput",
            "measured_throughput",
            "measured_power_w",
        ]


class AttemptSerializer(QuickModelSerializer):
    gpus = HeldGpuSerializer(source="claims", many=True)
    shares = HeldShareSerializer(source="parts", many=True)
    forecasts = ForecastSerializer(many=True)
    energy_j = serializers.FloatField(allow_null=True)
    speed_source = SpeedSourceField()
    peak_may_be_preallocated = serializers.BooleanField(
        help_text="Its peak is a share of the GPU that JAX, TensorFlow or vLLM takes of any GPU, "
        "so it is not taken for the job's need."
    )
    time_limit_s = serializers.FloatField(
        allow_null=True, help_text="How long it may run from its start, as that now stands."
    )

    class Meta:
        model = Attempt
        fields = [
            "number",
            "replica",
            "gpu_type",
            "gpus",
            "power_limit_w",
            "placement_reason",
            "shares",
            "share_reason",
            "profiling",
            "time_limit_s",
            "unreachable_since",
            "stop_message",
            "started_at",
            "ended_at",
            "end_reason",
            "exit_code",
            "measured_throughput",
            "unit",
            "speed_source",
            "used_gpu",
            "peak_gpu_memory_gb",
            "peak_may_be_preallocated",
            "energy_j",
            "forecasts",
        ]


class SnapshotSerializer(QuickModelSerializer):
    """Without its digest, by which a job's credential could run in another job's files."""

    class Meta:
        model = DirectorySnapshot
        fields = ["files", "size_bytes", "expired_at"]


class JobSerializer(QuickModelSerializer):
    state = serializers.ChoiceField([state.value for state in JobState])
    unreachable_since = serializers.DateTimeField(
        allow_null=True, help_text="Set while a node of a running job is silent."
    )
    time_given_back_s = serializers.FloatField(
        help_text="How much longer than `time_limit_s` it may run, because GOGH has slowed it."
    )
    attempt = serializers.IntegerField(
        source="last_attempt.number",
        allow_null=True,
        help_text="The attempt that stands for it: the live one, or the latest not superseded.",
    )
    user = serializers.CharField(source="user.username")
    project = serializers.CharField(source="project.name")
    command = serializers.ListField(child=serializers.CharField())
    snapshot = SnapshotSerializer(allow_null=True)
    source_directory = serializers.CharField(
        help_text="The directory that its snapshot was made of, or else its `directory`."
    )
    environment = serializers.SerializerMethodField(
        help_text="Its variables' names, and null for all but the owner. The values are null "
        "unless the query has environment=true, and once they are erased."
    )
    explicit_variables = serializers.SerializerMethodField(help_text="Null for all but the owner.")
    origin = serializers.SerializerMethodField(help_text="Null for all but the owner.")
    model = serializers.CharField(source="workload.model")
    variant = serializers.CharField(
        source="workload.variant", help_text="What tells it from other work of the same program."
    )
    batch_size = serializers.IntegerField(source="workload.batch_size")
    gpu_types = serializers.ListField(child=serializers.CharField())
    work_done = serializers.FloatField(source="last_attempt.progress", allow_null=True)
    measured_throughput = serializers.FloatField(
        source="last_attempt.measured_throughput",
        allow_null=True,
        help_text="That attempt's mean steady speed, in `unit` per second.",
    )
    unit = serializers.CharField(source="last_attempt.unit", allow_null=True)
    speed_source = SpeedSourceField(source="last_attempt.speed_source")
    energy_j = serializers.FloatField(allow_null=True, help_text="All attempts'. Null if unknown.")
    simulated = serializers.SerializerMethodField(help_text="Whether the GPUs are simulated.")
    checkpoint_directory = serializers.CharField(source="checkpoint_path")
    endpoints = serializer_for(Endpoint)(
        many=True, help_text="A service's replicas that are ready."
    )
    attempts = AttemptSerializer(many=True)
    array = serializers.CharField(source="array.text", default="")
    array_id = serializers.IntegerField(allow_null=True)
    array_states = serializers.SerializerMethodField(help_text="Its array's tasks, by state.")
    array_held = serializers.SerializerMethodField(help_text="How many of those queued are held.")
    dependency = serializers.CharField(source="dependency.text", default="")
    held = serializers.SerializerMethodField()
    held_by_admin = serializers.SerializerMethodField()
    mail_on = serializers.ListField(child=serializers.CharField())
    expected_start = serializers.DateTimeField(
        source="start_estimate", allow_null=True, help_text="An estimate, for a queued job."
    )
    warnings = serializers.SerializerMethodField(help_text="What its owner should know.")

    class Meta:
        model = Job
        fields = [
            "id",
            "state",
            "reason",
            "unreachable_since",
            "end_reason",
            "exit_code",
            "user",
            "command",
            *BY_FIELD,
            "snapshot",
            "source_directory",
            "origin",
            "environment_erased_at",
            "variant",
            "time_given_back_s",
            "endpoints",
            "array_id",
            "array_index",
            "array_states",
            "array_held",
            "held_by_admin",
            "retries_used",
            "script_path",
            "warnings",
            "expected_start",
            "submitted_at",
            "started_at",
            "ended_at",
            "work_done",
            "measured_throughput",
            "unit",
            "speed_source",
            "energy_j",
            "simulated",
            "attempt",
            "attempts",
        ]

    def get_environment(self, job: Job) -> dict[str, str | None] | None:
        if not self._is_the_callers(job):
            return None
        stored = job.stored_variables
        return stored if _viewing(job).shows_values else dict.fromkeys(stored)

    def get_explicit_variables(self, job: Job) -> list[str] | None:
        return job.explicit_variables if self._is_the_callers(job) else None

    def get_origin(self, job: Job) -> dict[str, Any] | None:
        return job.origin if self._is_the_callers(job) else None

    def get_array_states(self, job: Job) -> dict[str, int] | None:
        if job.array_id is None:
            return None
        counts = Counter(_viewing(job).arrays[job.array_id])
        counts[JobState.QUEUED.value] += counts[selection.HELD]  # they count as queued too
        return {state.value: counts[state] for state in JobState if counts[state]}

    def get_array_held(self, job: Job) -> int | None:
        return _viewing(job).arrays[job.array_id].get(selection.HELD, 0) if job.array_id else None

    def get_held(self, job: Job) -> bool:
        return bool(job.held_by)

    def get_held_by_admin(self, job: Job) -> bool:
        return job.held_by == Holder.ADMIN

    def get_warnings(self, job: Job) -> list[str]:
        of_mail = outbox.warnings(job) if self._is_the_callers(job) and not job.is_final else []
        return [*unused_gpus.warnings(job), *of_mail]

    def get_simulated(self, job: Job) -> bool:
        return _viewing(job).simulated

    def _is_the_callers(self, job: Job) -> bool:
        return job.user_id == _viewing(job).caller_id


class _Viewing(NamedTuple):
    caller_id: int
    shows_values: bool
    simulated: bool
    arrays: dict[int, dict[str, int]]


def show(jobs: Sequence[Job], caller: User, shows_values: bool = False) -> list[dict[str, Any]]:
    """Building the serializer takes as long as showing ten jobs, so all requests share one.

    What it needs to know of a request therefore goes with each job, and not in its context.
    """
    _attach_details(jobs)
    viewing = _Viewing(caller.pk, shows_values, Site.is_simulated(), selection.array_statuses(jobs))
    for job in jobs:
        vars(job)["viewing"] = viewing
    return list(map(_serializer(timezone.get_current_timezone()).to_representation, jobs))


@functools.cache
def _serializer(_zone: tzinfo) -> JobSerializer:
    return JobSerializer()


def _viewing(job: Job) -> _Viewing:
    return vars(job)["viewing"]


def _attach_details(jobs: Sequence[Job]) -> None:
    """Read all that `JobSerializer` shows, in a fixed number of queries."""
    for name in ("user", "project", "workload", "array", "dependency", "snapshot"):
        rows.attach(jobs, name)
    attempts = rows.attach(jobs, "attempts")
    rows.attach(rows.attach(attempts, "forecasts"), "partner")
    parts = rows.attach(attempts, "parts")
    rows.attach(parts, "node")
    rows.attach(rows.attach(rows.attach(parts, "claims"), "gpu"), "node")


class StoredScriptSerializer(serializers.Serializer):
    path = serializers.CharField(source="script_path")
    text = serializers.CharField(source="script.text")


class CheckedRequestSerializer(QuickModelSerializer):
    """What the job would get, with its partition's defaults."""

    class Meta:
        model = Job
        fields = ["partition", "gpus", "min_nodes", "time_limit_s"]


class ChangedJobsSerializer(serializers.Serializer):
    jobs = serializers.ListField(child=serializers.IntegerField())


class ErasedJobsSerializer(ChangedJobsSerializer):
    still_needed = serializers.ListField(
        child=serializers.IntegerField(),
        help_text="Those that keep theirs, since they or other tasks of their arrays are live.",
    )


class JobQuery(serializers.Serializer):
    environment = serializers.BooleanField(
        default=False, help_text="Give the values of your own jobs' environments."
    )


class JobEventSerializer(QuickModelSerializer):
    class Meta:
        model = JobEvent
        fields = ["at", "state", "message"]


class LogQuery(serializers.Serializer):
    attempt = serializers.IntegerField(
        required=False, min_value=1, max_value=2**31, help_text="By default, the job's `attempt`."
    )
    rank = serializers.IntegerField(
        default=0, min_value=0, max_value=2**31 - 1, help_text="Which node's, if it has several."
    )
    offset = serializers.IntegerField(
        default=0, min_value=-(2**62), max_value=2**62, help_text="Bytes; negative from the end."
    )
    tail = serializers.IntegerField(
        required=False,
        min_value=0,
        max_value=2**62,
        help_text="In place of `offset`: begin this many lines before the end of all the output "
        "from `attempt` on, which is then by default the first.",
    )
