"""The search, on modelled jobs and a modelled clock."""

import dataclasses
import itertools

import pytest

from gogh_agent.devices.energy import Load
from gogh_agent.measure.profiling.contention import Ticks, is_crowded
from gogh_agent.measure.profiling.profiler import LONGEST_S, LONGEST_WAIT_S, CoreBudget, Profiler
from gogh_agent.measure.speed.progress_events import ProgressEvent
from gogh_agent.measure.speed.speed_samples import Setting, SpeedSampleBuilder


class Job:
    """A GPU behind a queue of batches, which its cores fill at `per_core` a second each."""

    def __init__(self, room, gpu=20.0, per_core=100.0, workers=4):
        self.room, self.gpu, self.per_core, self.workers = room, gpu, per_core, workers
        self.profiler = Profiler(SpeedSampleBuilder([], 0.0, lambda *times_s: Load()).describe)
        self.setting = Setting()
        self.time_s = self.queued = self.lost_s = 0.0
        self.tried = set()

    def step_s(self, cpus):
        feed = self.per_core * cpus
        step_s = max(1 / self.gpu, (1 - self.queued) / feed)
        self.queued = min(2 * self.workers, self.queued + feed * step_s - 1)
        return step_s

    def run(self, until=lambda: False):
        while not until():
            self.profiler.update(self.room, self.time_s, is_steady=True)
            if self.profiler.is_over:
                break
            cpus = self.profiler.wanted_cpus or self.room.base
            self.tried.add(cpus)
            start_s, steps = self.time_s, 0
            while self.time_s < start_s + 0.2:
                self.time_s += self.step_s(cpus)
                steps += 1
            event = ProgressEvent(0, start_s, self.time_s, steps, "steps", None, None, False)
            self.lost_s += self.profiler.loss_s(event)
            self.profiler.add(event, dataclasses.replace(self.setting, cpus=cpus), self.workers)
        return self

    def run_into_a_probe(self):
        self.run(until=lambda: self.profiler.wanted_cpus)
        began_s = self.time_s
        return self.run(until=lambda: self.time_s > began_s + 3)

    @property
    def speeds(self):
        return {window.cpus: window.throughput for window in self.profiler.windows}


@pytest.mark.parametrize("needed", [1, 2, 5, 9, 14, 22, 40])
def test_the_search_finds_the_fewest_cores_that_hold_the_speed(needed):
    job = Job(CoreBudget(6, 24), per_core=20 / needed).run()
    for cpus, speed in job.speeds.items():
        assert speed == pytest.approx(20 * min(1, cpus / needed), rel=0.03)
    peak = max(job.speeds.values())
    fewest = min(cpus for cpus, speed in job.speeds.items() if speed >= 0.9 * peak)
    assert 0.8 * min(needed, 24) <= fewest <= 1.1 * needed
    assert len(job.tried) <= 7
    assert all(window.probe for window in job.profiler.windows)
    assert job.profiler.wanted_cpus is None


def test_the_time_that_probes_cost_is_counted():
    job, steps = Job(CoreBudget(8, 8), per_core=4), []
    step_s = job.step_s
    job.step_s = lambda cpus: steps.append(cpus) or step_s(cpus)
    job.run()
    assert job.lost_s == pytest.approx(job.time_s - len(steps) / 20, rel=0.02)
    assert job.lost_s > 0.5


def test_a_job_that_needs_fewer_cores_than_it_has_borrows_none():
    assert Job(CoreBudget(8, 32)).run().tried == {8, 4, 2, 1}


def test_a_long_queue_is_not_taken_for_speed():
    job = Job(CoreBudget(2, 2), per_core=16, workers=16).run()
    assert job.speeds == pytest.approx({2: 20, 1: 16}, rel=0.02)


def test_a_loader_that_delivers_in_bursts_is_measured_truly():
    job, steps = Job(CoreBudget(2, 2), workers=8), itertools.count()
    job.step_s = lambda cpus: 0.02 if next(steps) % 8 else 2 / cpus - 0.14
    assert job.run().speeds == pytest.approx({2: 8, 1: 4}, rel=0.05)


def test_a_job_with_slow_steps_gets_longer_windows():
    job = Job(CoreBudget(2, 2), gpu=0.2, per_core=0.1, workers=1).run()
    assert job.speeds == pytest.approx({2: 0.2, 1: 0.1})
    assert all(window.duration_s * window.throughput > 5.9 for window in job.profiler.windows)


