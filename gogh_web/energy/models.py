"""The ledger, in whole millijoules so that its sums are exact.

Raw intervals are rolled up into tallies, each over a span with one rate. Cost is never stored or
rounded: it is a tally's energy times its span's rate, so every breakdown has the same cost.
"""

from django.db import models
from django.db.models import F, Q

from gogh_web.accounts.models import Project, User
from gogh_web.cluster.models import Gpu, Node
from gogh_web.jobs.models import Attempt, Job


class EnergyInterval(models.Model):
    """What one GPU used between two times. For `unmetered_s` of that, nobody knows."""

    gpu = models.ForeignKey(Gpu, models.PROTECT, related_name="intervals")
    gpu_type = models.CharField(max_length=64)
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(db_index=True)
    method = models.CharField(max_length=16)
    device_mj = models.PositiveBigIntegerField()
    jobs_mj = models.PositiveBigIntegerField()
    idle_mj = models.PositiveBigIntegerField()
    foreign_mj = models.PositiveBigIntegerField()
    unmetered_s = models.FloatField(default=0)
    rolled = models.BooleanField(default=False, db_default=False)

    class Meta:
        indexes = [
            models.Index(fields=["ended_at"], condition=Q(rolled=False), name="intervals_to_roll")
        ]
        constraints = [
            models.CheckConstraint(
                condition=Q(device_mj=F("jobs_mj") + F("idle_mj") + F("foreign_mj")),
                name="ledger_balances",
            )
        ]


class EnergyCharge(models.Model):
    """An attempt's part of an interval's `jobs_mj`. Between partners, the split is modelled."""

    interval = models.ForeignKey(EnergyInterval, models.CASCADE, related_name="charges")
    attempt = models.ForeignKey(Attempt, models.PROTECT, related_name="charges")
    energy_mj = models.PositiveBigIntegerField()
    split_modelled = models.BooleanField(default=False)


class AccountCharge(models.Model):
    """A Unix account's part of `foreign_mj` on a node that observes. Together they are all of it.

    An empty `account` is unknown. `modelled_mj` of its energy comes from splitting a shared GPU's.
    """

    interval = models.ForeignKey(EnergyInterval, models.CASCADE, related_name="account_charges")
    account = models.CharField(max_length=200, blank=True)
    energy_mj = models.PositiveBigIntegerField()
    modelled_mj = models.PositiveBigIntegerField(default=0)


class HostMeter(models.Model):
    """A node's counter of processor and memory energy, as it was last booked."""

    node = models.OneToOneField(Node, models.CASCADE, primary_key=True, related_name="+")
    booked_at = models.DateTimeField()
    state_id = models.CharField(max_length=64)
    counter_mj = models.BigIntegerField()


class HostInterval(models.Model):
    node = models.ForeignKey(Node, models.PROTECT, related_name="+", db_index=False)
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(db_index=True)
    energy_mj = models.PositiveBigIntegerField()
    rolled = models.BooleanField(default=False)

    class Meta:
        indexes = [
            models.Index(fields=["ended_at"], condition=Q(rolled=False), name="hosts_to_roll")
        ]


class SleepSpan(models.Model):
    """A time for which a node slept or woke, or was idle for long enough to have slept.

    It goes on while `end_s` is null. Both figures are modelled, and are for the whole node.
    """

    node = models.ForeignKey(Node, models.PROTECT, related_name="+", db_index=False)
    kind = models.CharField(max_length=16)
    start_s = models.FloatField()
    end_s = models.FloatField(null=True, db_index=True)
    draw_w = models.FloatField()
    saved_w = models.FloatField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["node"], condition=Q(end_s=None), name="one_open_span")
        ]


class Tariff(models.Model):
    """It holds from `starts_at` until the next one, with bands in `time_zone`."""

    starts_at = models.DateTimeField(unique=True)
    currency = models.CharField(max_length=3)
    price_per_kwh = models.DecimalField(max_digits=12, decimal_places=6)
    bands = models.JSONField(default=list)
    carbon_g_per_kwh = models.DecimalField(max_digits=7, decimal_places=3, null=True)
    pue = models.DecimalField(max_digits=4, decimal_places=3)
    time_zone = models.CharField(max_length=64)
    created_at = models.DateTimeField()
    created_by = models.CharField(max_length=150, blank=True)


class Rate(models.Model):
    """One of a tariff's prices."""

    tariff = models.ForeignKey(Tariff, models.CASCADE, related_name="rates")
    price_per_kwh = models.DecimalField(max_digits=12, decimal_places=6)


class TariffCorrection(models.Model):
    """The energy from `since` to `until` was priced anew. The terms are in words."""

    since = models.DateTimeField()
    until = models.DateTimeField()
    old_terms = models.TextField()
    new_terms = models.TextField()
    reason = models.CharField(max_length=200, blank=True)
    corrected_at = models.DateTimeField()
    corrected_by = models.CharField(max_length=150, blank=True)


