"""The factor by which default placement would have cost more, and the saving that it claims."""

from statistics import fmean

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gogh_web.catalog import serving, store
from gogh_web.jobs.models import Attempt
from scheduler.catalog import Observation, Setting, Workload
from scheduler.simulation.truth import Truth
from tests.support.scripted_node import ScriptedNode, allocate
from tests.web.planning import carry_out, limit, start

NET = Workload("net")
# Joules a step: 20 on a V100, 15 at its limit or beside another, and 60 on a K80.
ROWS = [
    Observation(Setting(NET, "v100"), 10, power_w=200),
    Observation(Setting(NET, "v100", power_limit_w=120), 8, power_w=120),
    Observation(Setting(NET, "v100", partner=NET), 8, power_w=240),
    Observation(Setting(NET, "v100", gpus=2), 16, power_w=200),
    Observation(Setting(NET, "k80"), 2, power_w=120),
]


def factor(job):
    return Attempt.objects.get(job=job, ended_at=None).default_energy_factor


def about(value):
    return pytest.approx(value, rel=0.01)


@pytest.fixture
def node():
    store.add(ROWS)
    return ScriptedNode("node-a", ["v100"], limits=True)


def test_cards_count_by_their_number_and_only_if_the_job_may_use_them(node, submit):
    old = ScriptedNode("node-b", 3 * ["k80"])
    job = submit(model="net")
    carry_out(start(job, node))
    assert factor(job) == about((20 + 3 * 60) / 4 / 20)

    old.row.gpus.filter(index=0).update(drained="Its fan is broken.")
    carry_out()
    assert factor(job) == about((20 + 2 * 60) / 3 / 20)


@pytest.mark.parametrize("needs", [{"gpu_types": ["v100"]}, {"gpu_memory_gb": 14}, {"gpus": 2}])
def test_a_job_that_no_other_card_could_take_saves_nothing(submit, needs):
    store.add(ROWS)
    node = ScriptedNode("node-a", 2 * ["v100"])
    ScriptedNode("node-b", ["k80"])
    job = submit(model="net", **needs)
    carry_out(start(job, node, gpus=range(needs.get("gpus", 1))))
    assert factor(job) == about(1)


def test_it_follows_the_limit(node, submit):
    job = submit(model="net")
    carry_out(start(job, node, limit_w=120))
    assert factor(job) == about(20 / 15)
    carry_out(limit(job, None))
    assert factor(job) == about(1)


def test_it_follows_a_partner_that_comes_and_goes(node, submit):
    host, guest = (submit(model="net", may_share=True, gpu_memory_gb=4) for _ in range(2))
    carry_out(start(host, node))
    carry_out(start(guest, node, partner=host))
    assert [factor(host), factor(guest)] == 2 * [about(20 / 15)]
    node.obey()
    node.end(guest)
    carry_out()
    assert factor(host) == about(1)


def test_a_guess_claims_nothing_until_the_job_is_measured(node, submit):
    ScriptedNode("node-b", ["k80"])
    job = submit(model="never seen")
    carry_out(start(job, node))
    node.obey()
    assert factor(job) is None
    node.measure(job, 5.0)
    node.report()
    carry_out()
    assert factor(job) > 1


def test_a_steady_round_neither_estimates_nor_writes_nor_queries_by_job(submit, monkeypatch):
    store.add(ROWS)
    node = ScriptedNode("node-a", 6 * ["v100"])
    counts, asked = [], []
    for jobs in (1, 5):
        for _ in range(jobs):
            submit(model="net")
        node.start_jobs()
        allocate()
        with monkeypatch.context() as patch, CaptureQueriesContext(connection) as queries:
            patch.setattr(
                serving.current().estimate_cache, "estimate", lambda new: asked.extend(new) or []
            )
            allocate()
        assert not asked
        assert not [each for each in queries if "SET default_energy_factor" in each["sql"]]
        counts.append(len(queries))
    assert counts[0] == counts[1]
    assert Attempt.objects.filter(default_energy_factor__gt=0).count() == 6


def rows_of(model, speed, slowdown, power_w):
    workload = Workload(model)
    return [
        Observation(Setting(workload, "v100", power_limit_w=250), speed, power_w=power_w),
        Observation(Setting(workload, "v100", power_limit_w=100), 0.75 * speed, power_w=100),
        Observation(Setting(workload, "k80"), speed / slowdown, power_w=0.62 * power_w),
    ]


def test_the_claimed_saving_is_near_the_true_one_in_sign_and_size(submit):
    """The estimator knows other workloads, and of this one only what its jobs report."""
    store.add(rows_of("a", 4, 3.5, 180) + rows_of("b", 30, 5, 230) + rows_of("c", 9, 4.2, 200))
    truth = Truth(rows_of("net", 12, 4.6, 215))
    nodes = {
        "v100": ScriptedNode("new", ["v100"], limits=True),
        "k80": ScriptedNode("old", ["k80"]),
    }

    def joules_a_step(setting):
        (true,) = truth.estimate([setting])
        return true.power_w / true.throughput

    default_j = fmean(joules_a_step(Setting(NET, gpu_type)) for gpu_type in nodes)
    signs = set()
    for gpu_type, node in nodes.items():
        job = submit(model="net")
        assert node.start_jobs() == [job]
        for _ in range(2):  # A measured speed may earn it another limit.
            limit_w = node.assignments[job].power_limit_w
            (true,) = truth.estimate([Setting(NET, gpu_type, power_limit_w=limit_w)])
            node.measure(job, true.throughput, power_w=true.power_w, power_limit_w=limit_w)
            node.report()
            node.start_jobs()
        used_j = joules_a_step(
            Setting(NET, gpu_type, power_limit_w=node.assignments[job].power_limit_w)
        )
        assert used_j * (factor(job) - 1) == pytest.approx(default_j - used_j, rel=0.2)
        signs.add(factor(job) > 1)
    assert signs == {True, False}
