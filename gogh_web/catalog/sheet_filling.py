"""The worker's side of the heat maps' estimates.

It shares its worker with the rounds, since that one has the warm estimator. So it works in short
turns, and asks for another turn behind whatever else is waiting.
"""

import time
from collections.abc import Mapping
from dataclasses import asdict
from datetime import timedelta

from django.utils import timezone

from gogh_web.catalog import serving, store
from gogh_web.catalog.models import EstimateSheet
from gogh_web.catalog.sheets import Place
from gogh_web.tasks import registry
from gogh_web.tasks.leases import Lease
from gogh_web.tasks.models import TaskState
from scheduler import catalog
from scheduler.catalog import Setting

TURN_S = 0.1
CELLS_AT_ONCE = 16
KEPT_FOR = timedelta(hours=1)


def fill_wanted(lease: Lease) -> None:
    EstimateSheet.objects.filter(asked_at__lt=timezone.now() - KEPT_FOR).delete()
    wanted = EstimateSheet.objects.filter(wanted=True)
    if sheet := wanted.order_by("asked_at").first():
        _take_a_turn(sheet)
        if wanted.exists():
            # The flag alone: `perform` sends the one message, and a second would pile up.
            TaskState.objects.filter(name=lease.name).update(wanted=True)


def _take_a_turn(sheet: EstimateSheet) -> None:
    places = [Place(*cell) for cell in sheet.cells]
    named = {place.workload_id for place in places} | {place.partner_id for place in places}
    workloads = store.core_workloads(named)
    warm = serving.current()
    is_round_waiting = TaskState.objects.filter(name=registry.ALLOCATE.name, wanted=True).exists()
    deadline = time.monotonic() + (0 if is_round_waiting else TURN_S)
    while sheet.wanted:
        batch = places[sheet.done : sheet.done + CELLS_AT_ONCE]
        estimates = warm.estimate([_setting(place, workloads) for place in batch])
        sheet.answers[sheet.done : sheet.done + len(batch)] = map(asdict, estimates)
        sheet.done += len(batch)
        sheet.wanted = sheet.done < len(places)
        if time.monotonic() >= deadline:
            break
    # It is gone if rows were removed meanwhile.
    same = EstimateSheet.objects.filter(pk=sheet.pk, asked_at=sheet.asked_at)
    same.update(answers=sheet.answers, done=sheet.done, wanted=sheet.wanted)


def _setting(place: Place, workloads: Mapping[int, catalog.Workload]) -> Setting:
    partner = workloads[place.partner_id] if place.partner_id else None
    return Setting(workloads[place.workload_id], place.gpu_type, place.gpus, partner=partner)
