"""One trace, given to the simulator and to the Django stack, leads to the same plans.

Both read the truth. The stack's clock, arrivals, progress and ends follow the simulation; who runs
where, at which limit and beside whom is for its own rounds to say, and its nodes to be told.
"""

from datetime import timedelta

from django.utils import timezone

from gogh_common.protocol import Outcome
from gogh_web.allocation import rounds
from gogh_web.catalog import serving
from gogh_web.jobs.models import Job
from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.model.plan import Policy
from scheduler.catalog import Observation, Setting, Workload
from scheduler.formats.traces import TraceJob
from scheduler.simulation.engine import Scenario, simulate
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.truth import Truth, unscoped
from tests.support.scripted_node import ScriptedNode, allocate

HEAVY, LIGHT = Workload("heavy"), Workload("light")
CLUSTER = {"v100": 2, "k80": 1}
TRUTH = Truth(
    [
        Observation(Setting(HEAVY, "v100", power_limit_w=100), 8.5, power_w=100),
        Observation(Setting(HEAVY, "v100", power_limit_w=250), 10, power_w=240),
        Observation(Setting(HEAVY, "k80"), 2, power_w=140),
        Observation(Setting(LIGHT, "v100"), 4, power_w=120),
        Observation(Setting(LIGHT, "k80"), 3.5, power_w=90),
        Observation(Setting(LIGHT, "k80", partner=LIGHT), 3.2, power_w=110),
    ]
)
TRACE = [
    TraceJob(0, HEAVY, 1, 20_000),
    TraceJob(10, HEAVY, 2, 9_000),
    TraceJob(20, LIGHT, 1, 6_000),
    TraceJob(30, LIGHT, 1, 5_000),
    TraceJob(9_000, HEAVY, 1, 12_000),
    TraceJob(9_010, HEAVY, 1, 30_000, min_throughput=9.5),
    TraceJob(9_020, HEAVY, 1, 50_000),
    TraceJob(9_030, LIGHT, 1, 2_000),
]


def site_wide(setting):
    return unscoped(Observation(setting, 0)).setting


class SiteWideTruth:
    def estimate(self, settings):
        return TRUTH.estimate([site_wide(each) for each in settings])


class Stack:
    """The live system, with its jobs known by their numbers in the trace."""

    def __init__(self, submit, monkeypatch):
        self.submit = submit
        self.origin = self.now = timezone.now()
        self.nodes = [
            ScriptedNode(f"{name}-0", count * [name], limits=TRUTH.min_limit_w(name) is not None)
            for name, count in CLUSTER.items()
        ]
        self.ids = {}
        self.plans = []
        decide = rounds.decide
        monkeypatch.setattr(timezone, "now", lambda: self.now)
        monkeypatch.setattr(serving, "EstimateCache", lambda _: EstimateCache(SiteWideTruth()))
        monkeypatch.setattr(
            rounds, "decide", lambda *given: self.plans.append(decide(*given)) or self.plans[-1]
        )

    def follow(self, snapshot):
        self.now = self.origin + timedelta(seconds=snapshot.now_s)
        running = {self.ids[job.id]: job for job in snapshot.running}
        for node in self.nodes:
            for job_id in list(node.attempts):
                if job_id in running:
                    work = TRACE[running[job_id].id].work
                    node.update(job_id, work_done=work - running[job_id].remaining_work)
                else:
                    has_left = node.assignments[job_id].vacate
                    node.end(job_id, Outcome.STOPPED if has_left else Outcome.EXITED)
            if node.attempts:
                node.report()
        for job in snapshot.waiting:
            if job.id not in self.ids:
                self.arrive(job.id)

    def arrive(self, number):
        job = TRACE[number]
        self.ids[number] = self.submit(
            model=job.workload.model,
            gpus=job.gpus,
            total_work=job.work,
            min_throughput=job.min_throughput,
            checkpointable=True,
            directory="/shared",
        )
        submitted_at = self.origin + timedelta(seconds=job.arrival_s)
        Job.objects.filter(pk=self.ids[number]).update(submitted_at=submitted_at)

    def round(self):
        allocate()
        plan = self.plans[-1]
        if plan.starts or plan.stops or plan.limits:
            for node in self.nodes:
                node.obey()
        return plan


def outline(plan, number_of):
    return {
        "starts": {
            number_of(each.job_id): (
                site_wide(each.setting),
                [(placement.node, len(placement.gpu_ids)) for placement in each.placements],
                None if each.partner_job_id is None else number_of(each.partner_job_id),
            )
            for each in plan.starts
        },
        "limits": {number_of(each.job_id): site_wide(each.setting) for each in plan.limits},
        "stops": {number_of(each.job_id) for each in plan.stops},
        "waits": {number_of(each.job_id) for each in plan.waits},
    }


def test_the_simulator_and_the_stack_make_the_same_plans(submit, monkeypatch):
    seen = []
    simulate(
        Scenario(Fleet(CLUSTER, TRUTH), TRACE), Policy(), watch=lambda *each: seen.append(each)
    )
    starts = [start for _, plan in seen for start in plan.starts]
    assert any(start.partner_job_id is not None for start in starts)
    assert any(start.setting.power_limit_w for start in starts)
    assert any(plan.stops for _, plan in seen)
    assert any(plan.waits for _, plan in seen)

    stack = Stack(submit, monkeypatch)
    for snapshot, plan in seen:
        stack.follow(snapshot)
        numbers = {job_id: number for number, job_id in stack.ids.items()}
        assert outline(stack.round(), numbers.get) == outline(plan, int), snapshot.now_s
