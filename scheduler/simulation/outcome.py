"""What came of a simulation, and the figures that sum it up."""

import csv
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean
from typing import TextIO

from scheduler.formats.table import safe_cells
from scheduler.formats.traces import TraceJob
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.physics import Segment
from scheduler.simulation.sleeping import Sleep

RUN_COLUMNS = ("job", "gpu_id", "gpu_type", "start_s", "end_s", "power_limit_w", "partner")
SHARE_COLUMNS = ("cpus", "memory_gb")


@dataclass(frozen=True, slots=True)
class Summary:
    """The keys of `simulate --json`. All of it is simulated."""

    jobs: int
    jobs_finished: int
    mean_jct_s: float
    p99_jct_s: float
    mean_wait_s: float
    makespan_s: float
    job_energy_j: float
    cluster_energy_j: float
    site_energy_j: float
    asleep_share: float
    wake_ups: int
    modelled_energy_share: float
    peak_power_w: float
    gpu_hours: float
    shared_time_share: float
    starved_time_share: float
    floor_violations: int
    under_floor_share: float
    deadlines_missed: int
    over_time_limit: int
    over_time_limit_but_fitted: int
    moves: int
    failed_starts: int
    rounds: int


@dataclass(slots=True)
class Outcome:
    """Jobs are numbered by their place in the trace. `unfinished` says why each never finished.

    The live system would have stopped the jobs `over_time_limit`. `time_allowed_s` is each job's
    limit at its end, with the time that it was given back.
    """

    fleet: Fleet
    trace: Sequence[TraceJob]
    segments: list[Segment]
    sleeps: list[Sleep] = field(default_factory=list)
    finished_s: dict[int, float] = field(default_factory=dict)
    unfinished: dict[int, str] = field(default_factory=dict)
    over_time_limit: set[int] = field(default_factory=set)
    time_allowed_s: dict[int, float] = field(default_factory=dict)
    moves: int = 0
    failures: int = 0
    rounds: int = 0

    @property
    def begin_s(self) -> float:
        return min(job.arrival_s for job in self.trace)

    def sleeps_while_jobs_ran(self) -> list[Sleep]:
        end_s = max((segment.end_s for segment in self.segments), default=self.begin_s)
        return [s._replace(end_s=min(s.end_s, end_s)) for s in self.sleeps if s.start_s < end_s]

    def completion_times_s(self) -> list[float]:
        """From arrival to end, of the jobs that finished, shortest first."""
        return sorted(end_s - self.trace[job].arrival_s for job, end_s in self.finished_s.items())

    def power_steps(self) -> list[tuple[float, float]]:
        """The cluster's draw in watts, idle GPUs included, from each time at which it changes."""
        idle_w = {gpu.id: gpu.idle_power_w for gpu in self.fleet.gpus}
        changes_w = defaultdict(float, {self.begin_s: sum(idle_w.values())})
        for segment in self.segments:
            above_idle_w = segment.power_w - idle_w[segment.gpu_ids[0]] * gpus_held(segment)
            changes_w[segment.start_s] += above_idle_w
            changes_w[segment.end_s] -= above_idle_w
        node_idle_w: dict[str, float] = defaultdict(float)
        for gpu in self.fleet.gpus:
            node_idle_w[gpu.node] += gpu.idle_power_w
        for node, start_s, end_s in self.sleeps_while_jobs_ran():
            changes_w[start_s] -= node_idle_w[node]
            changes_w[end_s] += node_idle_w[node]
        times_s = sorted(changes_w)
        return list(zip(times_s, accumulate(map(changes_w.__getitem__, times_s)), strict=True))

    def summary(self) -> Summary:
        segments, times_s, steps = self.segments, self.completion_times_s(), self.power_steps()
        job_energy_j = math.fsum(map(energy_j, segments))
        modelled_j = math.fsum(energy_j(each) for each in segments if each.power_is_modelled)
        working_s = sum(each.working_s for each in segments)
        shared_s = sum(each.working_s for each in segments if each.partner is not None)
        starved_s = sum(each.working_s for each in segments if each.is_starved)
        slow = [each for each in segments if each.is_under_floor]
        held_s = sum(_duration_s(each) for each in segments if each.job in self.finished_s)
        makespan_s, hosts = steps[-1][0] - self.begin_s, self.fleet.host_power
        cluster_energy_j = math.fsum(
            power_w * (until_s - from_s) for (from_s, power_w), (until_s, _) in pairwise(steps)
        )
        node_s = self.fleet.host_count * makespan_s
        asleep_s = math.fsum(end_s - start_s for _, start_s, end_s in self.sleeps_while_jobs_ran())
        host_energy_j = hosts.idle_w * (node_s - asleep_s) + hosts.asleep_w * asleep_s
        return Summary(
            jobs=len(self.trace),
            jobs_finished=len(times_s),
            mean_jct_s=fmean(times_s) if times_s else 0.0,
            p99_jct_s=times_s[math.ceil(0.99 * len(times_s)) - 1] if times_s else 0.0,
            mean_wait_s=max(0.0, round(_share(sum(times_s) - held_s, len(times_s)), 6)),
            makespan_s=makespan_s,
            job_energy_j=job_energy_j,
            cluster_energy_j=cluster_energy_j,
            site_energy_j=cluster_energy_j + host_energy_j,
            asleep_share=_share(asleep_s, node_s),
            wake_ups=sum(sleep.end_s < math.inf for sleep in self.sleeps),
            modelled_energy_share=_share(modelled_j, job_energy_j),
            peak_power_w=max(power_w for _, power_w in steps),
            gpu_hours=sum(_duration_s(each) * gpus_held(each) for each in segments) / 3600,
            shared_time_share=_share(shared_s, working_s),
            starved_time_share=_share(starved_s, working_s),
            floor_violations=len({each.job for each in slow}),
            under_floor_share=_share(sum(each.working_s for each in slow), working_s),
            deadlines_missed=sum(
                job.deadline_s is not None
                and self.finished_s.get(number, math.inf) > job.deadline_s
                for number, job in enumerate(self.trace)
            ),
            over_time_limit=len(self.over_time_limit),
            over_time_limit_but_fitted=sum(map(self._fits_its_limit, self.over_time_limit)),
            moves=self.moves,
            failed_starts=self.failures,
            rounds=self.rounds,
        )

    def _fits_its_limit(self, number: int) -> bool:
        """On its fastest type, alone and at the default power limit."""
        job = self.trace[number]
        fastest = max(self.fleet.true_speeds(job.workload, job.gpus).values())
        return job.work <= fastest * (job.time_limit_s or math.inf)

    def write_runs(self, stream: TextIO) -> None:
        """One row for each segment and GPU. An empty limit is the default."""
        writer = csv.writer(stream, lineterminator="\n")
        share_columns = SHARE_COLUMNS if self.fleet.truth.hosts_matter else ()
        writer.writerow(RUN_COLUMNS + share_columns)
        for each in sorted(self.segments, key=lambda each: (each.start_s, each.job)):
            for gpu_id in each.gpu_ids:
                names = safe_cells([gpu_id, each.setting.gpu_type])
                limit_w = each.setting.power_limit_w
                cells = [each.job, *names, each.start_s, each.end_s, limit_w, each.partner]
                writer.writerow([*cells, *each.share[: len(share_columns)]])


def energy_j(segment: Segment) -> float:
    return segment.power_w * _duration_s(segment)


def gpus_held(segment: Segment) -> float:
    """Partners hold half a GPU each."""
    return len(segment.gpu_ids) if segment.partner is None else 0.5


def _duration_s(segment: Segment) -> float:
    return segment.end_s - segment.start_s


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