class Horizon(models.Model):
    """The one row that says how far the ledger is rolled up and expired. Writers lock it.

    Raw intervals are whole after `raw_since`, and quarter-hours after `detail_since`. No interval
    that was rolled up ends after `rolled_until`. Null is the beginning of time.
    """

    raw_since = models.DateTimeField(null=True)
    detail_since = models.DateTimeField(null=True)
    rolled_until = models.DateTimeField(null=True)

    @classmethod
    def read(cls) -> "Horizon":
        return cls.objects.first() or cls()

    @classmethod
    def lock(cls) -> "Horizon":
        return cls.objects.select_for_update().get_or_create(pk=1)[0]


class Span(models.Model):
    """A quarter-hour, or those of a local day that have one rate. Without a rate it is unpriced.

    An interval belongs to it if `start < ended_at <= end`.
    """

    is_day = models.BooleanField()
    start = models.DateTimeField()
    end = models.DateTimeField()
    rate = models.ForeignKey(Rate, models.PROTECT, null=True, related_name="+")

    class Meta:
        indexes = [models.Index(fields=["is_day", "start"], name="spans_in_order")]


class Tally(models.Model):
    """Sums over a span. Its `KEY` and the span name a row, and every other column adds up."""

    KEY: tuple[str, ...] = ()

    span = models.ForeignKey(Span, models.CASCADE, related_name="+", db_index=False)

    class Meta:
        abstract = True


class BoardTally(Tally):
    gpu_type = models.CharField(max_length=64)
    jobs_mj = models.BigIntegerField()
    idle_mj = models.BigIntegerField()
    foreign_mj = models.BigIntegerField()
    metered_ms = models.BigIntegerField()
    unmetered_ms = models.BigIntegerField()

    class Meta:
        abstract = True


class NodeTally(BoardTally):
    KEY = ("node_id", "gpu_type")

    node = models.ForeignKey(Node, models.PROTECT, related_name="+", db_index=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["span", "node", "gpu_type"], name="node_tally_once")
        ]


class TypeTally(BoardTally):
    """The whole cluster's. Its own columns are the sums of those of `ChargeTally`."""

    KEY = ("gpu_type",)

    modelled_mj = models.BigIntegerField()
    compared_mj = models.BigIntegerField()
    default_mj = models.BigIntegerField()
    default_low_mj = models.BigIntegerField(default=0)
    default_high_mj = models.BigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["span", "gpu_type"], name="type_tally_once")]


class ChargeTally(Tally):
    """For `compared_mj` of its energy, default placement would have used about `default_mj`.

    That and its range are estimates, which `savings` revises.
    """

    user = models.ForeignKey(User, models.PROTECT, related_name="+", db_index=False)
    project = models.ForeignKey(Project, models.PROTECT, related_name="+", db_index=False)
    jobs_mj = models.BigIntegerField()
    modelled_mj = models.BigIntegerField()
    compared_mj = models.BigIntegerField()
    default_mj = models.BigIntegerField()
    default_low_mj = models.BigIntegerField(default=0)
    default_high_mj = models.BigIntegerField(default=0)

    class Meta:
        abstract = True


class OwnerTally(ChargeTally):
    KEY = ("user_id", "project_id")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["span", "user", "project"], name="owner_tally_once")
        ]


class JobTally(ChargeTally):
    KEY = ("job_id", "gpu_type", "user_id", "project_id")

    job = models.ForeignKey(Job, models.PROTECT, related_name="+")
    gpu_type = models.CharField(max_length=64, default="")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["span", "job", "gpu_type", "user", "project"], name="job_tally_once"
            )
        ]


class AccountTally(Tally):
    KEY = ("account",)

    account = models.CharField(max_length=200, blank=True)
    foreign_mj = models.BigIntegerField()
    modelled_mj = models.BigIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["span", "account"], name="account_tally_once")
        ]


class HostTally(Tally):
    KEY = ("node_id",)

    node = models.ForeignKey(Node, models.PROTECT, related_name="+", db_index=False)
    host_mj = models.BigIntegerField()
    host_ms = models.BigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["span", "node"], name="host_tally_once")]


TALLIES: tuple[type[Tally], ...] = (
    NodeTally,
    TypeTally,
    OwnerTally,
    JobTally,
    AccountTally,
    HostTally,
)


class PowerSample(models.Model):
    """For plots: a GPU type's energy in the `length_s` from `start_s`, in Unix time.

    Unlike a tally it takes its share of an interval that overlaps it. Its GPUs were metered from
    `first_ms` to `last_ms`, for `metered_ms` between them.
    """

    length_s = models.IntegerField()
    start_s = models.BigIntegerField()
    gpu_type = models.CharField(max_length=64)
    first_ms = models.BigIntegerField()
    last_ms = models.BigIntegerField()
    jobs_mj = models.BigIntegerField()
    idle_mj = models.BigIntegerField()
    foreign_mj = models.BigIntegerField()
    metered_ms = models.BigIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["length_s", "start_s", "gpu_type"], name="power_sample_once"
            )
        ]
