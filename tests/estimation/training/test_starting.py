"""The model that a new site serves, and what its priors know."""

import math
import sqlite3
import tarfile
from contextlib import closing
from dataclasses import astuple, replace

import pytest
import torch

from benchmarks import estimation_starting
from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimation.data.names import USUAL_TENSOR_SHARE, tensor_share
from scheduler.estimation.data.priors import Place, Priors, ScalingLaws
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.gp.hardware_inputs import INPUTS
from scheduler.estimation.model import Model, starting_model
from scheduler.estimation.networks import Architecture, Stage
from scheduler.estimation.training.fitting import train
from scheduler.estimation.training.starting_model import fit_laws
from scheduler.hardware import find_spec, similar_spec
from tests.estimation.made_up import catalog, measured
from tests.installation.stored_sites import STORED
from tests.support.needs import dataset

JOB = Workload("train.py", scope="lab")


def after(row, *args, model=None, **kwargs):
    return Estimator(model, [row]).estimate([Setting(row.setting.workload, *args, **kwargs)])[0]


def test_a_new_site_serves_networks_that_change_its_estimates():
    start, row = starting_model(), measured(Setting(JOB, "v100"), 10.0)
    assert len(start.networks) == len(Stage) * len(Architecture)
    assert after(row, "a100") == after(row, "a100", model=start)
    assert after(row, "a100") != after(row, "a100", model=replace(start, networks={}))


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_a_catalog_too_small_to_train_on_keeps_the_starting_networks(rows):
    model = train(catalog(pairs=False)[:rows])
    assert "statistical" not in model.description
    assert model.laws == starting_model().laws


def test_fine_tuning_leaves_the_starting_model_as_it_was():
    before = starting_model().to_bytes()
    assert train(catalog(pairs=False)).to_bytes() != before
    assert starting_model().to_bytes() == before


def test_the_shipped_model_names_no_setting_and_leaves_pairs_alone():
    start, row = starting_model(), measured(Setting(JOB, "v100"), 10.0)
    assert (start.trained_on, start.gpu_types) == (frozenset(), ())
    assert len(start.to_bytes()) < 200_000
    bare = replace(start, networks={})
    assert after(row, "a100", partner=JOB) == after(row, "a100", partner=JOB, model=bare)


def test_only_the_inputs_that_public_data_has_are_trained():
    start = starting_model()
    weights = start.networks[Stage.P2, start.p2].read_hardware
    untrained = [name for name, own in zip(INPUTS, weights, strict=True) if not own.any()]
    assert untrained == ["power draw", "memory traffic"]


def test_counters_reach_the_networks():
    row = measured(Setting(JOB, "v100"), 10.0, power_w=90, traffic_gb_s=810, sm_clock_mhz=690)
    forecast, _ = Estimator(None, [row]).forecast([Setting(JOB, "a100")])
    signs = dict(zip(INPUTS, torch.sign(forecast.hardware[0]).tolist(), strict=True))
    assert signs["tensor throughput"] == signs["memory traffic"] == 1
    assert signs["power draw"] == signs["SM clock"] == -1


def test_the_shipped_rules_are_those_that_the_script_fits():
    dataset("benchmarks/timm_throughput.csv")
    sites = [estimation_starting.training_rows(name) for name in estimation_starting.TRAINED_ON]
    shipped = replace(starting_model().laws, width=1.0)
    assert astuple(fit_laws(sites)) == pytest.approx(astuple(shipped))


def test_a_benchmarks_starting_model_never_reads_the_data_that_it_is_scored_on(monkeypatch):
    monkeypatch.setattr(estimation_starting, "training_rows", str)
    monkeypatch.setattr(estimation_starting, "train_starting_model", set)
    assert estimation_starting.starting_model_without("timm") == {
        "neusight",
        "torchvision",
        "clocks",
    }


def test_fitted_rules_move_to_what_the_cards_show():
    truth = Priors([], ScalingLaws(compute=0.2, bandwidth=0.9))
    cards = ("t4", "v100", "a10", "l4", "a100", "rtx4090", "l40s", "h200")
    site = [
        Observation(Setting(Workload("net"), card), math.exp(truth.log_speed(Place(card))))
        for card in cards
    ]
    laws = fit_laws([site] * 20)
    assert (laws.compute, laws.bandwidth) == pytest.approx((0.2, 0.9), abs=0.06)


def test_tensor_cores_count_for_more_in_mixed_precision():
    def gain(variant):
        row = measured(Setting(replace(JOB, variant=variant), "rtx3090"), 1.0)
        return after(row, "a100").throughput

    assert gain("precision=bf16") > gain("") > gain("precision=fp32") > 1


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("resnet50_amp", 1),
        ("train.py precision=16-mixed", 1),
        ("train.py fp16=False", USUAL_TENSOR_SHARE),
        ("train.py --no-amp", USUAL_TENSOR_SHARE),
        ("sample.py", USUAL_TENSOR_SHARE),
        ("bert-FP32", 0.5),
    ],
)
def test_a_name_gives_its_precision(name, share):
    assert tensor_share(name) == share


def test_a_limit_costs_a_job_by_how_much_it_draws():
    light, heavy = (
        after(measured(Setting(JOB, "a40"), 10.0, power_w=watts), "a40", power_limit_w=180)
        for watts in (110, 290)
    )
    assert light.throughput > 9.3 > 7.5 > heavy.throughput
    assert (light.power_w, heavy.power_w) == pytest.approx((110, 180), rel=0.08)


@pytest.mark.parametrize(
    ("name", "card"),
    [
        ("4090", "rtx4090"),
        ("A100 PCIe", "a100-pcie-40gb"),
        ("a10g-node7", "a10g"),
        ("h100-node7", "h100"),
    ],
)
def test_a_loose_name_gets_the_speed_of_a_similar_card_and_nothing_else(name, card):
    assert (similar_spec(name), find_spec(name)) == (find_spec(card), None)
    row = measured(Setting(JOB, "v100"), 10.0)
    assert after(row, name).throughput == pytest.approx(after(row, card).throughput)


def test_a_slice_of_a_card_is_not_rated_as_the_card():
    assert similar_spec("a100-3g.20gb") is None


def test_a_model_that_0_2_0_stored_loads_and_is_saved_again_whole(tmp_path):
    with tarfile.open(STORED / "0.2.0/home.tar.xz") as archive:
        archive.extractall(tmp_path, filter="tar")
    with closing(sqlite3.connect(tmp_path / "demo/gogh.sqlite3")) as database:
        query = "SELECT weights, description FROM catalog_modelversion WHERE promoted"
        weights, description = database.execute(query).fetchall()[-1]
    assert b'"format_version":"1"' in weights
    old = Model.from_bytes(weights)
    assert old.description == description
    row = measured(Setting(JOB, "v100"), 10.0)
    assert after(row, "k80", model=old) == after(row, "k80", model=Model.from_bytes(old.to_bytes()))
