"""An adopted plan's hints are soft preferences, and measurements override them."""

import pytest

from scheduler.allocation.model.plan import HostPolicy
from scheduler.allocation.model.snapshot import Hint
from scheduler.catalog import Setting, Source
from scheduler.hosts.profile import Profile
from tests.allocation.scenes import HEAVY, job, node, places, plan_for, scene, shares
from tests.support.table_estimates import estimate_of

GPUS = node("a", "fast") + node("b", "slow")
SLOW = Hint(frozenset({"slow"}))
HUNGRY = Hint(cpus_per_gpu=10, memory_gb_per_gpu=40.0)


def on_slow(speed, source):
    return {Setting(HEAVY, "slow"): estimate_of(speed, 230, source)}


def test_a_hint_decides_between_types_that_the_estimates_put_close():
    guess = on_slow(26, Source.P2)
    assert places(plan_for(scene(GPUS, job(1)), guess)) == {1: "a0"}
    plan = plan_for(scene(GPUS, job(1, hint=SLOW)), guess)
    assert places(plan) == {1: "b0"}
    assert "the adopted plan prefers this type" in plan.starts[0].reason


@pytest.mark.parametrize("known", [on_slow(26, Source.MEASURED), on_slow(10, Source.P2)])
def test_a_measurement_or_a_clear_estimate_overrides_it(known):
    assert places(plan_for(scene(GPUS, job(1, hint=SLOW)), known)) == {1: "a0"}


def test_a_job_does_not_wait_for_the_type_that_it_is_hinted_to():
    snapshot = scene(GPUS, job(1, on="b0"), job(2, hint=SLOW))
    assert places(plan_for(snapshot, on_slow(26, Source.P2))) == {2: "a0"}


def test_a_hinted_share_is_given_only_from_what_the_node_can_spare():
    gpus = node("a", "fast", 4)
    plan = plan_for(scene(gpus, job(1, hint=HUNGRY)))
    assert shares(plan)[1][:2] == (10, 40.0)
    assert "the adopted plan" in plan.starts[0].share_reason
    full = plan_for(scene(gpus, job(1, hint=HUNGRY), job(2), job(3), job(4)))
    assert {share[:2] for share in shares(full).values()} == {(4, 16.0)}


def test_a_profile_the_user_and_the_policy_each_override_a_hinted_share():
    gpus, frugal = node("a", "fast", 4), Profile(by_cores=((1, 30),), best_seen=30)
    assert shares(plan_for(scene(gpus, job(1, hint=HUNGRY, profile=frugal))))[1].cpus == 4
    assert shares(plan_for(scene(gpus, job(1, hint=HUNGRY, cpus=2))))[1].cpus == 2
    fixed = plan_for(scene(gpus, job(1, hint=HUNGRY)), hosts=HostPolicy.PROPORTIONAL)
    assert shares(fixed)[1].cpus == 4
