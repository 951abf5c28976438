"""Simulated GPUs. Commands really run; the readings come from a truth table."""

from __future__ import annotations

import dataclasses
import time
import uuid
from collections.abc import Collection

from gogh_agent.devices.backend import GpuProcess, GpuSample, LimitError
from gogh_agent.devices.findings import Finding
from gogh_agent.devices.simulation.jobs import (
    SimulatedJob,
    SimulatedJobs,
    WorkloadRecord,
    read_limits_w,
    save_limits_w,
    simulation_path,
)
from gogh_agent.devices.simulation.truth import (
    ORDINARY_POWER_SHARE,
    GpuSpec,
    Simulation,
    Truth,
    Workload,
)
from gogh_agent.devices.vendors import NVIDIA
from gogh_agent.store.state import StateDirectory
from gogh_agent.system import atomic_files
from gogh_common.protocol import EnergyMethod, GpuReport, Throttle

# Every simulated GPU has these clocks and this bandwidth.
_MAX_SM_CLOCK_MHZ = 1500.0
_IDLE_SM_CLOCK_MHZ = 200.0
_MEMORY_CLOCK_MHZ = 1000.0
_BANDWIDTH_GB_S = 1000.0
# A workload keeps the memory this busy at its best speed, which fixes its bytes for a step.
_BEST_ACTIVITY_PERCENT = 60.0
# Under a power limit the clock falls further than the speed does.
_CLOCK_EXPONENT = 1.25


