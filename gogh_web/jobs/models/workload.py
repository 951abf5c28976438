"""What jobs compute, and what is known of the programs that they run."""

from django.db import models
from django.db.models import Q

from gogh_web.accounts.models import Project
from scheduler import catalog
from scheduler.identity import labels


class Workload(models.Model):
    """One without a project belongs to the whole site.

    `arguments` are those that its variant was named by, if a command gave it. `moves_lose_work`
    keeps its jobs from being moved to save energy, until one of them has shown that it can be.
    """

    project = models.ForeignKey(Project, models.PROTECT, null=True, related_name="+")
    model = models.CharField(max_length=200)
    variant = models.CharField(max_length=200, blank=True, default="")
    batch_size = models.PositiveIntegerField(default=0)
    arguments = models.JSONField(null=True)
    moves_lose_work = models.BooleanField(default=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "model", "batch_size", "variant"],
                name="variant_once_per_project",
            ),
            models.UniqueConstraint(
                fields=["model", "batch_size", "variant"],
                condition=Q(project=None),
                name="variant_once",
            ),
        ]

    def __str__(self) -> str:
        return str(self._in_scope(""))

    @property
    def name(self) -> str:
        return self._in_scope("").name

    def as_core(self) -> catalog.Workload:
        return self._in_scope(self.project.name if self.project else "")

    def with_the_sites(self) -> "models.QuerySet[Workload]":
        """Itself, and the site's workload of the same name."""
        return Workload.objects.filter(
            Q(pk=self.pk) | Q(project=None),
            model=self.model,
            variant=self.variant,
            batch_size=self.batch_size,
        )

    def _in_scope(self, scope: str) -> catalog.Workload:
        return catalog.Workload(self.model, self.batch_size, scope, self.variant)


class Family(models.Model):
    """A stored `labels.Family`: one program of one project."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    model = models.CharField(max_length=200)
    path = models.TextField(blank=True)
    lessons = models.JSONField(default=dict)
    imported = models.BooleanField(default=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "model"], name="family_once_per_project")
        ]

    def as_core(self) -> labels.Family:
        return labels.Family(self.model, self.project.name, self.path, self.lessons, self.imported)


class ProgramRun(models.Model):
    """A program that an attempt's node saw it run. `index` is the node's number for it.

    `taught` are the arguments of which its measurements gave its family a lesson.
    """

    attempt = models.ForeignKey("jobs.Attempt", models.CASCADE, related_name="program_runs")
    index = models.PositiveIntegerField()
    family = models.ForeignKey(Family, models.CASCADE, related_name="+", db_index=False)
    batch_size = models.PositiveIntegerField()
    arguments = models.JSONField()
    taught = models.JSONField(default=list)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["attempt", "index"], name="program_run_once")
        ]
