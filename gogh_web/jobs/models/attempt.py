"""A run of a job: its part on each node, the GPUs that those claim, and their output."""

import uuid
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from django.db import models
from django.db.models import Q
from django.utils import timezone

from gogh_web.cluster.models import Gpu, Node
from gogh_web.infra import rows
from scheduler import catalog
from scheduler.gpu_memory import Peak
from scheduler.hosts.shares import Share

HELD_SEAT = Q(first_seat=True) | Q(second_seat=True)


def new_key() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class Endpoint:
    """Where a service's ready replica listens."""

    replica: int
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Series(NamedTuple):
    """One of the counters that a node has timed an attempt by, and its steady time and speed."""

    number: int
    unit: str
    duration_s: float = 0.0
    throughput: float = 0.0


class Attempt(models.Model):
    """One run of a job, or of one replica of a service.

    `time_limit_s` is what was left of the job's, with the time that it is given back. The fields
    from `worked_s` on are its `Clock`. It ran for `set_up_s` before it worked, and its events last
    gave its limit as `told_time_limit_s`. One that `is_backfill` borrows held GPUs.

    `go` lets the parts of a gang start. `work_done` counts from the job's beginning, and
    `work_offset` is what has to be added to the command's own count for that. `measured_throughput`
    is its mean steady speed, over `measured_s`; the `steady_` fields are its last steady speed, and
    the partner, power limit and cores that it had then. Up to `too_low_limit_w` it ran under its
    floor.

    Where its speed `is_counted`, the `clock_share` of its last steady speed is its SM clock over
    that at the default limit, which it has seen itself if there is an `unlimited_clock_mhz`. Its
    `work_done` is then its traffic, once it has completed. `used_gpu` is false once its owner
    should hear that it has not.

    `save_result` is what it made of its warning, as a `SaveOutcome`, or would make of one while it
    has no handler. `signals` are those that people have sent it.
    A replica has been ready for requests from `serving_since`. An interactive job was last used at
    `active_at`.

    One that was `asked_to_profile` is `profiling` until its node says otherwise. `share_reason` is
    why it has its present shares of its nodes.

    `default_energy_factor` is the estimated energy of its job's work on this GPU type under default
    placement, over what it used, and null if no saving can be claimed. With its range, it is worked
    out from the `baseline` and the `stints`. For `unused_gpu_s`, summed over its GPUs, it held them
    without using them, which took `unused_mj`. That was last `unused_at`.
    """

    job = models.ForeignKey("jobs.Job", models.CASCADE, related_name="attempts")
    number = models.PositiveIntegerField()
    replica = models.PositiveIntegerField(default=0)
    key = models.CharField(max_length=32, unique=True, default=new_key)
    gpu_type = models.CharField(max_length=64)
    power_limit_w = models.FloatField(null=True)
    too_low_limit_w = models.FloatField(default=0.0)
    placement_reason = models.TextField()
    share_reason = models.TextField(blank=True)
    asked_to_profile = models.BooleanField(default=False)
    profiling = models.BooleanField(default=False)
    time_limit_s = models.FloatField(null=True)
    worked_s = models.FloatField(default=0)
    full_speed_s = models.FloatField(default=0)
    probe_loss_s = models.FloatField(default=0)
    set_up_s = models.FloatField(default=0)
    card_slowdown = models.FloatField(default=1)
    setting_slowdown = models.FloatField(default=1)
    told_time_limit_s = models.FloatField(null=True)
    unreachable_since = models.DateTimeField(null=True)
    is_backfill = models.BooleanField(default=False)
    go = models.BooleanField(default=True)
    stop_reason = models.CharField(max_length=32, blank=True)
    stop_asked_at = models.DateTimeField(null=True)
    stop_message = models.TextField(blank=True)
    signals = models.JSONField(default=list)
    save_result = models.CharField(max_length=16, blank=True)
    end_reason = models.CharField(max_length=32, blank=True)
    exit_code = models.IntegerField(null=True)
    placed_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True)
    serving_since = models.DateTimeField(null=True)
    active_at = models.DateTimeField(null=True)
    idle_warned_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    work_done = models.FloatField(null=True)
    work_offset = models.FloatField(null=True)
    work_total = models.FloatField(null=True)
    unit = models.CharField(max_length=32, default=catalog.DEFAULT_UNIT)
    current_throughput = models.FloatField(null=True)
    measured_throughput = models.FloatField(null=True)
    measured_s = models.FloatField(default=0)
    steady_throughput = models.FloatField(null=True)
    steady_partner = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+")
    steady_limit_w = models.FloatField(null=True)
    steady_cpus = models.PositiveIntegerField(null=True)
    clock_share = models.FloatField(null=True)
    unlimited_clock_mhz = models.FloatField(null=True)
    speed_source = models.CharField(max_length=16, blank=True)
    series_sums = models.JSONField(default=list)
    recent_usage = models.JSONField(default=list)
    used_gpu = models.BooleanField(null=True)
    peak_gpu_memory_gb = models.FloatField(null=True)

    baseline = models.JSONField(null=True)
    stints = models.JSONField(default=list)
    default_energy_factor = models.FloatField(null=True)
    default_low_factor = models.FloatField(null=True)
    default_high_factor = models.FloatField(null=True)
    unused_gpu_s = models.FloatField(default=0)
    unused_mj = models.BigIntegerField(default=0)
    unused_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["job_id", "number"]
        constraints = [
            models.UniqueConstraint(fields=["job", "number"], name="attempt_numbers_differ"),
            models.UniqueConstraint(
                fields=["job", "replica"], condition=Q(ended_at=None), name="one_live_attempt"
            ),
        ]
        indexes = [
            models.Index(fields=["gpu_type", "job"], name="attempts_by_gpu_type"),
            models.Index(
                fields=["ended_at"], condition=Q(unused_at__isnull=False), name="left_gpus_unused"
            ),
        ]

    @property
    def series(self) -> list[Series]:
        """The latest last. What was measured before there were series stands as the first."""
        if self.series_sums or not self.measured_throughput:
            return list(map(Series._make, self.series_sums))
        return [Series(0, self.unit, self.measured_s, self.measured_throughput)]

    @series.setter
    def series(self, series: list[Series]) -> None:
        self.series_sums = list(map(list, series))
        own = [one for one in series if one.unit == self.unit and one.duration_s]
        # Not a mean over them all, since another program's steps are other steps.
        self.measured_s = own[-1].duration_s if own else 0.0
        self.measured_throughput = own[-1].throughput if own else None

    @property
    def is_counted(self) -> bool:
        """Whether its speed is read from its GPUs' counters."""
        return self.unit == catalog.TRAFFIC_UNIT

    @property
    def progress(self) -> float | None:
        """Its `work_done`, where that can be set against the job's total."""
        return None if self.is_counted else self.work_done

    @property
    def claims(self) -> list["GpuClaim"]:
        parts = rows.attached(self, "parts")
        return [claim for part in parts for claim in rows.attached(part, "claims")]

    @property
    def energy_j(self) -> float | None:
        energy_mj = sum_of_known([claim.energy_mj for claim in self.claims])
        return None if energy_mj is None else energy_mj / 1000

    @property
    def peak_may_be_preallocated(self) -> bool:
        peak_gb = self.peak_gpu_memory_gb
        card_gb = self.claims[0].gpu.memory_total_gb if peak_gb and self.claims else None
        return bool(peak_gb and card_gb and Peak(peak_gb, card_gb).may_be_preallocated)

    @property
    def gpu_names(self) -> str:
        return ", ".join(str(claim.gpu) for claim in self.claims)

    @property
    def endpoint(self) -> Endpoint | None:
        """A replica's, from when it is ready until it is asked to stop or its node is silent."""
        part = self.parts.all()[0]
        runs = self.serving_since and not self.ended_at and not self.stop_reason
        if runs and part.port and part.node.status == "online":
            return Endpoint(self.replica, part.node.reachable_at, part.port)
        return None


