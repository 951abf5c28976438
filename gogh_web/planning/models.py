"""Saved plans, and the files that they were asked with."""

from dataclasses import asdict
from enum import StrEnum

from django.db import models
from django.utils import timezone

from gogh_web.planning.inputs import Inputs, Options, TextFile


class PlanState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Role(StrEnum):
    PRICES = "prices"
    TRUTH = "truth"
    TRACE = "trace"


LIVE_STATES = (PlanState.QUEUED, PlanState.RUNNING)


class Plan(models.Model):
    """`result` is the planner's document, and `error` says why there is none.

    `runs` counts the workers that have begun it. The site's history is taken up to `created_at`.
    """

    name = models.CharField(max_length=200, blank=True)
    created_by = models.CharField(max_length=200, blank=True)
    options = models.JSONField()
    state = models.CharField(max_length=16, default=PlanState.QUEUED.value, db_index=True)
    runs = models.PositiveIntegerField(default=0)
    progress = models.FloatField(default=0)
    step = models.TextField(blank=True)
    error = models.TextField(blank=True)
    result = models.JSONField(null=True)
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"plan {self.pk}"

    @property
    def is_live(self) -> bool:
        return self.state in LIVE_STATES

    @classmethod
    def of(cls, inputs: Inputs, **fields: object) -> "Plan":
        """A new plan with its files. Call it in a transaction."""
        plan = cls.objects.create(options=asdict(inputs.options), **fields)
        files = [(Role.PRICES, inputs.prices), *((Role.TRUTH, file) for file in inputs.truth)]
        if inputs.trace:
            files.append((Role.TRACE, inputs.trace))
        for role, file in files:
            plan.files.create(role=role, name=file.name, text=file.text)
        return plan

    def inputs(self) -> Inputs:
        files: dict[str, list[TextFile]] = {role: [] for role in Role}
        for file in self.files.all():
            files[file.role].append(TextFile(file.name, file.text))
        return Inputs(
            Options(**self.options),
            files[Role.PRICES][0],
            files[Role.TRUTH],
            next(iter(files[Role.TRACE]), None),
        )


class InputFile(models.Model):
    """One with no plan came with a form that was refused, and waits for the next try."""

    plan = models.ForeignKey(Plan, models.CASCADE, null=True, related_name="files")
    role = models.CharField(max_length=8)
    name = models.CharField(max_length=200)
    text = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]
