"""What a round writes beside its actions: why jobs wait and until when, and attempts' figures."""

import random
from collections import Counter
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import TypeVar

from django.db import transaction

from gogh_web.allocation import baseline, expected_starts, slowdowns
from gogh_web.allocation.locations import AttemptKey, Location
from gogh_web.allocation.snapshots import Reading
from gogh_web.catalog.serving import Serving
from gogh_web.jobs import transitions
from gogh_web.jobs.transitions.steps import batches
from gogh_web.jobs.wording import AWAITS_A_ROUND, serving_sentence
from gogh_web.tasks.leases import Lease
from scheduler.allocation.model.plan import Plan

# One freed GPU can change the reason of a whole queue, and the next round change it back.
MOST_REASONS_REVISED = 500

Note = TypeVar("Note")


class Notes:
    """Those that differ from what is stored."""

    def __init__(
        self,
        plan: Plan,
        reading: Reading,
        locations: Mapping[AttemptKey, Location],
        serving: Serving,
        now: datetime,
    ) -> None:
        self._reasons = _new_reasons(plan, reading)
        self._starts = expected_starts.changed(plan, reading.jobs.values(), now)
        self._baselines = baseline.changed(locations, reading, serving)
        self._slowdowns = slowdowns.changed(plan, reading.held)

    def store_of_attempts(self, job_ids: Collection[int]) -> None:
        """These jobs must be locked."""
        own = [key for key in self._baselines if key.job_id in job_ids]
        baseline.store({key: self._baselines.pop(key) for key in own})
        slowdowns.store(_take(self._slowdowns, job_ids))

    def store_the_rest(self, lease: Lease) -> None:
        """A batch at a time, so that no report or user waits long for a job's lock."""
        job_ids = {*self._reasons, *self._starts, *self._slowdowns}
        job_ids.update(key.job_id for key in self._baselines)
        for batch in map(set, batches(sorted(job_ids))):
            with transaction.atomic():
                transitions.lock_jobs(batch)
                transitions.explain(_take(self._reasons, batch))
                expected_starts.store(_take(self._starts, batch))
                self.store_of_attempts(batch)
                lease.renew()


def _take(notes: dict[int, Note], job_ids: Collection[int]) -> dict[int, Note]:
    return {job_id: notes.pop(job_id) for job_id in job_ids if job_id in notes}


def _new_reasons(plan: Plan, reading: Reading) -> dict[int, str]:
    """Why each job waits and how each service stands, where that is not what it already says."""
    snapshot, jobs = reading.snapshot, reading.jobs
    replicas = Counter(job.id for job in snapshot.running if job.service and not job.stopping)
    replicas.update(start.job_id for start in plan.starts if jobs[start.job_id].service)
    replicas.subtract(stop.job_id for stop in plan.stops)
    reasons = {job_id: serving_sentence(count) for job_id, count in replicas.items() if count > 0}
    reasons.update(plan.waits)
    nodes = reading.machines.nodes.values()
    if not any(node.container_runtime and node.is_in_service for node in nodes):
        with_image = [job.id for job in jobs.values() if job.image and job.id in reasons]
        reasons.update(dict.fromkeys(with_image, "No node has Apptainer, which its image needs."))
    reasons.update(reading.kept_back)
    outdated = [job_id for job_id, reason in reasons.items() if reason != jobs[job_id].reason]
    explained = [job_id for job_id in outdated if jobs[job_id].reason != AWAITS_A_ROUND]
    new = [job_id for job_id in outdated if jobs[job_id].reason == AWAITS_A_ROUND]
    revised = random.sample(explained, min(len(explained), MOST_REASONS_REVISED))
    return {job_id: reasons[job_id] for job_id in (*new, *revised)}
