"""A request, and what has become of it."""

import posixpath
import shlex
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower
from django.utils import timezone

from gogh_common.protocol import Checkpointing, Stdin, TimeWarning
from gogh_web.accounts.models import Project, User
from gogh_web.cluster.gpu_groups import Shape
from gogh_web.infra import rows
from gogh_web.jobs.models.attempt import Attempt, Endpoint, sum_of_known
from gogh_web.jobs.models.directory_snapshot import DirectorySnapshot
from gogh_web.jobs.models.submitted import Dependency, JobArray, Script
from gogh_web.jobs.models.workload import Workload
from scheduler.lifecycle import EndReason, JobState


def precedence(attempt: Any) -> tuple[bool, bool, int]:
    """A live attempt goes before any other, and one that was superseded after. Then the latest."""
    return attempt.ended_at is None, attempt.end_reason != EndReason.SUPERSEDED, attempt.number


IS_LIVE = Q(state__in=[JobState.QUEUED, JobState.RUNNING])


class JobQuerySet(models.QuerySet["Job"]):
    def visible_to(self, user: User) -> "JobQuerySet":
        """The one rule for pages, API and logs: owner, project member or admin."""
        if user.is_superuser:
            return self.all()
        # With a subquery here, Postgres would use neither index.
        project_ids = list(user.projects.values_list("pk", flat=True))
        return self.filter(Q(user=user) | Q(project__in=project_ids))

    def live(self) -> "JobQuerySet":
        return self.filter(IS_LIVE)

    def open_to_starts(self) -> "JobQuerySet":
        """Queued jobs, and running services that have not been cancelled."""
        cancelled = Attempt.objects.filter(ended_at=None, stop_reason=EndReason.CANCELLED)
        serving = Q(state=JobState.RUNNING, service=True) & ~Q(pk__in=cancelled.values("job"))
        return self.filter(Q(state=JobState.QUEUED) | serving)

    def with_details(self) -> "JobQuerySet":
        """Everything that a job's properties and its attempts' read, in a fixed set of queries."""
        return self.select_related("user", "project", "workload").prefetch_related(
            "array",
            "dependency",
            "attempts__parts__node",
            "attempts__parts__claims__gpu__node",
            "attempts__forecasts__partner",
        )


