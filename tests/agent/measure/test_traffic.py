"""Speed from memory traffic, on a clock of the test's own."""

import math
from dataclasses import replace

import pytest

from gogh_agent.devices.backend import GpuSample
from gogh_agent.devices.energy import Foreign, Holder, Meter
from gogh_agent.devices.nvml.counters import bandwidth_gb_s
from gogh_agent.measure.profiling.window import Window
from gogh_agent.measure.speed.progress_events import ProgressEvent
from gogh_agent.measure.speed.speed_samples import Setting, SpeedSampleBuilder
from gogh_agent.measure.speed.traffic import TrafficCounter, job_load
from gogh_agent.store.programs import Change, Programs
from gogh_agent.store.state import GpuLedger, TrafficLedger
from gogh_common import protocol
from gogh_common.protocol import GpuReport, SpeedSource
from scheduler import catalog

TICK_S = 0.75
START_S = 100.0
LEAST_GB_S = 45.0


class Job:
    """Its cards are sampled as by an agent, and `events` are all that came of that."""

    def __init__(self, folder, gpus=1, nodes=1):
        self.now_s = START_S
        self.meters = [Meter(GpuLedger(sampled_s=START_S), sample(0)) for _ in range(gpus)]
        self.ledger, self.nodes = TrafficLedger(), nodes
        self.programs_path = folder
        self.programs = Programs(folder)
        self.events, self.printed = [], []
        self.builder = SpeedSampleBuilder([], 0.0, lambda *times_s: job_load(self.meters, *times_s))
        self.restart_agent()

    def restart_agent(self):
        self.counter = TrafficCounter(self.ledger, lambda: self.meters, self.programs, self.nodes)
        self.unread = list(self.printed)

    def run(self, duration_s, *traffic_gb_s, steps_per_s=0, partners=0, foreign=0):
        for _ in range(round(duration_s / TICK_S)):
            self.now_s += TICK_S
            holders = [Holder(str(key), START_S, math.inf) for key in range(1 + partners)]
            for meter, gb_s in zip(self.meters, traffic_gb_s, strict=True):
                meter.record(sample(gb_s, foreign), self.now_s, holders, Foreign(foreign))
            if steps_per_s:
                self.print(TICK_S, steps_per_s * TICK_S)
            events, self.unread = self.counter.merge(self.unread, START_S, math.inf), []
            self.events += events
            for event in events:
                self.builder.add(event, Setting())

    def print(self, duration_s, steps, withdraws=False):
        times_s = (self.now_s - duration_s, self.now_s)
        event = ProgressEvent(0, *times_s, steps, "steps", 1, None, False, withdraws=withdraws)
        self.printed.append(event)
        self.unread.append(event)

    def begin_program(self, index):
        with (self.programs_path / "0").open("ab") as record:
            record.write(Change(self.now_s, index).to_line())
        self.programs.catch_up()

    def speed_samples(self, source=SpeedSource.COUNTERS):
        self.builder.close()
        return [one for one in self.builder.speed_samples if one.source == source]

    def speed(self):
        speed_samples = self.speed_samples()
        work = sum(one.throughput * one.duration_s for one in speed_samples)
        return work / sum(one.duration_s for one in speed_samples)

    def withdrawn(self):
        return [event.series for event in self.events if event.withdraws]


def sample(traffic_gb_s, foreign=0):
    """The card gives no power, which must not cost it its other readings."""
    busy = 0.0 if traffic_gb_s == 0 else 90.0
    gpu = GpuReport("GPU", 0, "", utilization_percent=busy, traffic_gb_s=traffic_gb_s)
    return GpuSample(replace(gpu, foreign_processes=foreign), least_traffic_gb_s=LEAST_GB_S)


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.mark.parametrize(
    ("card", "bus_bits", "memory_clock_mhz", "published_gb_s"),
    [
        ("K80, GDDR5", 384, 2505, 240),
        ("GTX 1080 Ti, GDDR5X", 352, 5505, 484),
        ("T4, GDDR6", 256, 5001, 320),
        ("RTX 3090, GDDR6X", 384, 9751, 936),
        ("RTX 5090, GDDR7", 512, 14001, 1792),
        ("V100, HBM2", 4096, 877, 900),
        ("A100 80 GB, HBM2e", 5120, 1593, 2039),
        ("H100, HBM3", 5120, 2619, 3350),
        ("H200, HBM3e", 6016, 3201, 4800),
    ],
)
def test_bus_and_clock_give_the_published_bandwidth(
    card, bus_bits, memory_clock_mhz, published_gb_s
):
    assert bandwidth_gb_s(bus_bits, memory_clock_mhz) == pytest.approx(published_gb_s, rel=0.005)


def test_node_and_catalog_have_one_name_for_the_unit():
    assert protocol.TRAFFIC_UNIT == catalog.TRAFFIC_UNIT


