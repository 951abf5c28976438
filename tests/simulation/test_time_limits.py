"""No job runs past its limit that would have fitted on its fastest type, alone and uncapped."""

import random
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.allocation.model.plan import Policy, PolicyName
from scheduler.catalog import Observation, Setting, Workload
from scheduler.formats.traces import TraceJob
from scheduler.simulation import engine
from scheduler.simulation.engine import Scenario, simulate
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.truth import Truth

WORKLOADS = [Workload(name, 8) for name in "abc"]
TYPES = {"v100": 250, "p100": 250, "k80": 150}


def random_site(seed, factors):
    """Jobs that can share, move and be capped, of which half keep their work to themselves."""
    dice, rows = random.Random(seed), []
    for workload in WORKLOADS:
        for gpu_type, most_w in TYPES.items():
            alone, speed = Setting(workload, gpu_type), dice.uniform(2, 20)
            rows.append(Observation(alone, speed, power_w=0.9 * most_w))
            capped = replace(alone, power_limit_w=125)
            rows.append(Observation(capped, speed * dice.uniform(0.7, 1), power_w=120))
            for partner in WORKLOADS:
                shared = replace(alone, partner=partner)
                rows.append(Observation(shared, speed * dice.uniform(0.5, 0.9), power_w=most_w))
    fleet, trace = Fleet({name: dice.randint(1, 2) for name in TYPES}, Truth(rows)), []
    for number in range(14):
        workload, fastest_s = dice.choice(WORKLOADS), dice.uniform(20, 3000)
        job = TraceJob(
            number * dice.uniform(0, 400),
            workload,
            1,
            fastest_s * max(fleet.true_speeds(workload, 1).values()),
            time_limit_s=fastest_s * dice.uniform(*factors),
            checkpointable=dice.random() < 0.5,
            command=dice.choice([(), ("python", "train.py")]),
        )
        trace.append(job)
    return Scenario(fleet, trace, seed, power_cap_w=dice.choice([None, None, 600]))


@settings(max_examples=30, deadline=None, database=None)
@given(st.integers(0, 2**32), st.sampled_from(PolicyName))
def test_no_job_is_killed_that_would_have_fitted(seed, name):
    summary = simulate(random_site(seed, (1.01, 1.5)), Policy(name)).summary()
    assert (summary.jobs_finished, summary.over_time_limit) == (14, 0)


def test_a_job_that_fits_nowhere_gets_no_more_than_it_lost():
    summary = simulate(random_site(0, (0.5, 0.8)), Policy()).summary()
    assert (summary.over_time_limit, summary.over_time_limit_but_fitted) == (14, 0)


def test_with_no_time_given_back_the_count_shows_it(monkeypatch):
    decide = engine.decide
    monkeypatch.setattr(engine, "decide", lambda *given: replace(decide(*given), slowdowns={}))
    assert simulate(random_site(0, (1.01, 1.5)), Policy()).summary().over_time_limit_but_fitted