class UsageHistory(models.Model):
    """The points of `jobs.usage` that come before an attempt's `recent_usage`."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, related_name="usage_history")
    points = models.JSONField(default=list)


class Part(models.Model):
    """An attempt's processes on one node. It ends when the node confirms that they are gone.

    That can be after its attempt has ended, if the node was lost for a while. `log_size` is all
    that the processes wrote, and `log_end` how far the stored log reaches, or reached until
    `log_expired_at`. `end_reason` is empty if it stopped on request.

    Its share of the node is the latest. `held_memory_gb` and `peak_memory_gb` leave out its cache.

    `trespass_mj` has its booked counter on each GPU that it used without a claim, by UUID.
    """

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="parts")
    node = models.ForeignKey(Node, models.PROTECT, related_name="parts")
    rank = models.PositiveIntegerField(default=0)
    cpus = models.PositiveIntegerField()
    memory_gb = models.FloatField()
    storage_mb_s = models.FloatField(null=True)
    held_memory_gb = models.FloatField(null=True)
    peak_memory_gb = models.FloatField(null=True)
    accepted = models.BooleanField(default=False)
    ready = models.BooleanField(default=False)
    port = models.PositiveIntegerField(null=True)
    ended_at = models.DateTimeField(null=True)
    end_reason = models.CharField(max_length=32, blank=True)
    end_detail = models.TextField(blank=True)
    exit_code = models.IntegerField(null=True)
    speed_samples = models.PositiveIntegerField(default=0)
    programs = models.PositiveIntegerField(default=0)
    log_size = models.BigIntegerField(default=0)
    log_end = models.BigIntegerField(default=0)
    log_expired_at = models.DateTimeField(null=True)
    trespass_mj = models.JSONField(default=dict)

    class Meta:
        ordering = ["attempt_id", "rank"]
        constraints = [
            models.UniqueConstraint(fields=["attempt", "node"], name="one_part_per_node")
        ]
        indexes = [models.Index(fields=["node"], condition=Q(ended_at=None), name="live_parts")]

    @property
    def share(self) -> Share:
        return Share(self.cpus, self.memory_gb, self.storage_mb_s or 0.0)


class GpuClaim(models.Model):
    """A GPU has two seats. A job that may share holds one, any other job both, and an ended none.

    `energy_mj` is what the ledger charged it, or null while unknown; `booked_mj` is the agent's
    counter at that point.
    """

    part = models.ForeignKey(Part, models.CASCADE, related_name="claims")
    gpu = models.ForeignKey(Gpu, models.PROTECT, related_name="claims")
    first_seat = models.BooleanField()
    second_seat = models.BooleanField()
    energy_mj = models.BigIntegerField(null=True)
    booked_mj = models.BigIntegerField(default=0)

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(
                fields=["gpu"], condition=Q(first_seat=True), name="one_job_in_first_seat"
            ),
            models.UniqueConstraint(
                fields=["gpu"], condition=Q(second_seat=True), name="one_job_in_second_seat"
            ),
        ]


class Payer(Protocol):
    """What the ledger needs of a `GpuClaim`."""

    booked_mj: int
    energy_mj: int | None

    @property
    def part(self) -> Part: ...


class LogChunk(models.Model):
    """Bytes `start` to `end` of a part's output."""

    part = models.ForeignKey(Part, models.CASCADE, related_name="log_chunks")
    start = models.BigIntegerField()
    end = models.BigIntegerField()
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["part", "end"], name="log_bytes_once")]


def sum_of_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