def test_a_silent_jobs_speed_is_its_traffic_without_set_up_and_long_pauses(job):
    job.run(30, 0)
    job.run(30, 400)
    job.run(60, 0)
    job.run(30, 400)
    assert {(one.unit, one.series) for one in job.speed_samples()} == {("GB moved", -1)}
    assert job.speed() == pytest.approx(400)
    assert job.counter.moved_gb == pytest.approx(60 * 400)
    assert {event.work_done for event in job.events} == {None}


def test_waits_for_a_slow_loader_are_part_of_the_speed(job):
    for _ in range(60):
        job.run(2.25, 500)
        job.run(3, 0)
    assert job.speed() == pytest.approx(500 * 2.25 / 5.25, rel=0.05)


def test_traffic_is_summed_over_the_gpus_and_nodes_though_one_card_idles(tmp_path):
    job = Job(tmp_path, gpus=2, nodes=3)
    job.run(30, 400, 0)
    assert job.speed() == pytest.approx(1200)
    assert job.speed_samples()[0].traffic_gb_s == pytest.approx(200)


def test_one_card_without_a_reading_leaves_the_whole_job_without(tmp_path):
    job = Job(tmp_path, gpus=2)
    job.run(30, 400, None)
    assert (job.events, job.counter.moved_gb) == ([], None)


def test_too_little_traffic_gives_no_speed_even_with_spikes(job):
    for _ in range(20):
        job.run(6, 18)
        job.run(TICK_S, 54)
    assert job.events == []
    job.run(20, 18, steps_per_s=5)
    assert {one.traffic_gb_s for one in job.speed_samples(SpeedSource.OUTPUT)} == {None}


@pytest.mark.parametrize("company", [{"partners": 1}, {"foreign": 1}])
def test_a_card_that_is_not_the_jobs_alone_says_nothing_of_it(job, company):
    job.run(15, 400)
    job.run(30, 700, **company)
    assert job.events[-1].paused
    job.run(15, 400)
    assert job.speed() == pytest.approx(400)
    assert job.counter.moved_gb is None


def test_a_job_that_prints_is_not_counted_in_a_long_silence_and_its_speed_samples_have_traffic(job):
    job.run(15, 400, steps_per_s=8)
    job.run(600, 250)
    job.restart_agent()
    job.run(60, 250)
    assert {event.source for event in job.events} == {"output"}
    first = job.speed_samples(SpeedSource.OUTPUT)[0]
    assert (first.throughput, first.traffic_gb_s) == pytest.approx((8, 400))


def test_output_that_comes_late_wins_and_withdraws_the_counters(job):
    job.run(60, 400)
    job.print(0, 0)
    job.run(60, 400)
    assert (job.withdrawn(), job.events[-1].source) == ([], "counters")
    job.print(60, 500)
    job.run(60, 400)
    assert job.withdrawn() == job.ledger.withdrawn == [-1]
    assert job.events[-1].steps == 500


def test_loops_that_leave_the_gpu_idle_do_not_hide_silent_training(job):
    job.run(6, 0, steps_per_s=235)
    job.run(TICK_S, 400, steps_per_s=235)
    job.run(30, 400)
    job.restart_agent()
    job.run(30, 400)
    job.run(6, 0, steps_per_s=50)
    assert (job.withdrawn(), job.events[-1].source) == ([], "counters")
    assert job.speed() == pytest.approx(400)


def test_counters_take_over_from_output_that_is_withdrawn(job):
    job.run(15, 400, steps_per_s=8)
    job.print(0, 0, withdraws=True)
    job.run(15, 400)
    assert job.speed() == pytest.approx(400)


def test_each_program_of_a_script_is_judged_apart(job):
    job.begin_program(0)
    job.run(15, 400)
    job.begin_program(1)
    job.run(15, 300, steps_per_s=8)
    job.begin_program(2)
    job.run(15, 200)
    assert job.withdrawn() == []
    assert {(one.series, round(one.throughput)) for one in job.speed_samples()} == {
        (-1, 400),
        (-3, 200),
    }


def test_a_restarted_agent_knows_at_once_that_the_job_is_counted(job):
    job.run(15, 400)
    job.restart_agent()
    (event,) = job.counter.merge([], START_S, math.inf)
    assert (event.source, event.unit, event.steps) == ("counters", "GB moved", 0)


def test_a_probe_does_not_take_gigabytes_for_the_batches_that_drain_a_loader():
    window, seconds = Window(full_speed=400), 0
    event = ProgressEvent(-1, 0, 0, 400, "GB moved", None, None, False, "counters")
    while not window.add(event._replace(start_s=seconds, end_s=seconds + 1), workers=8):
        seconds += 1
    assert seconds == 29