class Job(models.Model):
    """A request, and what has become of it. A service is running while it has a replica.

    `saved_work` is how far it was when it last moved, and `shown_total_work` the total that its
    earlier attempts' output gave. `destination` has the ids of the GPUs kept for it while it moves.
    Its earlier attempts have used `spent_s` of its time limit. If its `moves_lose_work`, it is not
    moved to save energy; for a service, that is since a replacement never got ready.

    `cpus` and `memory_gb` are fixed for each of its nodes. `held_memory_gb` is the memory that its
    earlier attempts showed it to need on one.

    `label` is the workload that its request stands for. `workload` is what it is taken to be, and
    once it is `identified`, what it was seen to be. `batch_size` is set only if the user gave one.

    A task of an array has no `environment` of its own: read `variables`. `explicit_variables` are
    the names that its owner set for it, and did not merely pass on. `output` and `error` are
    patterns. The `settled` fields are for sorting, and `totals` keeps them.

    With a `snapshot` it has no `directory`. `origin` is empty, or has the fields of the protocol's
    `Origin`. `resubmitted_as` is the id of its latest copy.
    """

    user = models.ForeignKey(User, models.PROTECT, related_name="jobs")
    project = models.ForeignKey(Project, models.PROTECT, related_name="jobs")
    name = models.CharField(max_length=200)
    command = models.JSONField()
    command_digest = models.CharField(max_length=64, db_index=True)
    directory = models.TextField(blank=True)
    snapshot = models.ForeignKey(DirectorySnapshot, models.PROTECT, null=True, related_name="jobs")
    origin = models.JSONField(default=dict)
    environment = models.JSONField(default=dict)
    explicit_variables = models.JSONField(default=list)
    environment_erased_at = models.DateTimeField(null=True)
    workload = models.ForeignKey(Workload, models.PROTECT, related_name="jobs")
    workload_named = models.BooleanField(default=False)
    label = models.ForeignKey(Workload, models.PROTECT, null=True, related_name="+", db_index=False)
    identified = models.BooleanField(default=False)
    batch_size = models.PositiveIntegerField(null=True)
    gpus = models.PositiveIntegerField(default=1)
    max_gpus = models.PositiveIntegerField(null=True)
    min_nodes = models.PositiveIntegerField(default=1)
    max_nodes = models.PositiveIntegerField(default=1)
    gpu_types = models.JSONField(default=list)
    partition = models.TextField(blank=True)
    constraint = models.TextField(blank=True)
    nodelist = models.TextField(blank=True)
    exclude = models.TextField(blank=True)
    whole_nodes = models.BooleanField(default=False)
    gpu_memory_gb = models.FloatField(null=True)
    cpus = models.PositiveIntegerField(null=True)
    memory_gb = models.FloatField(null=True)
    dataset_gb = models.FloatField(null=True)
    profile = models.BooleanField(default=True)
    total_work = models.FloatField(null=True)
    min_throughput = models.FloatField(null=True)
    min_speed_share = models.FloatField(null=True)
    deadline = models.DateTimeField(null=True)
    time_limit_s = models.FloatField(null=True)
    stop_grace_s = models.FloatField(default=10)
    requeue = models.BooleanField(null=True)
    may_share = models.BooleanField(null=True)
    progress_pattern = models.TextField(blank=True)
    checkpointable = models.BooleanField(default=False)
    checkpoint_directory = models.TextField(blank=True)
    checkpoint_signal = models.CharField(max_length=8, default=Checkpointing.signal)
    checkpoint_grace_s = models.FloatField(default=Checkpointing.grace_s)
    continuations = models.PositiveIntegerField(default=0)
    service = models.BooleanField(default=False)
    required_rate = models.FloatField(null=True)
    health_path = models.TextField(blank=True)
    drain_s = models.FloatField(default=30)
    max_replicas = models.PositiveIntegerField(default=1)
    priority = models.IntegerField(default=0)
    begin = models.DateTimeField(null=True)
    array = models.ForeignKey(JobArray, models.PROTECT, null=True, related_name="tasks")
    array_index = models.PositiveIntegerField(null=True)
    dependency = models.ForeignKey(Dependency, models.PROTECT, null=True, related_name="jobs")
    script = models.ForeignKey(Script, models.PROTECT, null=True, related_name="+")
    script_path = models.TextField(blank=True)
    slurm = models.BooleanField(default=False)
    interactive = models.BooleanField(default=False)
    stdin = models.CharField(max_length=8, blank=True)
    image = models.TextField(blank=True)
    mounts = models.JSONField(default=list)
    retries = models.PositiveIntegerField(default=0)
    warning_signal = models.CharField(max_length=16, blank=True)
    warning_s = models.FloatField(default=TimeWarning.before_s)
    warning_to = models.CharField(max_length=16, default=TimeWarning.to.value)
    output = models.TextField(blank=True)
    error = models.TextField(blank=True)
    mail_on = models.JSONField(default=list)
    idempotency_key = models.CharField(max_length=200, blank=True)
    request_digest = models.CharField(max_length=64, blank=True)

    state = models.CharField(max_length=16, default=JobState.QUEUED, db_index=True)
    reason = models.TextField(blank=True)
    end_reason = models.CharField(max_length=32, blank=True)
    exit_code = models.IntegerField(null=True)
    held_by = models.CharField(max_length=8, blank=True)
    retries_used = models.PositiveIntegerField(default=0)
    must_run_alone = models.BooleanField(default=False)
    outgrew_gpu_memory_gb = models.FloatField(null=True)
    held_memory_gb = models.FloatField(default=0)
    moves_lose_work = models.BooleanField(default=False)
    spent_s = models.FloatField(default=0)
    saved_work = models.FloatField(default=0)
    shown_total_work = models.FloatField(null=True)
    destination = models.JSONField(default=list)
    has_reservation = models.BooleanField(default=False)
    expected_start = models.DateTimeField(null=True)
    not_before = models.DateTimeField(null=True)
    submitted_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    resubmitted_as = models.BigIntegerField(null=True)
    settled = models.BooleanField(default=False)
    settled_energy_mj = models.BigIntegerField(null=True)
    settled_ran = models.DurationField(null=True)

    objects = JobQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["user", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                name="one_job_per_idempotency_key",
            )
        ]
        # For the list's counts and orders. With `array`, folding needs no look at the table.
        indexes = [
            models.Index(fields=["state", "held_by", "id"], name="jobs_by_standing"),
            models.Index(Lower("name"), "id", "array", "name", name="jobs_by_name"),
            models.Index(fields=["user", "id", "array"], name="jobs_by_user"),
            models.Index(fields=["project", "id", "array"], name="jobs_by_project"),
            models.Index(fields=["submitted_at", "id", "array"], name="jobs_by_submission"),
            models.Index(
                fields=["id", "settled_energy_mj", "settled_ran"],
                condition=Q(settled=True),
                name="settled_jobs",
            ),
            models.Index(fields=["id"], condition=Q(settled=False), name="unsettled_jobs"),
            models.Index(
                fields=["ended_at", "array"],
                condition=Q(environment_erased_at=None),
                name="jobs_with_environments",
            ),
            models.Index(
                fields=["label", "id"], condition=Q(identified=True), name="jobs_by_label"
            ),
        ]

    def __str__(self) -> str:
        return f"job {self.pk}"

    @property
    def command_line(self) -> str:
        return shlex.join(self.command)

    @property
    def shape(self) -> Shape:
        return Shape(self.gpus, self.max_gpus, self.max_nodes, self.min_nodes)

    @property
    def source_directory(self) -> str:
        """Where its owner keeps its files."""
        return self.origin.get("directory", "") if self.snapshot_id else self.directory

    @property
    def reference(self) -> str:
        """As `gogh` names it, to which an array's id would mean all of its tasks."""
        return f"{self.array_id}_{self.array_index}" if self.array_id else str(self.pk)

    @property
    def stored_variables(self) -> dict[str, str | None]:
        """A value that was erased is None."""
        return self.array.environment if self.array else self.environment

    @property
    def variables(self) -> dict[str, str]:
        return {name: value for name, value in self.stored_variables.items() if value is not None}

    @property
    def erased_variables(self) -> list[str]:
        return [name for name, value in self.stored_variables.items() if value is None]

    @property
    def is_final(self) -> bool:
        return JobState(self.state).is_final

    @property
    def start_estimate(self) -> datetime | None:
        return self.expected_start if self.state == JobState.QUEUED else None

    @property
    def _attempts(self) -> Iterable["Attempt"]:
        return rows.attached(self, "attempts")

    @property
    def last_attempt(self) -> "Attempt | None":
        """The one that stands for the job."""
        return max(self._attempts, key=precedence, default=None)

    @property
    def energy_j(self) -> float | None:
        return sum_of_known([attempt.energy_j for attempt in self._attempts])

    @property
    def checkpoint_path(self) -> str:
        """By default under the job's directory, which every node that runs it has to see."""
        if self.checkpoint_directory and self.array_id:
            return posixpath.join(self.checkpoint_directory, str(self.array_index))
        if self.checkpoint_directory or not self.checkpointable:
            return self.checkpoint_directory
        return posixpath.join(self.directory, "gogh-checkpoints", str(self.pk))

    @property
    def replicas(self) -> list["Attempt"]:
        live = [attempt for attempt in self._attempts if attempt.ended_at is None]
        return sorted(live, key=lambda attempt: attempt.replica) if self.service else []

    @property
    def current_rate(self) -> float | None:
        return sum_of_known([attempt.current_throughput for attempt in self.replicas])

    @property
    def ran_s(self) -> float | None:
        """All attempts' time, or a service's age. None until a command has started."""
        now = timezone.now()
        runs: Iterable[Job | Attempt] = [self] if self.service else self._attempts
        spans = [(run.ended_at or now) - run.started_at for run in runs if run.started_at]
        return sum_of_known([span.total_seconds() for span in spans])

    @property
    def unreachable_since(self) -> datetime | None:
        """Since when a node of its running attempt has been silent."""
        live = (attempt for attempt in self._attempts if attempt.ended_at is None)
        return min(filter(None, (attempt.unreachable_since for attempt in live)), default=None)

    @property
    def time_given_back_s(self) -> float:
        """How much longer than its own time limit it may run, because GOGH has slowed it."""
        last = self.last_attempt
        if last is None or last.time_limit_s is None or self.time_limit_s is None:
            return 0.0
        if self.state == JobState.QUEUED:  # its own limit may have changed since that attempt
            return 0.0
        spans: list[timedelta] = []
        for one in self._attempts if self.checkpointable else ():
            if one.number < last.number and one.started_at and one.ended_at:
                spans.append(one.ended_at - one.started_at)
                if one.stop_reason == "requeued" or one.end_reason == EndReason.TIME_LIMIT:
                    spans.clear()  # the limit was whole again after it
        # One that was not slowed can also be over a limit that was lowered, for its notice.
        is_slowed = (
            last.card_slowdown * last.setting_slowdown > 1 or last.worked_s > last.full_speed_s
        )
        own_s = self.time_limit_s - self.spent_s
        last_s = last.time_limit_s if is_slowed else min(last.time_limit_s, own_s)
        ran_s = sum(span.total_seconds() for span in spans)
        return max(0.0, round(ran_s + last_s - self.time_limit_s, 1))

    @property
    def extended_time_limit_s(self) -> float | None:
        return self.time_limit_s and self.time_limit_s + self.time_given_back_s

    @property
    def endpoints(self) -> list[Endpoint]:
        return [endpoint for attempt in self.replicas if (endpoint := attempt.endpoint)]

    def add_event(self, message: str) -> None:
        rows.insert([JobEvent(job_id=self.pk, state=self.state, message=message)])

    def may_be_changed_by(self, user: User) -> bool:
        return user.is_superuser or self.user_id == user.pk

    def shows_log_to(self, user: User) -> bool:
        """A terminal echoes what is typed, and a notebook prints the token that opens it."""
        return self.user_id == user.pk or not (self.interactive or self.stdin == Stdin.TERMINAL)


class JobEvent(models.Model):
    """One line of a job's history. `state` is the job's state after it."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="events")
    at = models.DateTimeField(default=timezone.now)
    state = models.CharField(max_length=16)
    message = models.TextField()

    class Meta:
        ordering = ["pk"]
