import random

import pytest

from scheduler.catalog import TRAFFIC_UNIT, Observation, Setting, Source, Workload
from scheduler.counters import ASSUMED_ERROR, check_counters

SPEEDS = {"k80": 2.0, "p100": 5.0, "v100": 9.0}


def printed(model, gpu_type, gb_per_step, speed=None, **setting):
    speed = speed or SPEEDS[gpu_type]
    where = Setting(Workload(model), gpu_type, **setting)
    return Observation(where, speed, source=Source.MEASURED, traffic_gb_s=speed * gb_per_step)


def site(errors, factors=None, workloads=60):
    chance = random.Random(1)
    return [
        printed(
            f"model-{number}",
            name,
            (number + 1) * (factors or {}).get(name, 1) * chance.lognormvariate(0, error),
        )
        for number in range(workloads)
        for name, error in errors.items()
    ]


@pytest.mark.parametrize("error", [0.1, 0.3])
def test_the_error_is_the_difference_in_bytes_per_step_between_types(error):
    for check in check_counters(site(dict.fromkeys(SPEEDS, error)))[""].values():
        assert check.workloads == 60
        assert check.error == pytest.approx(error, rel=0.3)
        assert check.in_use


def test_one_bad_counter_is_turned_off_and_the_others_are_not_blamed():
    checks = check_counters(site({"k80": 0.9, "p100": 0.05, "v100": 0.05}))[""]
    assert [check.in_use for check in checks.values()] == [False, True, True]
    assert checks["v100"].error < 0.1


def test_a_counter_that_always_reads_high_is_corrected_and_kept():
    checks = check_counters(site(dict.fromkeys(SPEEDS, 0.05), {"v100": 2.0}))[""]
    assert checks["v100"].factor / checks["k80"].factor == pytest.approx(2.0, rel=0.05)
    assert checks["v100"].error < 0.1
    assert checks["v100"].in_use


def test_a_counter_that_does_not_follow_the_power_limit_is_turned_off():
    rows = [
        printed(model, "v100", 100 / speed, speed, power_limit_w=limit_w)
        for model in "abcde"
        for limit_w, speed in ((None, 9.0), (150.0, 7.0), (100.0, 5.0))
    ]
    check = check_counters(rows)[""]["v100"]
    assert (check.workloads, check.error, check.limit_workloads) == (0, None, 5)
    assert not check.in_use


def test_a_few_labels_that_hide_two_workloads_do_not_spoil_the_check():
    rows = site(dict.fromkeys(SPEEDS, 0.1), workloads=20)
    for limit_w, odd_one in ((200.0, 1), (150.0, 40)):
        rows += [printed(model, "k80", 1, power_limit_w=limit_w) for model in "abcd"]
        rows += [printed(model, "k80", odd_one, power_limit_w=limit_w) for model in "xy"]
    rows += [printed(model, "v100", 100) for model in "xy"]
    for check in check_counters(rows)[""].values():
        assert check.in_use
        assert check.error < 0.25
        assert check.factor == pytest.approx(1, abs=0.07)


def test_two_workloads_are_too_few_to_turn_a_counter_off():
    rows = [printed("a", "k80", 1), printed("a", "v100", 9)]
    rows += [printed("b", "k80", 9), printed("b", "v100", 1)]
    check = check_counters(rows)[""]["v100"]
    assert check.in_use
    assert ASSUMED_ERROR < check.expected_error < check.error


def test_only_like_is_compared_with_like():
    silent = Observation(Setting(Workload("a"), "p100"), 50.0, TRAFFIC_UNIT, source=Source.COUNTERS)
    rows = [
        printed("a", "k80", 1),
        printed("a", "v100", 4, gpus=4),
        printed("a", "v100", 3, partner=Workload("b")),
        printed("a", "v100", float("nan")),
        printed("b", "v100", 7),
        silent,
    ]
    checks = check_counters(rows)[""]
    assert list(checks) == ["k80", "p100", "v100"]
    for check in checks.values():
        assert (check.workloads, check.error, check.in_use) == (0, None, True)
        assert check.expected_error == pytest.approx(ASSUMED_ERROR)
