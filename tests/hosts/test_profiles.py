"""What a workload's rows say of its input pipeline."""

import csv
import math
from dataclasses import replace

import pytest

from scheduler.catalog import Observation, Setting, Workload
from scheduler.hosts.profiles import Profiles
from scheduler.hosts.shares import Share
from tests.support.needs import dataset

NET = Workload("net")


def row(cpus, throughput, gpu_type="v100", memory_gb=None, workload=NET, gpus=1, **host):
    storage_mb_s = host.pop("storage_mb_s", None)
    setting = Setting(workload, gpu_type, gpus, cpus=cpus, memory_gb=memory_gb)
    return Observation(replace(setting, storage_mb_s=storage_mb_s), throughput, **host)


def sweep(speeds, **fields):
    return [row(cpus, speed, **fields) for cpus, speed in speeds.items()]


def profile_of(rows):
    return Profiles(rows).of(NET)


def test_one_core_count_is_no_profile():
    assert profile_of([row(3, 100), row(3, 50, "k80")]) is None


def test_a_job_whose_speed_rises_with_cores_is_sensitive_and_needs_the_fewest_at_its_peak():
    profile = profile_of(sweep({1: 25, 2: 50, 4: 99, 8: 100, 16: 101}))
    assert profile.is_sensitive
    assert not profile.is_open
    assert profile.cores_for(101) == 4
    assert profile.cores_for(60) == 3
    assert profile.input_rate(Share(2, 64)) == 50


def test_noise_is_not_sensitivity_and_holds_no_faster_gpu_back():
    profile = profile_of(sweep({1: 96, 2: 100, 4: 98}))
    assert not profile.is_sensitive
    assert profile.input_rate(Share(2, 64)) == math.inf


def test_a_slight_dip_on_a_slow_gpu_is_no_ceiling_for_a_faster_one():
    profile = profile_of([*sweep({1: 9.2, 3: 9.3, 6: 10}, gpu_type="k80"), row(3, 30)])
    assert profile.input_rate(Share(3, 64)) > 27


def test_a_faster_gpu_than_was_measured_needs_more_cores():
    profile = profile_of(sweep({1: 25, 2: 50, 4: 100, 8: 100}))
    assert profile.cores_for(300) == 11
    assert profile.input_rate(Share(4, 64)) < 300 <= profile.input_rate(Share(11, 64))


def test_where_a_slow_gpu_levelled_off_is_not_taken_for_the_pipelines_limit():
    slow = sweep({1: 25, 2: 50, 4: 50, 6: 50}, gpu_type="k80")
    assert profile_of([*slow, row(8, 200)]).input_rate(Share(6, 64)) == 150


def test_a_sweep_that_ran_out_of_cores_while_rising_is_open_until_it_levels_off():
    rising = sweep({1: 25, 2: 50})
    assert profile_of(rising).is_open
    assert not profile_of([*rising, row(4, 51)]).is_open


def test_a_job_on_more_gpus_needs_cores_in_proportion():
    profile = profile_of(sweep({1: 25, 2: 50, 4: 100, 8: 100}))
    assert profile.cores_for(400, gpus=4) == 16
    assert profile.input_rate(Share(8, 64), gpus=4) == 200


def test_one_stray_reading_does_not_bend_the_profile():
    rows = sweep({1: 100, 2: 100}) * 2
    assert not profile_of([*rows, row(1, 30)]).is_sensitive


READS = {"held_memory_gb": 5 / 1.2, "dataset_gb": 100.0, "read_mb_s": 1000.0}


def test_memory_and_storage_are_modelled_from_the_data_sets_size():
    profile = profile_of([row(3, 100, **READS)])
    # A unit reads 10 MB: with half of it cached, that is 5 MB at 10,000 MB/s and 5 at 200.
    assert profile.input_rate(Share(3, 55, 200)) == pytest.approx(1 / (5 / 10_000 + 5 / 200))
    assert profile.input_rate(Share(3, 105, 200)) == pytest.approx(1000)
    memory_gb = profile.memory_for(100, storage_mb_s=200)
    assert profile.input_rate(Share(3, memory_gb, 200)) == pytest.approx(100)
    assert profile.storage_for(100, memory_gb) == pytest.approx(200)


