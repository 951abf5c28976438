"""Peak GPU memories for a truth that records none, so that new workloads can come to share.

They are made up to explain which pairs did not run, and depend on no speed.
"""

import math
from collections import Counter

from scheduler.allocation.model.snapshot import SHARING_MEMORY_MARGIN
from scheduler.catalog import Workload
from scheduler.simulation.fleet import Fleet, memory_gb_of

_USUAL_SHARE_OF_CARD = 0.25
_JUST_OVER = 1.001 / SHARING_MEMORY_MARGIN


def peak_memories_gb(fleet: Fleet) -> dict[Workload, float]:
    """A peak for each workload that has a partner to run beside on this cluster.

    Each starts from a quarter of its smallest card. In a pair that does not run, the one with more
    such pairs grows until the two are no longer known to fit.
    """
    smallest_card_gb: dict[Workload, float] = {}
    recorded_gb: dict[Workload, float] = {}
    sharing: dict[Workload, None] = {}
    failed_pairs: list[tuple[float, Workload, Workload]] = []
    for row in fleet.truth.rows:
        setting, workload = row.setting, row.setting.workload
        if setting.gpu_type not in fleet.counts:
            continue
        card_gb = memory_gb_of(setting.gpu_type)
        if row.throughput:
            smallest_card_gb[workload] = min(smallest_card_gb.get(workload, math.inf), card_gb)
        if row.gpu_memory_gb:
            recorded_gb[workload] = max(recorded_gb.get(workload, 0.0), row.gpu_memory_gb)
        if setting.partner and setting.gpus == 1:
            if fleet.truth.of(setting).throughput:
                sharing[workload] = None
            elif fleet.truth.has_pair(setting):
                failed_pairs.append((card_gb, workload, setting.partner))

    peaks_gb = {
        workload: recorded_gb.get(workload, _USUAL_SHARE_OF_CARD * smallest_card_gb[workload])
        for workload in sharing
    }
    failures = Counter(workload for _, workload, _ in failed_pairs)
    for card_gb, *pair in sorted(
        failed_pairs, key=lambda failed: (failed[1] != failed[2], -failed[0])
    ):
        if all(workload in peaks_gb for workload in pair):
            for workload in sorted(pair, key=failures.__getitem__, reverse=True):
                lack_gb = card_gb * _JUST_OVER - sum(peaks_gb[each] for each in pair)
                if lack_gb > 0 and workload not in recorded_gb:
                    peaks_gb[workload] += lack_gb / pair.count(workload)
                # Whatever the truth says, a job fits on every card that it runs on.
                peaks_gb[workload] = min(peaks_gb[workload], smallest_card_gb[workload])
    return {job: min(peak_gb, smallest_card_gb[job]) for job, peak_gb in peaks_gb.items()}
