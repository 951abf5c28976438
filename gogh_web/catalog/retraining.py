"""Fine-tunes P1 and P2 as the Catalog grows, and promotes them only if they are better."""

import time
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from gogh_web.catalog import store
from gogh_web.catalog.models import CatalogEntry, ModelVersion
from gogh_web.duties import dispatch, roster
from gogh_web.duties.leases import Lease

FEWEST_NEW_ROWS = 20
GROWTH_THAT_RETRAINS = 0.1
# A slowly growing Catalog is trained on after this long all the same.
LONGEST_WAIT = timedelta(days=1)
# Training takes at most one part in this many of the training worker's time.
REST_PER_TRAINING = 10


def retrain_if_due(lease: Lease) -> None:
    if not is_due():
        return
    # The training worker is idle for most of its life, and need not hold torch before this.
    from gogh_web.catalog.serving import load_model
    from scheduler.estimation.screening import unstarved
    from scheduler.estimation.training import retrain

    rows = store.load()
    began = time.monotonic()
    result = retrain(
        unstarved(list(rows.values())), load_model(ModelVersion.serving_id()), seed=max(rows)
    )
    with transaction.atomic():
        lease.renew()
        if result.promoted:
            ModelVersion.objects.filter(pk__lt=ModelVersion.serving_id() or 0).update(weights=b"")
            dispatch.request(roster.REFINE)
        ModelVersion.objects.create(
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


def is_due() -> bool:
    last = ModelVersion.objects.defer("weights").order_by("pk").last()
    new_rows = CatalogEntry.objects.filter(pk__gt=last.last_entry_id if last else 0).count()
    if new_rows < FEWEST_NEW_ROWS:
        return False
    if last is None:
        return True
    age = timezone.now() - last.created_at
    rested = age > timedelta(seconds=REST_PER_TRAINING * last.training_s)
    return rested and (new_rows >= GROWTH_THAT_RETRAINS * last.catalog_rows or age > LONGEST_WAIT)
