"""The orders of the list of jobs."""

from collections.abc import Callable
from dataclasses import dataclass

from django.db.models import Case, F, QuerySet, When
from django.db.models.expressions import Combinable
from django.db.models.functions import Lower

from gogh_web.jobs import totals
from gogh_web.jobs.models import Job
from gogh_web.operations import selection


@dataclass(frozen=True)
class Column:
    """Where an array's tasks differ in it, they are listed one by one and do not fold.

    `settled` is the field in which ended jobs keep a `key` that is costly, and may be unknown.
    """

    title: str
    key: Callable[[], Combinable]
    starts_descending: bool = False
    folds: bool = True
    settled: str = ""


def _state_order() -> Combinable:
    places = enumerate(selection.STATUSES.values())
    return Case(*(When(state, then=place) for place, state in places))


COLUMNS = {
    "id": Column("Job", lambda: F("pk"), starts_descending=True),
    "name": Column("Name", lambda: Lower("name")),
    "state": Column("State", _state_order, folds=False),
    "user": Column("User", lambda: F("user__username")),
    "project": Column("Project", lambda: F("project__name")),
    "energy": Column("Energy", totals.energy_mj, True, False, "settled_energy_mj"),
    "ran": Column("Ran for", totals.ran, True, False, "settled_ran"),
    "submitted": Column("Submitted", lambda: F("submitted_at"), starts_descending=True),
}


@dataclass(frozen=True)
class Order:
    name: str
    descending: bool

    @classmethod
    def read(cls, text: str, *, of_tasks: bool) -> "Order":
        """A column's name, after a minus if descending. By default, the newest or first task."""
        name = text.removeprefix("-")
        return cls(name, text != name) if name in COLUMNS else cls("id", not of_tasks)

    def __str__(self) -> str:
        return f"-{self.name}" if self.descending else self.name

    @property
    def column(self) -> Column:
        return COLUMNS[self.name]

    def after_choosing(self, name: str) -> "Order":
        turned = not self.descending if name == self.name else COLUMNS[name].starts_descending
        return Order(name, turned)

    def ids(
        self, jobs: QuerySet[Job], wanted: slice = slice(None), *, from_end: bool = False
    ) -> list[int]:
        """Sorting whole rows would cost far more. Unknown figures come last either way."""
        column, key = self.column, F("sort_key")
        keyed = _keyed(jobs.filter(settled=False) if column.settled else jobs, column.key())
        unknown: dict[str, bool] = {}
        if column.settled:
            keyed = keyed.union(_keyed(jobs.filter(settled=True), F(column.settled)), all=True)
            unknown = {"nulls_first" if from_end else "nulls_last": True}
        if self.descending != from_end:
            keyed = keyed.order_by(key.desc(**unknown), "-id")
        else:
            keyed = keyed.order_by(key.asc(**unknown), "id")
        return [job_id for job_id, _ in keyed[wanted]]


def _keyed(jobs: QuerySet[Job], key: Combinable) -> QuerySet[Job, tuple[int, object]]:
    return jobs.annotate(sort_key=key).values_list("id", "sort_key")
