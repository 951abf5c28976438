"""The simulated jobs: each arrives, runs where a plan puts it, reports its speed, and ends."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

from scheduler.allocation.model.plan import Placement, Plan, Policy, PolicyName, Start
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.round.context import UNREADABLE_AFTER_S
from scheduler.catalog import Observation, Setting, Source
from scheduler.hosts.shares import Share
from scheduler.simulation.events import Events
from scheduler.simulation.learning import Learner
from scheduler.simulation.outcome import Outcome
from scheduler.simulation.physics import Attempt, Physics
from scheduler.simulation.profiling import WINDOW_S, Profiler
from scheduler.simulation.readings import Counters, Meter
from scheduler.simulation.scenario import Scenario
from scheduler.simulation.submissions import Submissions
from scheduler.simulation.timekeeping import Timekeeper

BASELINES = (PolicyName.TYPE_BLIND, PolicyName.FASTEST_FIRST)
# A job reports its speed after working this long in one setting.
WARM_UP_S = 60.0
# A job that cannot run in its setting dies after this long.
FAILURE_S = 30.0
_MOST_FAILURES = 20
# A snapshot's remaining work lags by at most this share, as a live job's reports do.
_PROGRESS_STEP = 0.02


class Jobs:
    """`waiting` and `running` are as the scheduler knows them at `now_s`.

    `round_is_due` is set by whatever would start a round in the live system. The simulation ends
    when no job is `awaited`.
    """

    def __init__(self, scenario: Scenario, policy: Policy, learner: Learner | None) -> None:
        fleet, trace = scenario.fleet, scenario.trace
        self.now_s = 0.0
        self.waiting: dict[int, Job] = {}
        self.running: dict[int, Job] = {}
        self.awaited = set(scenario.until or range(len(trace)))
        self.round_is_due = False
        self.is_baseline = policy.name in BASELINES
        self.takes_turns = policy.order.takes_turns and policy.name is PolicyName.GOGH
        self.preempts = policy.preemption and len({job.priority for job in trace}) > 1
        self.physics = Physics(fleet)
        self.outcome = Outcome(fleet, trace, self.physics.segments)

        self._scenario = scenario
        self._fleet = fleet
        self._true_speeds = cache(fleet.true_speeds)
        self._policy = policy
        self._learner = learner
        self._hosts_matter = fleet.truth.hosts_matter
        self._profiler = Profiler(self.physics)
        self._timekeeper = Timekeeper(self.outcome, policy.move_cost_s)
        self._submissions = Submissions(fleet, trace, learner, scenario.hints)
        counters = Counters(fleet.truth, trace, scenario.counter_bias, scenario.seed)
        peaks_gb, noise = self._submissions.true_peaks_gb, scenario.noise if learner else 0.0
        self._meter = Meter(fleet.truth, peaks_gb, counters, noise, scenario.seed)
        self._events = Events()
        self._arrivals = sorted((job.arrival_s, number) for number, job in enumerate(trace))[::-1]
        self._true_floors: dict[int, float] = {}
        self._work_left = [job.work for job in trace]
        self._reserved_for: frozenset[int] = frozenset()
        self._moving: set[int] = set()
        self._failures: Counter[int] = Counter()

    def next_event_s(self) -> float:
        return min(self._arrivals[-1][0] if self._arrivals else math.inf, self._events.next_s())

    def advance_to(self, now_s: float) -> None:
        self.now_s = now_s
        self._events.handle_until(now_s)
        while self._arrivals and self._arrivals[-1][0] <= now_s:
            self._arrive(self._arrivals.pop()[1])
        self._follow_changes()

    def note_progress(self) -> None:
        """A baseline stops no job, so it has no use for progress but to judge a deadline."""
        for job_id, attempt in self.physics.attempts.items():
            if self.is_baseline and attempt.job.deadline_s is None:
                continue
            job, work_left = self.running[job_id], attempt.work_left_at(self.now_s)
            if work_left < (1 - _PROGRESS_STEP) * (job.remaining_work or 0.0):
                job.note_progress(work_left)

    def timeouts_s(self) -> Iterator[float]:
        """When a wait for a better card or a time limit ends, or a job counts as unreadable."""
        waits = (job for job in self.waiting.values() if not job.checkpointable)
        silent = (job for job in self.running.values() if not self._scenario.trace[job.id].reports)
        times_s = chain(
            (job.submitted_s + self._policy.longest_wait_s for job in waits),
            ((job.started_s or 0) + UNREADABLE_AFTER_S for job in silent if not job.throughput),
            self._timekeeper.last_chances_s(),
        )
        return (time_s for time_s in times_s if time_s > self.now_s)

    def carry_out(self, plan: Plan) -> None:
        self._reserve_for(plan.reserved_for)
        for change in plan.limits:
            job = self.running[change.job_id]
            self.running[job.id] = replace(job, too_low_limit_w=change.too_low_limit_w)
            self.physics.set_limit(change.job_id, change.setting.power_limit_w, self.now_s)
        for reshared in plan.shares:
            job, shares = self.running[reshared.job_id], _shares(reshared.placements)
            self.running[job.id] = replace(job, shares=shares)
            self.physics.set_shares(job.id, shares, self.now_s)
        for stop in plan.stops:
            job = replace(self._end(stop.job_id, is_moved=True), destination=stop.destination)
            self._requeue(replace(job, sharing_group=None) if stop.shares_no_more else job)
            self._moving.add(stop.job_id)
            self.outcome.moves += 1
        for start in plan.starts:
            self._start(start)
        if self._learner and self._hosts_matter:
            self._profiler.give_way(self.now_s)
        self._follow_changes()
        for job_id, given_back_s in self._timekeeper.revise(plan.slowdowns, self.now_s):
            self.running[job_id] = replace(self.running[job_id], given_back_s=given_back_s)

    def _reserve_for(self, job_ids: frozenset[int]) -> None:
        for job_id in (job_ids ^ self._reserved_for) & self.waiting.keys():
            job = self.waiting[job_id]
            self.waiting[job_id] = replace(job, has_reservation=job_id in job_ids)
        self._reserved_for = job_ids

    def _start(self, start: Start) -> None:
        job = self.waiting.pop(start.job_id)
        pause_s = self._policy.move_cost_s if job.id in self._moving else 0.0
        self._moving.discard(job.id)
        workload, spread = self._scenario.trace[job.id].workload, len(start.placements) > 1
        gpu_type, gpus = start.setting.gpu_type, start.setting.gpus
        limit_w = start.setting.power_limit_w
        attempt = Attempt(
            job=job,
            gpu_ids=tuple(gpu for placement in start.placements for gpu in placement.gpu_ids),
            setting=Setting(workload, gpu_type, gpus, spread, power_limit_w=limit_w),
            true_floor=self._true_floors[job.id],
            work_left=self._work_left[job.id],
            started_s=self.now_s,
            works_from_s=self.now_s + pause_s,
            since_s=self.now_s,
            nodes=tuple(placement.node for placement in start.placements),
            shares=_shares(start.placements),
        )
        self.physics.start(attempt, self.now_s)
        self._timekeeper.start(attempt)

    def _arrive(self, job_id: int) -> None:
        job = self._scenario.trace[job_id]
        speeds = self._true_speeds(job.workload, job.gpus)
        if not speeds:
            self.outcome.unfinished[job_id] = self._fleet.why_nowhere(job.workload, job.gpus)
            return
        share = self._scenario.floor_share
        self._true_floors[job_id] = max(
            job.min_throughput or 0, (share or 0) * max(speeds.values())
        )
        arrival = self._submissions.submit(job_id, share)
        self.round_is_due |= bool(arrival.sharing_group) or self.physics.free_gpus > 0
        self.round_is_due |= not self.waiting or job.time_limit_s is not None
        self.round_is_due |= self.takes_turns or self.preempts
        self.waiting[job_id] = arrival

    def _finish(self, attempt: Attempt) -> None:
        job = self._end(attempt.job.id)
        self.outcome.finished_s[job.id] = self.now_s
        self.awaited.discard(job.id)
        if self._submissions.note_peak(job):
            self._tell_jobs()

    def _fail(self, attempt: Attempt) -> None:
        setting = attempt.setting
        self._report(attempt)
        job = self._end(attempt.job.id)
        self.outcome.failures += 1
        self._failures[job.id] += 1
        if self._failures[job.id] >= _MOST_FAILURES:
            self.outcome.unfinished[job.id] = f"failed to run {_MOST_FAILURES} times"
        elif setting.partner:
            self._requeue(replace(job, sharing_group=None))
        elif setting.gpu_type in self._true_speeds(setting.workload, job.gpus):
            self._requeue(job)
        else:
            others = frozenset(job.gpu_types or self._fleet.counts) - {setting.gpu_type}
            self._requeue(replace(job, gpu_types=others))

    def _report(self, attempt: Attempt) -> None:
        job = self.running[attempt.job.id]
        reports = self._scenario.trace[job.id].reports or self._learner is None
        if (reading := self._meter.read(attempt, reports)) is None:
            return
        partner = self.running[attempt.partner.job.id] if attempt.partner else None
        job, reading = self._submissions.recognise(job, partner, reading)
        self.round_is_due |= job.workload != self.running[job.id].workload
        from_counters = reading.source is Source.COUNTERS
        self.running[job.id] = replace(
            job, throughput=reading.throughput, from_counters=from_counters
        )
        if self._learner is None:
            return
        readings = [reading]
        is_wanted = self._hosts_matter and not self._learner.is_frozen
        is_wanted = is_wanted and not (job.profile and job.profile.by_cores)
        if attempt.trial_cpus or (is_wanted and self._profiler.may_begin(attempt)):
            readings = self._profiler.advance(attempt, reading, self.now_s)
        if readings:
            self._learn(self._learner, job, readings)

    def _learn(self, learner: Learner, job: Job, readings: Sequence[Observation]) -> None:
        self.round_is_due |= learner.note(readings) or job.profiling
        self.round_is_due |= bool(self._true_floors[job.id]) or job.deadline_s is not None
        if self._submissions.has_news_since(job):
            self._tell_jobs()

    def _tell_jobs(self) -> None:
        for jobs in (self.waiting, self.running):
            jobs.update(
                {job.id: self._submissions.brought_up_to_date(job) for job in jobs.values()}
            )

    def _end(self, job_id: int, *, is_moved: bool = False) -> Job:
        """Take the job off its GPUs, and return it as it would wait."""
        attempt = self.physics.end(job_id, self.now_s)
        self._events.cancel(job_id)
        self.round_is_due = True
        running, self._work_left[job_id] = self.running.pop(job_id), attempt.work_left
        self._follow_changes()
        return replace(
            attempt.job,
            workload=running.workload,
            remaining_work=self._submissions.declared(job_id, attempt.work_left),
            gpu_memory_gb=running.gpu_memory_gb,
            profile=running.profile,
            ran_s=attempt.job.ran_s + self.now_s - attempt.started_s,
            time_limit_s=self._timekeeper.end(attempt, self.now_s, is_moved=is_moved),
            has_reservation=False,
            destination=(),
        )

    def _requeue(self, job: Job) -> None:
        queue = sorted([*self.waiting.values(), job], key=lambda job: (job.submitted_s, job.id))
        self.waiting = {job.id: job for job in queue}

    def _follow_changes(self) -> None:
        """Work out anew what comes next for each attempt whose setting has changed."""
        for job_id, attempt in self.physics.changed.items():
            self._events.cancel(job_id)
            self.running[job_id] = replace(
                self.running.get(job_id, attempt.job),
                gpu_ids=attempt.gpu_ids,
                started_s=attempt.started_s,
                power_limit_w=attempt.setting.power_limit_w,
                remaining_work=self._submissions.declared(job_id, attempt.work_left),
                shares=attempt.shares,
                profiling=bool(attempt.trial_cpus),
                throughput=None,
                destination=(),
            )
            begins_s = max(self.now_s, attempt.works_from_s)
            if attempt.throughput:
                ends_s = begins_s + attempt.work_left / attempt.throughput
                self._events.expect(ends_s, self._finish, attempt)
                if not self.is_baseline:
                    wait_s = WINDOW_S if attempt.trial_cpus else WARM_UP_S
                    self._events.expect(begins_s + wait_s, self._report, attempt)
            elif attempt.partner is None or _seniority(attempt) > _seniority(attempt.partner):
                self._events.expect(self.now_s + FAILURE_S, self._fail, attempt)
        self.physics.changed.clear()


def _shares(placements: Sequence[Placement]) -> tuple[Share, ...]:
    return tuple(placement.share for placement in placements)


def _seniority(attempt: Attempt) -> tuple[float, int]:
    return attempt.started_s, attempt.job.id
