"""Sleeping nodes in `gogh-server simulate`, against closed forms."""

import pytest

from scheduler.errors import InputError
from scheduler.formats.catalog_files import read_catalog
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.load import generate
from scheduler.simulation.truth import Truth
from tests.simulation.conftest import ONE_TYPE, TRUTH_HEADER

TWO_JOBS = "0,a,,1,1000,,\n2000,a,,1,1000,,\n"
SITE = ["--gpus-per-node", 1, "--idle-power", 20, "--host-idle-power", 250, "--oracle"]
SLEEP = ["--sleep-after", 600, "--wake-time", 180]


def test_hosts_are_counted_and_stay_awake_unless_told_to_sleep(simulate):
    result = simulate("V100=2", ONE_TYPE, TWO_JOBS, *SITE, "--json")
    assert result["site_energy_j"] == pytest.approx(2 * 270 * 2100 + 180 * 200)
    assert (result["asleep_share"], result["mean_wait_s"]) == (0, 0)


@pytest.mark.parametrize("policy", ["gogh", "type-blind"])
def test_a_site_that_sleeps_has_its_closed_form(simulate, policy):
    result = simulate("V100=2", ONE_TYPE, TWO_JOBS, *SITE, *SLEEP, "--policy", policy, "--json")
    awake_s = 600 + 700 + 180 + 100
    asleep_s = 2 * 2280 - awake_s
    expected = {
        "mean_wait_s": 90,
        "wake_ups": 1,
        "cluster_energy_j": 20 * awake_s + 180 * 200,
        "site_energy_j": 270 * awake_s + 10 * asleep_s + 180 * 200,
    }
    assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("options", [["--spare-gpus", 1], ["--wake-time", 0, "--sleep-after", 0]])
def test_no_job_waits_with_a_spare_gpu_or_an_instant_wake_up(simulate, options):
    result = simulate("V100=2", ONE_TYPE, TWO_JOBS, *SITE, *SLEEP, *options, "--json")
    assert result["mean_wait_s"] == 0 and result["asleep_share"] > 0.2


def test_the_table_says_that_the_hosts_are_modelled(simulate):
    text = simulate("V100=2", ONE_TYPE, TWO_JOBS, *SITE, *SLEEP)
    assert "site energy (kWh)" in text and "Their draw is modelled" in text
    with pytest.raises(InputError, match="--spare-gpus goes with --sleep-after"):
        simulate("V100=2", ONE_TYPE, TWO_JOBS, "--spare-gpus", 1)


def test_a_daily_cycle_keeps_the_mean_load_and_moves_it_into_half_of_the_day(tmp_path):
    (tmp_path / "truth.csv").write_text(TRUTH_HEADER + ONE_TYPE)
    fleet = Fleet({"v100": 40}, Truth(read_catalog(tmp_path / "truth.csv")))
    trace = generate(fleet, 0.5, 9600, seed=0, daily_cycle=0.8)
    assert trace[-1].arrival_s == pytest.approx(20 * 86_400, rel=0.05)
    by_day = sum(job.arrival_s % 86_400 < 43_200 for job in trace) / len(trace)
    assert by_day == pytest.approx(0.5 + 0.8 / 3.1416, abs=0.02)