class SimulatedGpus:
    """Energy counters continue from the ledger, since a real one also runs with no agent."""

    simulated = True
    vendor = NVIDIA._replace(fixed_variables={**NVIDIA.fixed_variables, "GOGH_SIMULATED": "1"})

    def __init__(self, simulation: Simulation, directory: StateDirectory) -> None:
        state_directory, state_id = directory.path, directory.state.state_id
        atomic_files.save_if_changed(simulation_path(state_directory), simulation)
        self._truth = Truth(simulation.truth)
        self._jobs = SimulatedJobs(state_directory)
        self._state_directory = state_directory
        self._limits_w = read_limits_w(state_directory)
        self._specs = {
            f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{state_id}/{index}/{spec.gpu_type}')}": spec
            for index, spec in enumerate(simulation.gpus)
        }
        self._counters: dict[str, tuple[float, float]] = {
            gpu_uuid: (ledger.sampled_s, ledger.counter_mj)
            for gpu_uuid, ledger in directory.state.gpus.items()
            if ledger.sampled_s is not None and ledger.counter_mj is not None
        }

    def sample(self, now_s: float) -> list[GpuSample]:
        everyone = self._jobs.read()
        for job in everyone:
            if job.gpu_uuids:
                job.look_for_work(now_s)
        samples = []
        for index, gpu_uuid in enumerate(self._specs):
            jobs = [job for job in everyone if gpu_uuid in job.gpu_uuids]
            samples.append(self._sample_gpu(index, gpu_uuid, jobs, now_s))
        return samples

    def has_checked(self, uuids: Collection[str], since_s: float, now_s: float) -> bool:
        return True

    def examine(self, runs_jobs: bool) -> list[Finding]:
        return []

    def near_cores(self) -> dict[str, frozenset[int]]:
        return dict.fromkeys(self._specs, frozenset())

    def device_numbers(self) -> dict[str, tuple[int, int]]:
        return {}

    def power_limit_w(self, uuid: str) -> float:
        if uuid not in self._specs:
            raise LimitError("it is not on this node")
        return self._limits_w.get(uuid, self._specs[uuid].max_power_w)

    def min_power_limit_w(self, uuid: str) -> float:
        min_w = self._specs[uuid].min_power_limit_w
        if min_w is None:
            raise LimitError("the simulation has no figures for this card at other power limits")
        return min_w

    def set_power_limit(self, uuid: str, limit_w: float) -> None:
        if limit_w == self.power_limit_w(uuid):
            return
        jobs = [job for job in self._jobs.read() if uuid in job.gpu_uuids]
        self._advance_counter(uuid, jobs, time.monotonic())
        limits_w = {**self._limits_w, uuid: limit_w}
        if limit_w == self._specs[uuid].max_power_w:
            del limits_w[uuid]
        save_limits_w(self._state_directory, limits_w)
        self._limits_w = limits_w

    def _sample_gpu(
        self, index: int, gpu_uuid: str, jobs: list[SimulatedJob], now_s: float
    ) -> GpuSample:
        spec = self._specs[gpu_uuid]
        present = [job for job in jobs if job.is_present(now_s)]
        processes = tuple(
            GpuProcess(record.pid, self._memory_gb(spec, record.workload))
            for record in (job.record for job in present)
            if record is not None
        )
        known_gb = [process.memory_gb for process in processes if process.memory_gb is not None]
        gpu = GpuReport(
            uuid=gpu_uuid,
            index=index,
            name=f"Simulated {spec.gpu_type.upper()}",
            gpu_type=spec.gpu_type,
            memory_total_gb=spec.memory_gb,
            memory_used_gb=float(sum(known_gb)) if len(known_gb) == len(present) else None,
            utilization_percent=100.0 if any(job.is_busy(now_s) for job in present) else 0.0,
            power_w=self._power_w(gpu_uuid, jobs, now_s),
            power_limit_w=self.power_limit_w(gpu_uuid),
            default_power_limit_w=spec.max_power_w,
            energy_method=EnergyMethod.SIMULATED,
        )
        records = [job.record for job in present if job.record]
        if len(records) == len(present):
            gpu = self._with_counters(gpu, records)
        return GpuSample(gpu, self._advance_counter(gpu_uuid, jobs, now_s), processes)

    def _with_counters(self, gpu: GpuReport, records: list[WorkloadRecord]) -> GpuReport:
        """Derives the counters from the demo workload's speed. Partners get equal time."""
        spec, limit_w = self._specs[gpu.uuid], self.power_limit_w(gpu.uuid)
        activity_percent, clock_share = 0.0, 1.0
        for record in records:
            workload = record.workload
            row = self._truth.row(spec, limit_w, workload)
            unlimited = self._truth.row(spec, spec.max_power_w, workload)
            if row and unlimited and unlimited.throughput:
                throughput = min(row.throughput, record.most_throughput())
                share = self._truth.share_of_best(workload, throughput / len(records))
                activity_percent += _BEST_ACTIVITY_PERCENT * share
                slowed = row.throughput / unlimited.throughput
                clock_share = min(clock_share, slowed**_CLOCK_EXPONENT)
        return dataclasses.replace(
            gpu,
            sm_clock_mhz=_MAX_SM_CLOCK_MHZ * clock_share if records else _IDLE_SM_CLOCK_MHZ,
            max_sm_clock_mhz=_MAX_SM_CLOCK_MHZ,
            memory_clock_mhz=_MEMORY_CLOCK_MHZ,
            memory_activity_percent=activity_percent,
            traffic_gb_s=activity_percent / 100 * _BANDWIDTH_GB_S,
            throttle_reasons=[Throttle.POWER_LIMIT] if clock_share < 1 else [],
        )

    def _advance_counter(self, gpu_uuid: str, jobs: list[SimulatedJob], now_s: float) -> int:
        since_s, counter_mj = self._counters.get(gpu_uuid, (now_s, 0.0))
        changes_s = (time_s for job in jobs for time_s in job.changes_s())
        edges_s = [since_s, *sorted(edge for edge in changes_s if since_s < edge < now_s), now_s]
        for start_s, end_s in zip(edges_s, edges_s[1:]):
            power_w = self._power_w(gpu_uuid, jobs, start_s)
            counter_mj += 1000 * power_w * (end_s - start_s)
        self._counters[gpu_uuid] = (now_s, counter_mj)
        return int(counter_mj)

    def _power_w(self, gpu_uuid: str, jobs: list[SimulatedJob], time_s: float) -> float:
        spec, limit_w = self._specs[gpu_uuid], self.power_limit_w(gpu_uuid)
        workloads = [job.workload(time_s) for job in jobs if job.draws_power(time_s)]
        if not workloads:
            return spec.idle_power_w
        if len(workloads) == 2 and workloads[0] and workloads[1]:
            pair = self._truth.row(spec, limit_w, workloads[0], workloads[1])
            pair = pair or self._truth.row(spec, limit_w, workloads[1], workloads[0])
            if pair is not None:
                return pair.power_w
        alone_w = [self._power_alone_w(spec, limit_w, workload) for workload in workloads]
        return sum(alone_w) / len(alone_w)

    def _power_alone_w(self, spec: GpuSpec, limit_w: float, workload: Workload | None) -> float:
        row = self._truth.row(spec, limit_w, workload) if workload else None
        if row is None:
            return max(spec.idle_power_w, min(limit_w, ORDINARY_POWER_SHARE * spec.max_power_w))
        return row.power_w

    def _memory_gb(self, spec: GpuSpec, workload: Workload) -> float | None:
        row = self._truth.row(spec, spec.max_power_w, workload)
        return row.gpu_memory_gb if row else None
