"""Replays a trace: discrete events, with the live system's `decide` after each."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count

from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.decide import decide
from scheduler.allocation.model.plan import HostPolicy, Placement, Plan, Policy, PolicyName, Start
from scheduler.allocation.model.snapshot import Hint, Job, Snapshot
from scheduler.allocation.model.validate import validate
from scheduler.allocation.round.context import UNREADABLE_AFTER_S
from scheduler.catalog import Observation, Source, Workload
from scheduler.estimation.row_filter import on_any_host
from scheduler.formats.traces import TraceJob
from scheduler.hosts.shares import Share
from scheduler.simulation.accounts import Accounts
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.learning import Learner
from scheduler.simulation.outcome import Outcome
from scheduler.simulation.physics import Attempt, Physics
from scheduler.simulation.profiling import WINDOW_S, Profiler
from scheduler.simulation.readings import COUNTER_BIAS, Counters, Meter
from scheduler.simulation.sleeping import SleepingNodes
from scheduler.simulation.submissions import Submissions
from scheduler.simulation.timekeeping import Timekeeper
from scheduler.simulation.yardsticks import as_simulated

BASELINES = (PolicyName.TYPE_BLIND, PolicyName.FASTEST_FIRST)
NOISE = 0.03
# A job reports its speed after working this long in one setting.
WARM_UP_S = 60.0
# A job that cannot run in its setting dies after this long.
FAILURE_S = 30.0
# The live system also has rounds by the clock. Here one follows each long silence.
QUIET_S = 900.0
_MOST_FAILURES = 20
_MOST_ROUNDS_AT_ONCE = 8
# A snapshot's remaining work lags by at most this share, as a live job's reports do.
_PROGRESS_STEP = 0.02

Watcher = Callable[[Snapshot, Plan], None]
_Handler = Callable[[Attempt], None]


class InvalidPlanError(Exception):
    """The allocator made a plan that `validate` refuses."""


@dataclass(frozen=True, slots=True)
class Scenario:
    """`noise` is the standard deviation of a reading's logarithm, and `counter_bias` that of a
    counter's between GPU types. With None, no counter is usable.

    `floor_share` gives each job a floor: that share of its speed alone on its best type. The
    simulation ends early once the jobs `until` have all finished. `hints` are by workload and GPUs.
    """

    fleet: Fleet
    trace: Sequence[TraceJob]
    seed: int = 0
    noise: float = NOISE
    floor_share: float | None = None
    power_cap_w: float | None = None
    until: range | None = None
    hints: Mapping[tuple[Workload, int], Hint] = field(default_factory=dict)
    counter_bias: float | None = COUNTER_BIAS


def simulate(
    scenario: Scenario, policy: Policy, learner: Learner | None = None, watch: Watcher | None = None
) -> Outcome:
    """With no learner, the policy reads the truth. `watch` is shown every round."""
    policy = replace(as_simulated(policy), solver_time_limit_s=None)
    return _Simulation(scenario, policy, learner, watch).run()


class _Simulation:
    def __init__(
        self, scenario: Scenario, policy: Policy, learner: Learner | None, watch: Watcher | None
    ) -> None:
        self._scenario = scenario
        self._fleet = scenario.fleet
        self._policy = policy
        self._learner = learner
        self._watch = watch
        self._takes_turns = policy.order.takes_turns and policy.name is PolicyName.GOGH
        self._preempts = policy.preemption and len({job.priority for job in scenario.trace}) > 1
        self._estimate_cache = (
            learner.estimate_cache if learner else EstimateCache(self._fleet.truth)
        )
        self._physics = Physics(self._fleet)
        begin_s = min(job.arrival_s for job in scenario.trace)
        self._nodes = SleepingNodes(self._fleet.host_power, self._fleet.gpus, begin_s)
        self._may_sleep = self._fleet.host_power.may_sleep
        self._outcome = Outcome(
            self._fleet, scenario.trace, self._physics.segments, self._nodes.sleeps
        )
        self._profiler = Profiler(self._physics)
        self._timekeeper = Timekeeper(self._outcome, policy.move_cost_s)
        self._hosts_matter = self._fleet.truth.hosts_matter
        self._shares_vary = self._hosts_matter and policy.hosts is not HostPolicy.PROPORTIONAL
        self._jobs = Submissions(self._fleet, scenario.trace, learner, scenario.hints)
        noise = scenario.noise if learner else 0.0
        counters = Counters(self._fleet.truth, scenario.trace, scenario.counter_bias, scenario.seed)
        self._meter = Meter(
            self._fleet.truth, self._jobs.true_peaks_gb, counters, noise, scenario.seed
        )
        has_users = len({job.user for job in scenario.trace}) > 1
        self._accounts = Accounts(policy.half_life_s) if has_users else None

        self._now_s = 0.0
        self._events: list[tuple[float, int, int, _Handler, Attempt]] = []
        self._serials = count()
        # Events hold for one segment: each running job's present one has a serial number.
        self._segment_of: dict[int, int] = {}
        self._waiting: dict[int, Job] = {}
        self._running: dict[int, Job] = {}
        self._true_floors: dict[int, float] = {}
        self._work_left = [job.work for job in scenario.trace]
        self._reserved_for: frozenset[int] = frozenset()
        self._moving: set[int] = set()
        self._failures: Counter[int] = Counter()
        self._wait_reasons: dict[int, str] = {}
        self._awaited = set(scenario.until or range(len(scenario.trace)))
        self._round_is_due = False
        self._quiet_round_s = math.inf
        self._node_round_s = math.inf

    def run(self) -> Outcome:
        trace = self._scenario.trace
        arrivals = sorted(range(len(trace)), key=lambda job: (trace[job].arrival_s, job))[::-1]
        while self._awaited:
            arrival_s = trace[arrivals[-1]].arrival_s if arrivals else math.inf
            round_s = min(self._quiet_round_s, self._node_round_s)
            self._now_s = min(arrival_s, self._next_event_s(), round_s)
            if self._now_s == math.inf:
                break
            while self._next_event_s() <= self._now_s:
                *_, handle, attempt = heapq.heappop(self._events)
                handle(attempt)
            while arrivals and trace[arrivals[-1]].arrival_s <= self._now_s:
                self._arrive(arrivals.pop())
            self._follow_changes()
            self._run_rounds()
            if self._may_sleep:
                self._follow_nodes()
            if self._accounts:
                self._accounts.note_holdings(self._running.values(), self._now_s)
        if not self._awaited:
            return self._outcome
        self._outcome.unfinished |= dict.fromkeys(self._running, "would run for ever")
        for job_id in self._waiting:
            reason = self._wait_reasons.get(job_id, "no round placed it")
            self._outcome.unfinished[job_id] = f"was left waiting: {reason}"
        return self._outcome

    # Events

    def _next_event_s(self) -> float:
        while self._events:
            at_s, _, segment, _, attempt = self._events[0]
            if self._segment_of.get(attempt.job.id) == segment:
                return at_s
            heapq.heappop(self._events)
        return math.inf

    def _expect(self, at_s: float, handle: _Handler, attempt: Attempt) -> None:
        segment = self._segment_of[attempt.job.id]
        heapq.heappush(self._events, (at_s, next(self._serials), segment, handle, attempt))

    def _arrive(self, job_id: int) -> None:
        job = self._scenario.trace[job_id]
        speeds = self._fleet.true_speeds(job.workload, job.gpus)
        if not speeds:
            self._outcome.unfinished[job_id] = self._fleet.why_nowhere(job.workload, job.gpus)
            return
        share = self._scenario.floor_share
        self._true_floors[job_id] = max(
            job.min_throughput or 0, (share or 0) * max(speeds.values())
        )
        arrival = replace(self._jobs.submit(job_id), min_speed_share=share)
        self._round_is_due |= bool(arrival.sharing_group) or self._physics.free_gpus > 0
        self._round_is_due |= not self._waiting or job.time_limit_s is not None
        self._round_is_due |= self._takes_turns or self._preempts
        self._waiting[job_id] = arrival

    def _finish(self, attempt: Attempt) -> None:
        job = self._end(attempt.job.id)
        self._outcome.finished_s[job.id] = self._now_s
        self._awaited.discard(job.id)
        if self._jobs.note_peak(job):
            self._tell_jobs()

    def _fail(self, attempt: Attempt) -> None:
        setting = attempt.setting
        self._report(attempt)
        job = self._end(attempt.job.id)
        self._outcome.failures += 1
        self._failures[job.id] += 1
        if self._failures[job.id] >= _MOST_FAILURES:
            self._outcome.unfinished[job.id] = f"failed to run {_MOST_FAILURES} times"
        elif setting.partner:
            self._requeue(replace(job, sharing_group=None))
        elif setting.gpu_type in self._fleet.true_speeds(setting.workload, job.gpus):
            self._requeue(job)
        else:
            others = frozenset(job.gpu_types or self._fleet.counts) - {setting.gpu_type}
            self._requeue(replace(job, gpu_types=others))

    def _report(self, attempt: Attempt) -> None:
        job = self._running[attempt.job.id]
        reports = self._scenario.trace[job.id].reports or self._learner is None
        if (reading := self._meter.read(attempt, reports)) is None:
            return
        partner = self._running[attempt.partner.job.id] if attempt.partner else None
        job, reading = self._jobs.recognise(job, partner, reading)
        self._round_is_due |= job.workload != self._running[job.id].workload
        from_counters = reading.source is Source.COUNTERS
        self._running[job.id] = replace(
            job, throughput=reading.throughput, from_counters=from_counters
        )
        if self._learner is None:
            return
        readings = [reading]
        is_wanted = self._hosts_matter and not self._learner.is_frozen
        is_wanted = is_wanted and not (job.profile and job.profile.by_cores)
        if attempt.trial_cpus or (is_wanted and self._profiler.may_begin(attempt)):
            readings = self._profiler.advance(attempt, reading, self._now_s)
        if readings:
            self._learn(self._learner, job, readings)

    def _learn(self, learner: Learner, job: Job, readings: Sequence[Observation]) -> None:
        self._round_is_due |= learner.note(readings) or job.profiling
        self._round_is_due |= bool(self._true_floors[job.id]) or job.deadline_s is not None
        if self._jobs.has_news_since(job):
            self._tell_jobs()

    def _tell_jobs(self) -> None:
        for jobs in (self._waiting, self._running):
            jobs.update({job.id: self._jobs.brought_up_to_date(job) for job in jobs.values()})

    def _end(self, job_id: int, *, is_moved: bool = False) -> Job:
        """Take the job off its GPUs, and return it as it would wait."""
        attempt = self._physics.end(job_id, self._now_s)
        del self._segment_of[job_id]
        self._round_is_due = True
        running, self._work_left[job_id] = self._running.pop(job_id), attempt.work_left
        self._follow_changes()
        return replace(
            attempt.job,
            workload=running.workload,
            remaining_work=self._jobs.declared(job_id, attempt.work_left),
            gpu_memory_gb=running.gpu_memory_gb,
            profile=running.profile,
            ran_s=attempt.job.ran_s + self._now_s - attempt.started_s,
            time_limit_s=self._timekeeper.end(attempt, self._now_s, is_moved=is_moved),
            has_reservation=False,
            destination=(),
        )

    def _requeue(self, job: Job) -> None:
        queue = sorted([*self._waiting.values(), job], key=lambda job: (job.submitted_s, job.id))
        self._waiting = {job.id: job for job in queue}

    def _follow_changes(self) -> None:
        """Work out anew what comes next for each attempt whose setting has changed."""
        for job_id, attempt in self._physics.changed.items():
            self._segment_of[job_id] = next(self._serials)
            self._running[job_id] = replace(
                self._running.get(job_id, attempt.job),
                gpu_ids=attempt.gpu_ids,
                started_s=attempt.started_s,
                power_limit_w=attempt.setting.power_limit_w,
                remaining_work=self._jobs.declared(job_id, attempt.work_left),
                shares=attempt.shares,
                profiling=bool(attempt.trial_cpus),
                throughput=None,
                destination=(),
            )
            begins_s = max(self._now_s, attempt.works_from_s)
            if attempt.throughput:
                ends_s = begins_s + attempt.work_left / attempt.throughput
                self._expect(ends_s, self._finish, attempt)
                if self._policy.name not in BASELINES:
                    wait_s = WINDOW_S if attempt.trial_cpus else WARM_UP_S
                    self._expect(begins_s + wait_s, self._report, attempt)
            elif attempt.partner is None or _seniority(attempt) > _seniority(attempt.partner):
                self._expect(self._now_s + FAILURE_S, self._fail, attempt)
        self._physics.changed.clear()

    def _follow_nodes(self) -> None:
        """A round is due when a node is ready, and when one has been idle for long enough."""
        busy = {node for attempt in self._physics.attempts.values() for node in attempt.nodes}
        self._nodes.note_jobs(busy, self._now_s)
        changes_s = self._nodes.changes_s(self._policy.sleep_after_s)
        self._node_round_s = min(
            (at_s for at_s in changes_s if at_s > self._now_s), default=math.inf
        )

    # Rounds

    def _run_rounds(self) -> None:
        is_quiet = self._quiet_round_s <= self._now_s
        if is_quiet:
            self._quiet_round_s = math.inf
        is_due, self._round_is_due = self._round_is_due, False
        is_for_nodes = self._node_round_s <= self._now_s
        if not is_for_nodes and not ((is_due or is_quiet) and self._could_change()):
            return
        for _ in range(_MOST_ROUNDS_AT_ONCE):
            plan = self._round()
            self._round_is_due = False
            if not (plan.stops or (plan.wakes and not self._fleet.host_power.wake_s)):
                break
        has_acted = plan.starts or plan.stops or plan.limits
        turn_may_come = self._takes_turns and self._waiting and self._running
        if self._policy.name is PolicyName.GOGH:
            if is_due or has_acted or turn_may_come:
                self._quiet_round_s = self._now_s + QUIET_S
            self._quiet_round_s = min([self._quiet_round_s, *self._timeouts_s()])

    def _timeouts_s(self) -> Iterator[float]:
        """When a wait for a better card or a time limit ends, or a job counts as unreadable."""
        waits = (job for job in self._waiting.values() if not job.checkpointable)
        silent = (job for job in self._running.values() if not self._scenario.trace[job.id].reports)
        times_s = chain(
            (job.submitted_s + self._policy.longest_wait_s for job in waits),
            ((job.started_s or 0) + UNREADABLE_AFTER_S for job in silent if not job.throughput),
            self._timekeeper.last_chances_s(),
        )
        return (time_s for time_s in times_s if time_s > self._now_s)

    def _could_change(self) -> bool:
        if self._policy.name in BASELINES:
            could_start = bool(self._waiting) and (self._physics.free_gpus > 0 or self._preempts)
            return could_start or (self._shares_vary and bool(self._running))
        return bool(self._waiting or self._running)

    def _round(self) -> Plan:
        snapshot = self._snapshot()
        plan = decide(snapshot, self._estimate_cache, self._policy)
        if violations := validate(plan, snapshot):
            raise InvalidPlanError(f"at {self._now_s:.0f} s, {violations[0]}")
        if self._watch:
            self._watch(snapshot, plan)
        self._outcome.rounds += 1
        if self._accounts:
            self._accounts.note_turns(plan, self._now_s)
        self._reserve_for(plan.reserved_for)
        self._nodes.carry_out(plan, self._now_s)
        if not self._running:
            self._wait_reasons = dict(plan.waits)
        for change in plan.limits:
            job = self._running[change.job_id]
            self._running[job.id] = replace(job, too_low_limit_w=change.too_low_limit_w)
            self._physics.set_limit(change.job_id, change.setting.power_limit_w, self._now_s)
        for reshared in plan.shares:
            job, shares = self._running[reshared.job_id], _shares(reshared.placements)
            self._running[job.id] = replace(job, shares=shares)
            self._physics.set_shares(job.id, shares, self._now_s)
        for stop in plan.stops:
            job = replace(self._end(stop.job_id, is_moved=True), destination=stop.destination)
            self._requeue(replace(job, sharing_group=None) if stop.shares_no_more else job)
            self._moving.add(stop.job_id)
            self._outcome.moves += 1
        for start in plan.starts:
            self._start(start)
        if self._learner and self._hosts_matter:
            self._profiler.give_way(self._now_s)
        self._follow_changes()
        for job_id, given_back_s in self._timekeeper.revise(plan.slowdowns, self._now_s):
            self._running[job_id] = replace(self._running[job_id], given_back_s=given_back_s)
        return plan

    def _reserve_for(self, job_ids: frozenset[int]) -> None:
        for job_id in (job_ids ^ self._reserved_for) & self._waiting.keys():
            job = self._waiting[job_id]
            self._waiting[job_id] = replace(job, has_reservation=job_id in job_ids)
        self._reserved_for = job_ids

    def _snapshot(self) -> Snapshot:
        # A baseline stops no job, so it has no use for progress but to judge a deadline.
        is_followed = self._policy.name not in BASELINES
        for job_id, attempt in self._physics.attempts.items():
            if not is_followed and attempt.job.deadline_s is None:
                continue
            job, work_left = self._running[job_id], attempt.work_left_at(self._now_s)
            if work_left < (1 - _PROGRESS_STEP) * (job.remaining_work or 0.0):
                job.note_progress(work_left)
        return Snapshot(
            now_s=self._now_s,
            nodes=self._fleet.nodes,
            gpus=self._fleet.gpus,
            waiting=tuple(self._waiting.values()),
            running=tuple(self._running.values()),
            seed=self._scenario.seed * 1_000_003 + self._outcome.rounds,
            power_cap_w=self._scenario.power_cap_w,
            fair_shares=self._accounts.fair_shares(self._now_s) if self._accounts else {},
            sleepers=self._nodes.sleepers(self._now_s),
        )

    def _start(self, start: Start) -> None:
        job = self._waiting.pop(start.job_id)
        pause_s = self._policy.move_cost_s if job.id in self._moving else 0.0
        self._moving.discard(job.id)
        workload, spread = self._scenario.trace[job.id].workload, len(start.placements) > 1
        attempt = Attempt(
            job=job,
            gpu_ids=tuple(gpu for placement in start.placements for gpu in placement.gpu_ids),
            setting=replace(on_any_host(start.setting), workload=workload, spread=spread),
            true_floor=self._true_floors[job.id],
            work_left=self._work_left[job.id],
            started_s=self._now_s,
            works_from_s=self._now_s + pause_s,
            since_s=self._now_s,
            nodes=tuple(placement.node for placement in start.placements),
            shares=_shares(start.placements),
        )
        self._physics.start(attempt, self._now_s)
        self._timekeeper.start(attempt)


def _shares(placements: Sequence[Placement]) -> tuple[Share, ...]:
    return tuple(placement.share for placement in placements)


def _seniority(attempt: Attempt) -> tuple[float, int]:
    return attempt.started_s, attempt.job.id
