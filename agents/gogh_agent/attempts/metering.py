"""Samples the node's GPUs, and charges their energy to the attempts that held or used them."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gogh_agent.attempts.attempt import Attempt
from gogh_agent.devices import ownership
from gogh_agent.devices.backend import GpuProcess, GpuSample
from gogh_agent.devices.energy import LONGEST_INTEGRATION_S, Foreign, Holder, Meter
from gogh_agent.devices.foreign_use import ForeignUse
from gogh_agent.store.state import GpuLedger
from gogh_agent.system import processes
from gogh_common.protocol import UNUSED_PERCENT

# A GPU's utilisation is a mean over up to a second, so at first it is that of the job before.
_UTILIZATION_LAG_S = 1.5


class _Interval(NamedTuple):
    """An attempt's time on one GPU between two samples."""

    is_busy: bool
    elapsed_s: float


class Metering:
    """`meters` are by GPU UUID."""

    def __init__(self, ledgers: dict[str, GpuLedger]) -> None:
        self.meters: dict[str, Meter] = {}
        self._known_foreign: dict[str, set[int]] = {}
        self._foreign_use: dict[str, ForeignUse] = defaultdict(ForeignUse)
        self._ledgers = ledgers

    def record(
        self, samples: Sequence[GpuSample], now_s: float, attempts: Collection[Attempt]
    ) -> None:
        unfinished = {attempt.key: attempt for attempt in attempts if not attempt.ledger.final}
        intervals: dict[Attempt, _Interval] = {}
        for sample in samples:
            for attempt, interval in self._record(sample, now_s, unfinished).items():
                intervals[attempt] = max(interval, intervals.get(attempt, interval))
        for attempt, interval in intervals.items():
            attempt.note_work(interval.elapsed_s, interval.is_busy, now_s)

    def has_reached_end_of(self, attempt: Attempt) -> bool:
        ended_s = attempt.folder.ended_s
        if ended_s is None:
            return False
        ledgers = (self.meters[uuid].ledger for uuid in attempt.gpu_uuids if uuid in self.meters)
        return all((ledger.sampled_s or 0.0) >= ended_s for ledger in ledgers)

    def obstacles(self) -> list[tuple[str, bool]]:
        """For each GPU, its problem and whether others use it."""
        return [(one.gpu.problem, bool(one.gpu.foreign_processes)) for one in self.meters.values()]

    def lowered_limits_w(self) -> dict[str, float]:
        latest = {uuid: meter.ledger.limits[-1:] for uuid, meter in self.meters.items()}
        return {uuid: one.limit_w for uuid in latest for one in latest[uuid] if one.lowered}

    def _record(
        self, sample: GpuSample, now_s: float, unfinished: dict[str, Attempt]
    ) -> dict[Attempt, _Interval]:
        uuid = sample.gpu.uuid
        if uuid not in self.meters:
            self.meters[uuid] = Meter(self._ledgers.setdefault(uuid, GpuLedger()), sample)
        meter = self.meters[uuid]
        since_s = now_s if meter.ledger.sampled_s is None else meter.ledger.sampled_s
        assigned = {key: one for key, one in unfinished.items() if uuid in one.gpu_uuids}
        supervisors = {key: attempt.handle.supervisor for key, attempt in unfinished.items()}
        known_foreign = self._known_foreign.get(uuid, set())
        owners = ownership.find_owners(sample.processes, supervisors, bool(assigned), known_foreign)
        self._known_foreign[uuid] = {process.pid for process in owners.foreign}
        trespassers = {
            unfinished[key]: own for key, own in owners.by_attempt.items() if key not in assigned
        }
        sample = self._with_foreign_use(sample, owners.foreign, trespassers, bool(assigned), now_s)
        holders, intervals = [], {}
        for key, attempt in assigned.items():
            started_s, ended_s = attempt.folder.started_s, attempt.folder.ended_s
            if started_s is None or not attempt.held(since_s, now_s):
                continue
            if sample.gpu.fault_id != meter.gpu.fault_id:
                attempt.note_gpu_fault(sample.gpu.index, sample.gpu.fault)
            owned = owners.by_attempt.get(key, [])
            if not owned and len(assigned) == 1:
                owned = owners.unmapped
            until_s = math.inf if ended_s is None else ended_s
            holders.append(Holder(key, started_s, until_s, ownership.utilization_percent(owned)))
            # What `gogh exec` runs is billed to the job, but says nothing of its workload.
            pids = {process.pid for process in owned}
            attempt.visitors.update(filter(processes.is_in_session, pids - attempt.visitors))
            working = [process for process in owned if process.pid not in attempt.visitors]
            if len(working) < len(owned) and not attempt.launch.assignment.interactive:
                meter.used_by_others_s = attempt.visited_s = now_s
            attempt.note_gpu_memory(uuid, ownership.memory_gb(working))
            is_alone = len(assigned) == 1 and not (owners.foreign or trespassers)
            may_be_its = not owned and (is_alone or bool(owners.unmapped))
            is_used = _is_used(sample, owned, may_be_its, now_s - started_s)
            elapsed_s = max(0.0, min(now_s, until_s) - max(since_s, started_s))
            # Utilisation alone is no proof: a process or memory traffic has to go with it.
            is_busy = bool(is_used and (owned or sample.gpu.memory_activity_percent))
            intervals[attempt] = _Interval(is_busy, elapsed_s)
            if not attempt.ledger.used_gpu:
                # A load that comes too early to prove use does not show disuse either.
                is_loaded = may_be_its and (sample.gpu.utilization_percent or 0) > UNUSED_PERCENT
                _note_use(attempt, is_used, 0.0 if is_loaded else elapsed_s)
        foreign = Foreign()
        if sample.gpu.foreign_processes:
            foreign = Foreign(len(owners.foreign), ownership.utilization_percent(owners.foreign))
            for attempt, own in trespassers.items():
                holders.append(
                    Holder(attempt.key, since_s, now_s, ownership.utilization_percent(own))
                )
        charges_mj = dict.fromkeys((attempt.key for attempt in trespassers), 0)
        charges_mj.update(meter.record(sample, now_s, holders, foreign))
        for key, charge_mj in charges_mj.items():
            charged_mj = unfinished[key].ledger.energy_mj
            charged_mj[uuid] = charged_mj.get(uuid, 0) + charge_mj
        return intervals

    def _with_foreign_use(
        self,
        sample: GpuSample,
        foreign: list[GpuProcess],
        trespassers: dict[Attempt, list[GpuProcess]],
        is_held: bool,
        now_s: float,
    ) -> GpuSample:
        job_ids = {
            process.pid: attempt.launch.assignment.job_id
            for attempt, own in trespassers.items()
            for process in own
        }
        others = foreign + [process for own in trespassers.values() for process in own]
        gpu = self._foreign_use[sample.gpu.uuid].update(sample.gpu, others, job_ids, is_held, now_s)
        return sample if gpu is sample.gpu else dataclasses.replace(sample, gpu=gpu)


def _is_used(
    sample: GpuSample, owned: Sequence[GpuProcess], may_be_its: bool, age_s: float
) -> bool | None:
    """Whether an attempt works on the GPU, whose load `may_be_its` though it has no process."""
    percent = sample.gpu.utilization_percent
    if owned:
        own_percent = ownership.utilization_percent(owned)
        return (percent if own_percent is None else own_percent) != 0
    if not may_be_its:
        return False
    return None if percent is None else percent > UNUSED_PERCENT and age_s > _UTILIZATION_LAG_S


def _note_use(attempt: Attempt, is_used: bool | None, elapsed_s: float) -> None:
    ledger = attempt.ledger
    if is_used:
        ledger.used_gpu = True
    elif is_used is None or elapsed_s > LONGEST_INTEGRATION_S:
        ledger.unused_s = None
    elif ledger.unused_s is not None:
        ledger.unused_s += elapsed_s / len(attempt.gpu_uuids)
