"""benchmarks/real_gpu.py, on the fake driver library."""

import pytest

from benchmarks.real_gpu_run import comparisons
from benchmarks.real_gpu_run.trials import Job, Run
from gogh_common.protocol import AttemptReport, SpeedSample, SpeedSource
from tests.agent.real_gpu_on_fake import IDLE_W, JOB_GB, play
from tests.support.fake_nvml import NOT_SUPPORTED, FakeNvml


@pytest.fixture
def nvml(tmp_path):
    """Its first card is someone else's."""
    driver = FakeNvml(tmp_path)
    driver.add_card(name="Tesla T4").show_processes((1, 8.0, 90))
    return driver


def test_it_measures_on_a_free_card_and_says_that_this_was_no_gpu(nvml, tmp_path):
    card = nvml.add_card(power_w=IDLE_W, temperature_c=NOT_SUPPORTED)
    limit_set_ns = (card.folder / "limit_mw").stat().st_mtime_ns
    code, output, found = play(nvml, card, tmp_path, "--trials=1", "--seconds=3")

    assert (code, found["notes"], found["real_gpu"]) == (0, [], False)
    assert output.startswith("NOTHING WAS MEASURED ON A REAL GPU")
    assert (found["card"], "temperature_c" in found["missing"]) == ("Tesla V100-SXM2-16GB", True)
    assert (card.folder / "limit_mw").stat().st_mtime_ns == limit_set_ns
    (energy,), (memory,), (run,) = found["energy"], found["memory"], found["runs"]
    assert energy["metered, J"] == pytest.approx(energy["integrated power, J"], rel=0.2)
    assert memory["agent's peak, GB"] == JOB_GB
    assert (run["report"]["speed_source"], run["own"]["steps_per_s"] > 0) == ("output", True)


def test_it_refuses_when_no_card_is_free(nvml, tmp_path):
    code, output, found = play(nvml, None, tmp_path)
    assert (code, found["runs"]) == (1, [])
    assert "No card is free. GPU 0: another process uses it." in output


def run_of(job, steps_per_s, read_speed, power_w=100, partner=None):
    source = SpeedSource.COUNTERS if job.silent else SpeedSource.OUTPUT
    sample = SpeedSample(0, 10, read_speed, "", partner and "other", power_w, source=source)
    return Run(
        job, partner, "", 20, {"steps_per_s": steps_per_s}, {}, AttemptReport(""), [sample], ""
    )


def test_a_counter_that_overstates_a_starved_job_shows_as_an_error():
    runs = [run_of(Job(), 50, 50), run_of(Job(silent=True), 50, 1000)]
    runs += [run_of(Job(percent=20), 10, 10), run_of(Job(percent=20, silent=True), 10, 250)]
    assert [row["against the log, %"] for row in comparisons.speed(runs)] == [0, 25]


def test_a_shared_cards_draw_is_set_against_the_servers_model():
    runs = [run_of(Job(), 50, 50, 385), *[run_of(Job(), 25, 25, 500, partner=Job())] * 2]
    (row,) = comparisons.sharing(runs, "NVIDIA H100 80GB HBM3")
    # Each keeps the card's range of 70 to 700 W half used, so together they use three quarters.
    assert (row["together, W"], row["model, W"]) == (500, 542.5)
