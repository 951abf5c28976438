import shlex
from itertools import count

import pytest

from scheduler.catalog import TRAFFIC_UNIT, Observation, Setting, Source
from scheduler.identity.invocations import invocation_of
from scheduler.identity.registry import Registry


class Lab:
    def __init__(self):
        self.registry, self.ids = Registry(), count(1)

    def label(self, line):
        return self.registry.label(invocation_of(shlex.split(line)))

    def run(
        self, line, speed, gpu_type="v100", unit="steps", traffic_gb_s=None, watts=None, **setting
    ):
        place = Setting(self.label(line), gpu_type, **setting)
        row = Observation(
            place, speed, unit, watts, source=Source.MEASURED, traffic_gb_s=traffic_gb_s
        )
        return self.registry.recognise(next(self.ids), invocation_of(shlex.split(line)), row)


@pytest.fixture
def lab():
    return Lab()


def test_runs_that_agree_are_one_workload(lab):
    assert {lab.run("bash run.sh", speed).name for speed in (10, 11, 8.5)} == {"run.sh"}


def test_a_job_that_disagrees_becomes_its_own_workload_and_the_next_follows_it(lab):
    lab.run("python t.py", 10)
    assert lab.run("python t.py", 25).name == "t.py (as in job 2)"
    assert lab.label("python t.py").name == "t.py (as in job 2)"


def test_a_label_that_hides_several_workloads_promises_none_and_knows_each_again(lab):
    fast, slow, again = (lab.run("bash run.sh", speed) for speed in (10, 2, 10.4))
    assert again == fast != slow
    assert lab.label("bash run.sh").name == "run.sh (not yet known)"
    assert lab.run("bash run.sh", 2.1) == slow
    assert lab.run("bash run.sh", 2, "k80") not in (fast, slow)


@pytest.mark.parametrize(
    ("speed", "setting", "agrees"),
    [
        (6, {"power_limit_w": 100, "cpus": 4}, True),
        (20, {"power_limit_w": 100, "cpus": 4}, False),
        (5, {"cpus": 2}, True),
        (2, {"cpus": 2}, False),
        (19, {"cpus": 8}, True),
        (5, {}, True),
        (2, {}, False),
        (2, {"cpus": 4, "memory_gb": 8}, True),
        (0.5, {"cpus": 4, "gpu_type": "k80"}, True),
        (38, {"cpus": 4, "gpus": 4}, True),
    ],
)
def test_a_speed_is_judged_by_what_its_setting_allows(lab, speed, setting, agrees):
    first = lab.run("python t.py", 10, cpus=4)
    assert (lab.run("python t.py", speed, **setting) == first) is agrees


def test_a_silent_job_is_compared_by_its_traffic(lab):
    first = lab.run("bash run.sh", 10, traffic_gb_s=400)
    assert lab.run("bash run.sh", 410, unit=TRAFFIC_UNIT) == first
    assert lab.run("bash run.sh", 90, unit=TRAFFIC_UNIT) != first


def test_an_argument_stops_counting_once_three_values_ran_alike(lab):
    names = [lab.run(f"python t.py --model a --shard {n}", 10 + n / 10).name for n in range(3)]
    assert names == ["t.py model=a shard=0", "t.py model=a shard=1", "t.py model=a"]
    assert lab.label("python t.py --model a --shard 99").name == "t.py model=a"


def test_it_counts_again_and_for_good_once_a_value_runs_differently(lab):
    for n in range(3):
        lab.run(f"python t.py --knob {n}", 10)
    assert lab.run("python t.py --knob 50", 2).name == "t.py knob=50"
    assert lab.run("python t.py --knob 3", 10).name == "t.py knob=3"


def test_models_that_happen_to_run_alike_stay_apart(lab):
    assert len({lab.run(f"python t.py --model {name}", 10) for name in "abcd"}) == 4


def test_a_name_that_chooses_the_work_is_found_out(lab):
    lab.run("python t.py --name small --lr 0.1 --seed 1", 10)
    lab.run("python t.py --name small --lr 0.2 --seed 2", 10)
    assert lab.run("python t.py --name big --lr 0.3 --seed 3", 2).name == "t.py name=big"
    assert lab.label("python t.py --name big --lr 0.4").name == "t.py name=big"


def test_a_lower_limit_explains_no_more_than_the_watts_that_it_took_away(lab):
    first = lab.run("python t.py", 20, watts=150)
    assert lab.run("python t.py", 15, watts=125, power_limit_w=125) == first
    assert lab.run("python t.py", 4, watts=100, power_limit_w=100) != first


def test_a_label_recovers_from_one_odd_job(lab):
    for speed in (10, 3, 10):
        lab.run("python t.py", speed)
    later = [lab.run("python t.py", *each) for each in [(10, "v100"), (2, "k80")] * 5]
    assert len(set(later[-4:])) == 1
    assert lab.label("python t.py") == later[-1]


def test_a_job_that_was_only_slow_to_start_rejoins_its_label(lab):
    label, invocation = lab.run("python t.py", 10), invocation_of(["python", "t.py"])
    apart = lab.registry.recognise(2, invocation, Observation(Setting(label, "v100"), 6))
    again = lab.registry.recognise(2, invocation, Observation(Setting(apart, "v100"), 9.8))
    assert again == label != apart
