from scheduler.catalog import Setting
from tests.allocation.scenes import HEAVY, job, node, places, plan_for, reason, scene
from tests.support.table_estimates import estimate_of

TWO_NODES = node("a", "fast", 4) + node("b", "fast", 4)
SCALING = {
    Setting(HEAVY, "fast", 2): estimate_of(57, 230),
    Setting(HEAVY, "fast", 4): estimate_of(100, 230),
    Setting(HEAVY, "fast", 4, spread=True): estimate_of(70, 230),
    Setting(HEAVY, "fast", 8, spread=True): estimate_of(120, 230),
}


def test_a_job_larger_than_a_node_starts_in_equal_parts_or_not_at_all():
    gang = job(1, gpus=8, max_nodes=2)
    (start,) = plan_for(scene(TWO_NODES, gang), SCALING).starts
    assert sorted((each.node, len(each.gpu_ids)) for each in start.placements) == [
        ("a", 4),
        ("b", 4),
    ]
    assert start.setting.spread

    plan = plan_for(scene(TWO_NODES, job(9, on="b3"), gang, job(2)), SCALING)
    assert places(plan) == {}
    assert "GPUs on a and b are reserved for it" in reason(plan, 1)


def test_a_job_is_spread_only_when_no_one_node_has_room():
    gang = job(1, gpus=4, max_nodes=2)
    assert len(plan_for(scene(TWO_NODES, gang), SCALING).starts[0].placements) == 1
    busy = job(8, on="a0"), job(9, on="b0")
    assert len(plan_for(scene(TWO_NODES, *busy, gang), SCALING).starts[0].placements) == 2


def test_the_dial_and_the_scaling_choose_the_count_within_a_range():
    def count(**policy):
        snapshot = scene(TWO_NODES, job(1, max_gpus=8, max_nodes=2))
        return plan_for(snapshot, SCALING, **policy).starts[0].setting.gpus

    assert [count(speed_price_w=dial) for dial in (0, 100, 500, 50_000)] == [1, 2, 4, 8]


def test_a_range_takes_no_more_than_its_least_while_others_would_wait():
    jobs = job(1, max_gpus=4), job(2), job(3), job(4)
    plan = plan_for(scene(node("a", "fast", 4), *jobs), SCALING, speed_price_w=5000)
    assert [start.setting.gpus for start in plan.starts] == [1, 1, 1, 1]


def test_a_floor_can_call_for_more_gpus():
    plan = plan_for(scene(TWO_NODES, job(1, max_gpus=4, min_throughput=80.0)), SCALING)
    assert plan.starts[0].setting.gpus == 4