def test_warming_up_is_not_taken_for_sensitivity():
    job = Job(CoreBudget(1, 4))
    job.step_s = lambda cpus: 1 / min(20, 10 + job.time_s / 4)
    speeds = job.run().speeds
    assert len(speeds) > 1
    assert min(speeds.values()) > 0.93 * max(speeds.values())


def test_a_job_whose_speed_never_settles_gives_nothing_in_bounded_time():
    job = Job(CoreBudget(2, 2))
    job.step_s = lambda cpus: 1 / (20 * 1.012**job.time_s)
    assert job.run().speeds == {}
    assert job.time_s < LONGEST_S / 2


def test_a_probe_during_which_the_limit_changed_is_taken_again():
    job = Job(CoreBudget(2, 2)).run_into_a_probe()
    job.gpu, job.setting = 10, Setting(power_limit_w=150, limit_since_s=job.time_s)
    assert job.run().speeds == pytest.approx({2: 10, 1: 10})
    assert {window.power_limit_w for window in job.profiler.windows} == {150}


def test_a_new_share_starts_the_search_again():
    job = Job(CoreBudget(8, 8)).run_into_a_probe()
    job.room = CoreBudget(2, 2)
    assert job.run().speeds.keys() == {1, 2}


def test_cores_that_a_new_assignment_took_are_not_waited_for():
    job = Job(CoreBudget(1, 4), per_core=5).run()
    assert job.speeds.keys() == {1, 2, 3, 4}
    job = Job(CoreBudget(1, 4), per_core=5)
    job.run(until=lambda: job.profiler.wanted_cpus == 4).room = CoreBudget(1, 2)
    assert job.run().speeds.keys() == {1, 2}


def test_a_partner_ends_the_search_and_the_probe_that_it_disturbed():
    job = Job(CoreBudget(2, 2)).run_into_a_probe()
    job.setting = Setting(partner="other")
    assert job.run().speeds == {}


def test_an_evaluation_starts_the_window_again():
    job = Job(CoreBudget(2, 2), per_core=10).run_into_a_probe()
    job.time_s = resumed_s = job.time_s + 5
    job.queued = 8
    job.run(until=lambda: job.profiler.wanted_cpus is None)
    assert job.time_s > resumed_s + 5
    assert job.run().speeds == pytest.approx({2: 20, 1: 10})


def test_a_probe_on_cores_that_outsiders_took_is_taken_again():
    job = Job(CoreBudget(1, 2), per_core=10).run_into_a_probe()
    job.room, job.per_core = CoreBudget(1, 2, is_crowded=True), 5
    job.run(until=lambda: job.profiler.wanted_cpus is None)
    job.room, job.per_core = CoreBudget(1, 2), 10
    assert job.run().speeds == pytest.approx({1: 10, 2: 20}, rel=0.02)


@pytest.mark.parametrize(
    ("ticks", "expected"),
    [
        ((0, 100, 0), True),
        ((0, 30, 170), True),
        ((0, 190, 200), False),
        ((50, 100, 0), False),
        ((0, 5, 10), False),
    ],
)
def test_cores_are_crowded_only_if_the_job_would_have_used_them(ticks, expected):
    assert is_crowded(Ticks(0, 0, 0, 0), Ticks(200, *ticks), cores=2) == expected


def test_a_long_evaluation_does_not_run_on_a_probes_cores():
    job = Job(CoreBudget(2, 2)).run_into_a_probe()
    job.profiler.update(job.room, job.time_s + 20, is_steady=True)
    assert job.profiler.wanted_cpus is None
    assert job.run().speeds.keys() == {1, 2}


@pytest.mark.parametrize("room", [CoreBudget(1, 1), CoreBudget(2, 2, is_shared=True)])
def test_with_no_room_to_vary_it_gives_up(room):
    assert Job(room).run().time_s == 0


def test_a_job_that_shows_no_speed_is_never_varied_nor_waited_for_for_ever():
    profiler = Job(CoreBudget(2, 4)).profiler
    profiler.update(CoreBudget(2, 4), LONGEST_WAIT_S - 1, is_steady=False)
    assert not (profiler.is_over or profiler.is_measuring or profiler.wanted_cpus)
    profiler.update(CoreBudget(2, 4), LONGEST_WAIT_S + 1, is_steady=False)
    assert profiler.is_over
