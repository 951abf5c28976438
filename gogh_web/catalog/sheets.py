"""The web processes' side of a heat map's estimates: take what is there, and ask for the rest."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from django.db.models import Max
from django.utils import timezone

from gogh_web.catalog.models import CatalogEntry, EstimateSheet, ModelVersion
from gogh_web.tasks import dispatch, registry
from scheduler.estimates import Estimate

# A busy site's Catalog changes all the time, and an open page must not keep the worker at it.
RESTS_FOR = timedelta(seconds=30)


class Place(NamedTuple):
    """A cell of a heat map: a setting on one node, at the default power limit."""

    workload_id: int
    gpu_type: str
    gpus: int = 1
    partner_id: int | None = None


@dataclass(frozen=True)
class Sheet:
    """`awaited_s` is how long ago the missing estimates were asked for, if any are missing."""

    estimates: dict[Place, Estimate]
    awaited_s: float | None


def estimates_for(places: Sequence[Place]) -> Sheet:
    """Never waits. Old estimates stand until the worker has replaced them."""
    if not places:
        return Sheet({}, None)
    now, basis = timezone.now(), _basis()
    digest = hashlib.sha256(repr(list(places)).encode()).hexdigest()
    sheet = EstimateSheet.objects.defer("cells").filter(digest=digest).first()
    if sheet is None:
        sheet = EstimateSheet(digest=digest, cells=list(places), basis=basis, asked_at=now)
        EstimateSheet.objects.bulk_create([sheet], ignore_conflicts=True)
        dispatch.request(registry.FILL_MAPS)
    elif not sheet.wanted and sheet.basis != basis and now - sheet.asked_at >= RESTS_FOR:
        finished = EstimateSheet.objects.filter(digest=digest, wanted=False)
        finished.update(wanted=True, done=0, basis=basis, asked_at=now)
        dispatch.request(registry.FILL_MAPS)
    estimates = dict(zip(places, map(Estimate.from_dict, sheet.answers), strict=False))
    is_whole = len(sheet.answers) == len(places)
    return Sheet(estimates, None if is_whole else (now - sheet.asked_at).total_seconds())


def _basis() -> str:
    last_id = CatalogEntry.objects.aggregate(last=Max("pk"))["last"]
    return f"model {ModelVersion.serving_id()}, row {last_id}"
