"""Notes, as each attempt starts, which GPUs default placement could have given it instead.

Its saving is worked out from that, so GPUs that are bought or sold later do not change it.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db import connection

from gogh_web.allocation.locations import AttemptKey, Location
from gogh_web.allocation.snapshots import Reading
from gogh_web.catalog.serving import Serving
from gogh_web.jobs.models import Attempt
from scheduler.saving import Alternative, DefaultPlacement, default_placements


class Baseline(NamedTuple):
    """`gpus` and `idle_power_w` are of the GPUs that the attempt really had."""

    default: DefaultPlacement
    gpus: int
    idle_power_w: float

    @classmethod
    def from_json(cls, stored: list[Any]) -> "Baseline":
        (alternatives, busy_share), gpus, idle_power_w = stored
        default = DefaultPlacement(list(map(Alternative._make, alternatives)), busy_share)
        return cls(default, gpus, idle_power_w)


def changed(
    locations: Mapping[AttemptKey, Location], reading: Reading, serving: Serving
) -> dict[AttemptKey, Baseline]:
    """For the attempts that have none yet."""
    attempts = (holding.attempt for holding in reading.held)
    noted = {(one.job_id, one.replica) for one in attempts if one.baseline}
    if not (new := [key for key in locations if key not in noted]):
        return {}
    snapshot, job_ids = reading.snapshot, {key.job_id for key in new}
    jobs = {job.id: job for job in (*snapshot.waiting, *snapshot.running) if job.id in job_ids}
    placed = [(jobs[key.job_id], locations[key].alone.gpus) for key in new]
    defaults = default_placements(placed, snapshot, serving.estimate_cache.begin_round(snapshot))
    return {
        key: Baseline(default, locations[key].alone.gpus, locations[key].gpu.idle_power_w)
        for key, default in zip(new, defaults, strict=True)
    }


def store(baselines: Mapping[AttemptKey, Baseline]) -> None:
    """The jobs must be locked. `bulk_update` would take longer than the rest of a large round."""
    if baselines:
        with connection.cursor() as cursor:
            cursor.executemany(
                f"UPDATE {Attempt._meta.db_table} SET baseline = %s"
                " WHERE job_id = %s AND replica = %s AND ended_at IS NULL",
                [(json.dumps(baseline), *attempt) for attempt, baseline in baselines.items()],
            )
