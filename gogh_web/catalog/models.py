"""The Catalog's rows, the models trained on them, and what those models said."""

from django.db import models
from django.db.models.functions import Coalesce
from django.utils import timezone

from gogh_web.accounts.models import Project
from gogh_web.jobs.models import Attempt, Job, Workload
from scheduler.catalog import DEFAULT_UNIT


class CatalogEntry(models.Model):
    """A stored `Observation`. Rows are added and deleted, never changed.

    `series` is the counter of its `attempt` that was timed, by which it can be withdrawn.
    """

    workload = models.ForeignKey(Workload, models.PROTECT, related_name="entries")
    gpu_type = models.CharField(max_length=64)
    gpus = models.PositiveIntegerField(default=1)
    spread = models.BooleanField(default=False)
    partner = models.ForeignKey(Workload, models.PROTECT, null=True, related_name="+")
    power_limit_w = models.FloatField(null=True)
    cpus = models.FloatField(null=True)
    memory_gb = models.FloatField(null=True)
    storage_mb_s = models.FloatField(null=True)
    throughput = models.FloatField()
    unit = models.CharField(max_length=32, default=DEFAULT_UNIT)
    power_w = models.FloatField(null=True)
    gpu_memory_gb = models.FloatField(null=True)
    held_memory_gb = models.FloatField(null=True)
    dataset_gb = models.FloatField(null=True)
    read_mb_s = models.FloatField(null=True)
    disk_mb_s = models.FloatField(null=True)
    traffic_gb_s = models.FloatField(null=True)
    sm_clock_mhz = models.FloatField(null=True)
    source = models.CharField(max_length=16)
    attempt = models.ForeignKey(Attempt, models.SET_NULL, null=True, related_name="entries")
    series = models.IntegerField(null=True)
    duration_s = models.FloatField(null=True)
    created_at = models.DateTimeField(default=timezone.now)


class ModelVersion(models.Model):
    """One training of P1 and P2: on the site's rows, or on those and one `project`'s.

    Of each one's promoted versions, the newest serves and two keep weights. The site's serves the
    projects that have none. The errors are mean relative errors on the same held-out rows. One is
    `withdrawn` if it may have learnt from a row that an admin has since removed.
    """

    created_at = models.DateTimeField(default=timezone.now)
    project = models.ForeignKey(Project, models.PROTECT, null=True, related_name="+")
    description = models.CharField(max_length=200)
    catalog_rows = models.PositiveIntegerField()
    last_entry_id = models.BigIntegerField()
    held_out_rows = models.PositiveIntegerField()
    error = models.FloatField(null=True)
    serving_error = models.FloatField(null=True)
    training_s = models.FloatField()
    promoted = models.BooleanField()
    withdrawn = models.BooleanField(default=False)
    weights = models.BinaryField(default=b"")

    @classmethod
    def serving_id(cls) -> int | None:
        """The latest promotion, which stands for all the versions that have served since then."""
        return cls.objects.filter(promoted=True).aggregate(newest=models.Max("pk"))["newest"]

    @classmethod
    def serving_at(cls, promotion_id: int | None) -> dict[str, int]:
        """The versions that a promotion stands for, by project. The site's has no name."""
        promoted = cls.objects.filter(promoted=True, withdrawn=False, pk__lte=promotion_id or 0)
        newest = promoted.values_list("project__name").annotate(newest=models.Max("pk"))
        return {name or "": pk for name, pk in newest}


class Forecast(models.Model):
    """What was expected of an attempt, alone or beside `partner`, stored before it ran so.

    It was made `before_start` if no attempt of its job had started. Any other was made mid-run, and
    could use the job's own measurements.

    There is one for each power limit that it was given. Where its profile says that its host can
    hold it back there is one for each core count too, and only those have `cpus`.

    `initial_throughput` is P1's figure, which ignores the workload's own rows. `throughput` is the
    one that the placement used, and `source` says where that came from. The `measured_` fields
    are means over the steady time in this setting, and stay null if it counted in another unit.
    They are of one `series` of the attempt, the latest.

    `job`, `workload` and `gpu_type` are copied from the attempt with the first measurement, so
    that the errors of months can be searched without joining every attempt and job.
    """

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="forecasts")
    partner = models.ForeignKey(Attempt, models.CASCADE, null=True, related_name="+")
    power_limit_w = models.FloatField(null=True)
    cpus = models.PositiveIntegerField(null=True)
    model_version = models.ForeignKey(ModelVersion, models.PROTECT, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    before_start = models.BooleanField(default=True)
    source = models.CharField(max_length=16)
    unit = models.CharField(max_length=32)
    initial_throughput = models.FloatField(null=True)
    throughput = models.FloatField()
    low = models.FloatField()
    high = models.FloatField()
    power_w = models.FloatField()
    measured_at = models.DateTimeField(null=True, db_index=True)
    measured_s = models.FloatField(default=0)
    measured_throughput = models.FloatField(null=True)
    measured_power_w = models.FloatField(null=True)
    series = models.IntegerField(null=True)
    job = models.ForeignKey(Job, models.CASCADE, null=True, related_name="+", db_index=False)
    workload = models.ForeignKey(Workload, models.CASCADE, null=True, related_name="+")
    gpu_type = models.CharField(max_length=64, blank=True)

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(
                "attempt",
                Coalesce("partner", 0, output_field=models.BigIntegerField()),
                Coalesce("power_limit_w", 0.0),
                Coalesce("cpus", 0, output_field=models.IntegerField()),
                name="one_forecast_per_setting",
            )
        ]


class EstimateRequest(models.Model):
    """A web process's question about a job that is not stored, kept until it has the answer."""

    job = models.TextField()
    answer = models.JSONField(null=True)
    asked_at = models.DateTimeField(default=timezone.now)


class EstimateSheet(models.Model):
    """The estimates for one heat map, which a worker fills in a little at a time.

    `answers` are in the order of `cells`. While it is `wanted`, those from `done` on are missing or
    old. `basis` names the model and the Catalog as they were at `asked_at`.
    """

    digest = models.CharField(max_length=64, primary_key=True)
    cells = models.JSONField()
    answers = models.JSONField(default=list)
    done = models.PositiveIntegerField(default=0)
    wanted = models.BooleanField(default=True)
    basis = models.CharField(max_length=100)
    asked_at = models.DateTimeField(default=timezone.now)
