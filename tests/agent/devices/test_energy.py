"""Every millijoule of a card is charged exactly once."""

from hypothesis import given
from hypothesis import strategies as some

from gogh_agent.devices.backend import GpuSample
from gogh_agent.devices.energy import Foreign, Holder, Meter, Split, split
from gogh_agent.store.state import GpuLedger
from gogh_common.protocol import GpuReport

TIMES_S = some.floats(-1, 11)
UTILIZATIONS = some.none() | some.floats(0, 100)


def meter_over(*readings, holders=()):
    """Readings are (seconds, counter in mJ, watts). Returns the ledger and the charges."""
    samples = [
        (now_s, GpuSample(GpuReport("GPU-0", 0, "card", power_w=power_w), counter_mj))
        for now_s, counter_mj, power_w in readings
    ]
    meter = Meter(GpuLedger(), samples[0][1])
    return meter.ledger, [meter.record(one, now_s, holders, Foreign()) for now_s, one in samples]


@given(
    some.integers(0, 10**15),
    some.lists(some.tuples(TIMES_S, TIMES_S, UTILIZATIONS), max_size=4),
    some.builds(Foreign, some.integers(0, 2), UTILIZATIONS),
)
def test_jobs_idle_and_foreign_add_up_to_the_device(energy_mj, spans, foreign):
    holders = [Holder(str(index), *span) for index, span in enumerate(spans)]
    parts = split(energy_mj, 0.0, 10.0, holders, foreign)
    charges_mj = [*parts.attempts_mj.values(), parts.idle_mj, parts.foreign_mj]
    assert sum(charges_mj) == energy_mj
    assert min(charges_mj) >= 0


def test_a_sample_is_split_by_time_and_equally_between_partners():
    holders = [Holder("first", 1, 5), Holder("second", 3, 99)]
    assert split(8000, 0, 8, holders, Foreign()) == Split({"first": 3000, "second": 4000}, 1000, 0)


def test_partners_and_foreign_use_split_by_utilisation():
    holders = [Holder("first", 0, 9, 50.0), Holder("second", 0, 9, 25.0)]
    parts = split(1000, 0, 1, holders, Foreign(1, 25.0))
    assert parts == Split({"first": 500, "second": 250}, 0, 250)


def test_a_reset_or_a_leap_of_the_counter_gives_neither_a_negative_nor_a_spike():
    counters_mj = [9_000_000, 9_100_000, 40_000, 140_000, 10**13]
    ledger, _ = meter_over(*((now_s, mj, 100.0) for now_s, mj in enumerate(counters_mj)))
    assert (ledger.energy_mj, ledger.unmetered_s) == (400_000, 0)


def test_a_counter_that_fails_once_is_not_counted_twice():
    ledger, _ = meter_over((0, 0, 100.0), (1, None, 100.0), (2, 200_000, 100.0))
    assert ledger.energy_mj == 200_000


def test_power_is_integrated_but_not_across_a_long_gap():
    ledger, _ = meter_over((0, None, 100.0), (1, None, 200.0), (61, None, 200.0))
    assert (ledger.energy_mj, ledger.unmetered_s) == (150_000, 60)


def test_a_counter_covers_the_time_when_the_agent_was_down():
    ledger, charges = meter_over((0, 0, 1.0), (100, 8000, 1.0), holders=[Holder("job", -5, 25)])
    assert (charges[-1], ledger.idle_mj, ledger.unmetered_s) == ({"job": 2000}, 6000, 0)


def test_a_job_that_ended_while_the_agent_was_down_gets_all_but_the_idle_draw():
    job_mj, idle_mj = 300_000 * 3600, 30_000 * 9 * 3600
    readings = (0, 0, 300.0), (10 * 3600, job_mj + idle_mj, 30.0)
    ledger, charges = meter_over(*readings, holders=[Holder("job", -5, 3600)])
    assert (charges[-1], ledger.idle_mj) == ({"job": job_mj}, idle_mj)


def test_a_job_between_two_steps_of_the_counter_gets_its_share():
    readings = [(0, 0, 80.0), (0.0625, 0, 80.0), (0.125, 10_000, 80.0)]
    _, charges = meter_over(*readings, holders=[Holder("job", 0, 0.03125)])
    assert charges == [{}, {}, {"job": 2500}]