def test_a_measured_miss_rate_overrides_the_model():
    """A page cache that holds half of a shuffled set hits far less than half of the time."""
    profile = profile_of([row(3, 100, memory_gb=55, disk_mb_s=900.0, **READS)])
    assert profile.input_rate(Share(3, 55, 200)) == pytest.approx(1 / (1 / 10_000 + 9 / 200))


def test_a_measured_speed_with_too_little_memory_overrides_the_model():
    rows = [row(3, 20, memory_gb=16), row(3, 100, memory_gb=32), row(3, 100, memory_gb=64)]
    profile = profile_of(rows)
    assert profile.input_rate(Share(3, 16)) == 20
    assert profile.memory_for(100, storage_mb_s=0) == 32


def test_with_no_known_bandwidth_a_job_is_not_expected_to_starve_but_keeps_its_cache():
    profile = profile_of([row(3, 100, **READS)])
    assert profile.input_rate(Share(3, 6)) == math.inf
    assert profile.memory_for(100, storage_mb_s=0) == pytest.approx(105)


def test_a_flat_sweep_while_the_cache_fills_does_not_make_a_job_frugal():
    cold = sweep({1: 7, 2: 7, 4: 7}, memory_gb=16, read_mb_s=70.0, disk_mb_s=70.0)
    assert profile_of(cold) is None
    warm = sweep({1: 7, 2: 15, 4: 30, 8: 30}, memory_gb=32, read_mb_s=70.0, disk_mb_s=0.0)
    assert profile_of(cold + warm).input_rate(Share(4, 16)) >= 30


def test_a_speed_that_later_rows_refute_is_dropped_whatever_their_share_of_storage():
    old = sweep({1: 30, 4: 30}, memory_gb=8, storage_mb_s=100, disk_mb_s=0.0)
    later = [row(1, 7, memory_gb=16, storage_mb_s=mb_s, disk_mb_s=0.0) for mb_s in (25, 60)]
    assert not profile_of([*old, later[0]]).is_sensitive
    assert profile_of([*old, *later]).cores_for(30) == 4


@pytest.mark.parametrize("bad", [row(1e308, 100), row(2, 100, **READS | {"read_mb_s": 1e-320})])
def test_absurd_figures_are_left_out(bad):
    assert Profiles([row(1, 25), bad]).points(NET) == Profiles([row(1, 25)]).points(NET)


def test_only_rows_that_the_host_held_back_are_starved():
    rows = [*sweep({1: 25, 2: 50, 4: 100, 8: 100}), row(4, 30, "k80"), row(None, 10, "k80")]
    profiles = Profiles(rows)
    assert [each.setting.cpus for each in rows if profiles.is_starved(each)] == [1, 2]


def test_a_project_starts_from_the_sites_profile_and_never_sees_another_projects():
    ours, theirs = replace(NET, scope="ours"), replace(NET, scope="theirs")
    profiles = Profiles(sweep({1: 25, 4: 100}) + sweep({1: 100, 4: 100}, workload=theirs))
    assert profiles.of(ours) is profiles.of(NET)
    assert profiles.of(ours).is_sensitive
    assert not profiles.of(theirs).is_sensitive


def test_a_profile_is_the_same_object_until_a_row_bears_on_it():
    profiles = Profiles(sweep({1: 25, 4: 100}))
    before = profiles.of(NET)
    profiles.observe([row(1, 5, workload=Workload("other"))])
    assert profiles.of(NET) is before
    profiles.observe([row(2, 50)])
    assert profiles.of(NET).input_rate(Share(2, 64)) == 50


def test_rows_in_a_new_unit_replace_those_in_the_old():
    profile = profile_of(sweep({1: 25, 4: 100}) + sweep({1: 3, 4: 3}, unit="epochs"))
    assert (profile.unit, profile.is_sensitive) == ("epochs", False)


def test_every_cell_of_synergys_tables_is_reproduced():
    with dataset("synergy/sensitivity.csv").open() as stream:
        rows = [
            row(
                int(cell["cpus"]),
                float(cell["relative_throughput"]),
                memory_gb=float(cell["memory_gb"]),
                workload=Workload(cell["model"]),
            )
            for cell in csv.DictReader(stream)
        ]
    profiles = Profiles(rows, tolerance=0)
    assert len(rows) == 540
    for each in rows:
        profile, share = (
            profiles.of(each.setting.workload),
            Share(each.setting.cpus, each.setting.memory_gb),
        )
        assert min(profile.best_seen, profile.input_rate(share)) == pytest.approx(each.throughput)
