"""The truth between and beyond its rows, and what is derived from it."""

from dataclasses import replace
from statistics import fmean

import pytest

from scheduler.allocation.model.snapshot import SHARING_MEMORY_MARGIN
from scheduler.catalog import Observation, Setting, Workload
from scheduler.errors import InputError
from scheduler.formats.catalog_files import read_catalog
from scheduler.simulation.fleet import Fleet, memory_gb_of
from scheduler.simulation.load import generate
from scheduler.simulation.peaks import peak_memories_gb
from scheduler.simulation.truth import Truth
from tests.support.needs import dataset

A, B = Workload("a", 8), Workload("b", 8)


def row(workload, gpu_type, throughput, power_w=None, **setting):
    return Observation(Setting(workload, gpu_type, **setting), throughput, power_w=power_w)


SWEEP = [row(A, "v100", 6, 100, power_limit_w=100), row(A, "v100", 10, 180, power_limit_w=200)]


@pytest.mark.parametrize(
    ("limit_w", "expected"),
    [(50, (6, 100)), (100, (6, 100)), (125, (7, 120)), (240, (10, 180)), (None, (10, 180))],
)
def test_truth_is_linear_between_limits_and_flat_outside(limit_w, expected):
    assert Truth(SWEEP).of(Setting(A, "v100", power_limit_w=limit_w)) == (*expected, False)


def test_a_type_has_the_limits_that_were_measured():
    truth = Truth([*SWEEP, row(A, "k80", 2), row(A, "a40", 9), row(A, "a40", 5, power_limit_w=150)])
    ranges = [(truth.min_limit_w(name), truth.default_limit_w(name)) for name in truth.gpu_types]
    assert dict(zip(truth.gpu_types, ranges, strict=True)) == {
        "v100": (100, 200),
        "k80": (None, 150),
        "a40": (150, 300),
    }
    assert truth.of(Setting(A, "a40", power_limit_w=225)).throughput == 7


def test_a_zero_is_never_a_speed_to_interpolate():
    truth = Truth([row(A, "v100", 0, power_limit_w=100), SWEEP[1]])
    assert truth.of(Setting(A, "v100", power_limit_w=190)).throughput == 0


def test_a_count_with_no_row_scales_as_the_types_other_workloads_do():
    truth = Truth([row(A, "v100", 10), row(A, "v100", 20, gpus=4), row(B, "v100", 3)])
    assert truth.of(Setting(A, "v100", 16, spread=True)).throughput == pytest.approx(40)
    assert truth.of(Setting(B, "v100", 4)).throughput == pytest.approx(6)


def test_a_pair_needs_a_row_for_each_side_and_has_one_draw():
    alone = [row(A, "v100", 10, 150), row(B, "v100", 4, 120)]
    one_side = [*alone, row(A, "v100", 7, partner=B)]
    assert Truth(one_side).of(Setting(A, "v100", partner=B)).throughput == 0
    truth = Truth([*one_side, row(B, "v100", 3, partner=A)])
    own, other = truth.of(Setting(A, "v100", partner=B)), truth.of(Setting(B, "v100", partner=A))
    assert (own.throughput, other.throughput) == (7, 3)
    assert own.power_is_modelled
    assert 150 < own.power_w == pytest.approx(other.power_w)


def test_two_units_for_one_workload_are_refused():
    with pytest.raises(InputError, match="both steps and epochs"):
        Truth([row(A, "v100", 1), replace(row(A, "k80", 1), unit="epochs")])


def test_made_up_peaks_explain_gavels_zeros_and_ignore_its_speeds():
    rows = read_catalog(dataset("gavel/simulation_throughputs.json"))
    rows = [each for each in rows if each.setting.gpus == 1]
    cluster = {"k80": 1, "p100": 1, "v100": 1}
    peaks_gb = peak_memories_gb(Fleet(cluster, Truth(rows)))
    flattened = [replace(each, throughput=float(each.throughput > 0)) for each in rows]
    assert peak_memories_gb(Fleet(cluster, Truth(flattened))) == peaks_gb

    def seems_to_fit(setting):
        both_gb = peaks_gb[setting.workload] + peaks_gb[setting.partner]
        return both_gb * SHARING_MEMORY_MARGIN <= memory_gb_of(setting.gpu_type)

    pairs = [each for each in rows if each.setting.partner]
    assert not any(seems_to_fit(each.setting) for each in pairs if not each.throughput)
    assert fmean(seems_to_fit(each.setting) for each in pairs if each.throughput) > 0.8


def test_generated_load_is_a_share_of_what_type_blind_serves():
    truth = Truth([row(A, "v100", 10), row(A, "k80", 2.5), row(B, "v100", 1)])
    trace = generate(Fleet({"v100": 2, "k80": 4}, truth), load=0.5, jobs=4000, seed=1)
    assert {job.workload for job in trace} == {A}
    assert fmean(job.work for job in trace) == pytest.approx(10 * 3600, rel=0.05)
    # Two V100s and four K80s together serve three jobs an hour.
    assert len(trace) / (trace[-1].arrival_s / 3600) == pytest.approx(1.5, rel=0.05)
