"""Fine-tunes P1 and P2 as the Catalog grows, and promotes them only if they are better.

The site's model learns from the site's rows, and a project's from those and its own. Any job can
print any speed, so another project's rows have no part in its training, nor in its promotion.
"""

import time
from datetime import timedelta
from typing import NamedTuple

from django.db import transaction
from django.db.models import Count, Max, Q, QuerySet
from django.utils import timezone

from gogh_web.catalog import corrections, store
from gogh_web.catalog.models import CatalogEntry, ModelVersion
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.leases import Lease

FEWEST_NEW_ROWS = 20
GROWTH_THAT_RETRAINS = 0.1
# A slowly growing Catalog is trained on after this long all the same.
LONGEST_WAIT = timedelta(days=1)
# Training takes at most one part in this many of the training worker's time.
REST_PER_TRAINING = 10


class Due(NamedTuple):
    """The site has no project and an empty name."""

    project_id: int | None
    name: str


def retrain_if_due(lease: Lease) -> None:
    """Trains one model, so that the worker's other background tasks get their turn."""
    if (due := next_due()) is None:
        return
    # The training worker is idle for most of its life, and need not hold torch before this.
    from gogh_web.catalog.serving import load_version
    from scheduler.estimation.row_filter import usable_rows
    from scheduler.estimation.training.fitting import retrain

    read_at = timezone.now()
    rows = store.read(_rows_for(due.project_id))
    serving = ModelVersion.serving_at(ModelVersion.serving_id())
    began = time.monotonic()
    rival = load_version(serving.get(due.name) or serving.get(""))
    result = retrain(usable_rows(list(rows.values())), rival, seed=len(rows))
    with transaction.atomic():
        lease.renew()
        store.lock()
        if corrections.made_since(read_at):
            return  # it may have learnt from a row that is gone, and is still due
        if result.promoted:
            older = ModelVersion.objects.filter(pk__lt=serving.get(due.name, 0))
            older.filter(project=due.project_id).update(weights=b"")
            dispatch.request(registry.REFINE)
        ModelVersion.objects.create(
            project_id=due.project_id,
            description=result.model.description[:200],
            catalog_rows=len(rows),
            last_entry_id=max(rows),
            held_out_rows=result.held_out_rows,
            error=result.error,
            serving_error=result.serving_error,
            training_s=time.monotonic() - began,
            promoted=result.promoted,
            weights=result.model.to_bytes() if result.promoted else b"",
        )


def next_due() -> Due | None:
    """Of those that are due, the one that was trained longest ago. The site goes first."""
    newest = ModelVersion.objects.values("project").annotate(newest=Max("pk")).values("newest")
    versions = list(ModelVersion.objects.filter(pk__in=newest).defer("weights").order_by("pk"))
    if (
        versions
        and _age(versions[-1]).total_seconds() <= REST_PER_TRAINING * versions[-1].training_s
    ):
        return None
    lasts = {version.project_id: version for version in versions}
    owners = CatalogEntry.objects.values_list("workload__project", "workload__project__name")
    counts = owners.annotate(rows=Count("pk")).filter(rows__gte=FEWEST_NEW_ROWS)
    candidates = [Due(project_id, name or "") for project_id, name, _ in counts]
    turns = {project_id: version.pk for project_id, version in lasts.items()}
    candidates.sort(key=lambda each: (turns.get(each.project_id, 0), each.name))
    return next((each for each in candidates if _is_due(each, lasts.get(each.project_id))), None)


def _is_due(candidate: Due, last: ModelVersion | None) -> bool:
    if last is None or last.withdrawn:
        return True
    new_rows = _rows_for(candidate.project_id).filter(pk__gt=last.last_entry_id).count()
    has_grown = new_rows >= GROWTH_THAT_RETRAINS * last.catalog_rows
    return new_rows >= FEWEST_NEW_ROWS and (has_grown or _age(last) > LONGEST_WAIT)


def _rows_for(project_id: int | None) -> QuerySet[CatalogEntry]:
    return CatalogEntry.objects.filter(Q(workload__project=None) | Q(workload__project=project_id))


def _age(version: ModelVersion) -> timedelta:
    return timezone.now() - version.created_at
