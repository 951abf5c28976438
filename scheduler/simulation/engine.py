"""Replays a trace: discrete events, with the live system's `decide` after each."""

import math
from collections.abc import Callable
from dataclasses import replace

from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.decide import decide
from scheduler.allocation.model.plan import HostPolicy, Plan, Policy, PolicyName
from scheduler.allocation.model.snapshot import Snapshot
from scheduler.allocation.model.validate import validate
from scheduler.simulation.accounts import Accounts
from scheduler.simulation.jobs import Jobs
from scheduler.simulation.learning import Learner
from scheduler.simulation.outcome import Outcome
from scheduler.simulation.scenario import Scenario
from scheduler.simulation.sleeping import SleepingNodes
from scheduler.simulation.yardsticks import as_simulated

__all__ = ["InvalidPlanError", "Scenario", "Simulation", "Watcher", "simulate"]

# The live system also has rounds by the clock. Here one follows each long silence.
QUIET_S = 900.0
_MOST_ROUNDS_AT_ONCE = 8

Watcher = Callable[[Snapshot, Plan], None]


class InvalidPlanError(Exception):
    """The allocator made a plan that `validate` refuses."""


def simulate(
    scenario: Scenario, policy: Policy, learner: Learner | None = None, watch: Watcher | None = None
) -> Outcome:
    """With no learner, the policy reads the truth. `watch` is shown every round."""
    return Simulation(scenario, policy, learner, watch).run()


class Simulation:
    """What `simulate` runs, for a caller that wants to look at it part of the way."""

    def __init__(
        self, scenario: Scenario, policy: Policy, learner: Learner | None, watch: Watcher | None
    ) -> None:
        fleet, trace = scenario.fleet, scenario.trace
        policy = replace(as_simulated(policy), solver_time_limit_s=None)
        self._scenario = scenario
        self._policy = policy
        self._watch = watch
        self._estimate_cache = learner.estimate_cache if learner else EstimateCache(fleet.truth)
        self._jobs = Jobs(scenario, policy, learner)
        begin_s = min(job.arrival_s for job in trace)
        self._nodes = SleepingNodes(fleet.host_power, fleet.gpus, begin_s)
        self._outcome = self._jobs.outcome
        self._outcome.sleeps = self._nodes.sleeps
        self._shares_vary = fleet.truth.hosts_matter and policy.hosts is not HostPolicy.PROPORTIONAL
        has_users = len({job.user for job in trace}) > 1
        self._accounts = Accounts(policy.half_life_s) if has_users else None
        self._wait_reasons: dict[int, str] = {}
        self._quiet_round_s = math.inf
        self._node_round_s = math.inf

    def run(self, until_s: float = math.inf) -> Outcome:
        """The outcome so far. Another call goes on from there."""
        jobs = self._jobs
        while jobs.awaited:
            now_s = min(jobs.next_event_s(), self._quiet_round_s, self._node_round_s)
            if now_s == math.inf:
                self._note_unfinished()
                break
            if now_s > until_s:
                break
            jobs.advance_to(now_s)
            self._run_rounds(now_s)
            if self._scenario.fleet.host_power.may_sleep:
                self._follow_nodes(now_s)
            if self._accounts:
                self._accounts.note_holdings(jobs.running.values(), now_s)
        return self._outcome

    def _note_unfinished(self) -> None:
        self._outcome.unfinished |= dict.fromkeys(self._jobs.running, "would run for ever")
        for job_id in self._jobs.waiting:
            reason = self._wait_reasons.get(job_id, "no round placed it")
            self._outcome.unfinished[job_id] = f"was left waiting: {reason}"

    def _follow_nodes(self, now_s: float) -> None:
        """A round is due when a node is ready, and when one has been idle for long enough."""
        busy = {node for each in self._jobs.physics.attempts.values() for node in each.nodes}
        self._nodes.note_jobs(busy, now_s)
        changes_s = self._nodes.changes_s(self._policy.sleep_after_s)
        self._node_round_s = min((at_s for at_s in changes_s if at_s > now_s), default=math.inf)

    def _run_rounds(self, now_s: float) -> None:
        jobs, is_quiet = self._jobs, self._quiet_round_s <= now_s
        if is_quiet:
            self._quiet_round_s = math.inf
        is_due, jobs.round_is_due = jobs.round_is_due, False
        is_for_nodes = self._node_round_s <= now_s
        if not is_for_nodes and not ((is_due or is_quiet) and self._could_change()):
            return
        for _ in range(_MOST_ROUNDS_AT_ONCE):
            plan = self._round(now_s)
            jobs.round_is_due = False
            if not (plan.stops or (plan.wakes and not self._scenario.fleet.host_power.wake_s)):
                break
        has_acted = plan.starts or plan.stops or plan.limits
        turn_may_come = jobs.takes_turns and jobs.waiting and jobs.running
        if self._policy.name is PolicyName.GOGH:
            if is_due or has_acted or turn_may_come:
                self._quiet_round_s = now_s + QUIET_S
            self._quiet_round_s = min([self._quiet_round_s, *jobs.timeouts_s()])

    def _could_change(self) -> bool:
        jobs = self._jobs
        if jobs.is_baseline:
            could_start = bool(jobs.waiting) and (jobs.physics.free_gpus > 0 or jobs.preempts)
            return could_start or (self._shares_vary and bool(jobs.running))
        return bool(jobs.waiting or jobs.running)

    def _round(self, now_s: float) -> Plan:
        snapshot = self._snapshot(now_s)
        plan = decide(snapshot, self._estimate_cache, self._policy)
        if violations := validate(plan, snapshot):
            raise InvalidPlanError(f"at {now_s:.0f} s, {violations[0]}")
        if self._watch:
            self._watch(snapshot, plan)
        self._outcome.rounds += 1
        if self._accounts:
            self._accounts.note_turns(plan, now_s)
        self._nodes.carry_out(plan, now_s)
        if not self._jobs.running:
            self._wait_reasons = dict(plan.waits)
        self._jobs.carry_out(plan)
        return plan

    def _snapshot(self, now_s: float) -> Snapshot:
        self._jobs.note_progress()
        return Snapshot(
            now_s=now_s,
            nodes=self._scenario.fleet.nodes,
            gpus=self._scenario.fleet.gpus,
            waiting=tuple(self._jobs.waiting.values()),
            running=tuple(self._jobs.running.values()),
            seed=self._scenario.seed * 1_000_003 + self._outcome.rounds,
            power_cap_w=self._scenario.power_cap_w,
            fair_shares=self._accounts.fair_shares(now_s) if self._accounts else {},
            sleepers=self._nodes.sleepers(now_s),
        )
