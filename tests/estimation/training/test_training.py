"""Training, storing and promoting models."""

import json
import math
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from scheduler.catalog import Observation, Setting, Workload
from scheduler.errors import InputError
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.model import Model
from scheduler.estimation.networks import Architecture, Stage, corrected
from scheduler.estimation.training.examples import make_examples, training_episodes
from scheduler.estimation.training.fitting import retrain, train, train_apart
from scheduler.estimation.training.network_training import train_networks
from tests.estimation.made_up import catalog, in_project, measured, nonsense

SCRIPT = Workload("train.py", scope="owner")
ASKED = [Setting(job, "new", 2, partner=SCRIPT) for job in (SCRIPT, Workload("vision", 32))]


def test_a_stored_model_gives_the_same_estimates(model, site_rows):
    loaded = Model.from_bytes(model.to_bytes())
    assert len(loaded.networks) == len(Stage) * len(Architecture)
    assert (loaded.description, loaded.trained_on) == (model.description, model.trained_on)
    assert Estimator(loaded, site_rows).estimate(ASKED) == Estimator(model, site_rows).estimate(
        ASKED
    )


def test_damaged_bytes_are_refused(model):
    for data in (b"", b"not a model", model.to_bytes()[:-9], safetensors.torch.save({})):
        with pytest.raises(InputError, match="damaged"):
            Model.from_bytes(data)


def test_a_later_format_is_refused_by_name():
    manifest = torch.tensor(list(json.dumps({"format_version": 99}).encode()), dtype=torch.uint8)
    with pytest.raises(InputError, match="version 99"):
        Model.from_bytes(safetensors.torch.save({"manifest": manifest}))


def test_every_network_learns_a_bias_that_the_statistics_miss(model, site_rows):
    examples = make_examples(model, training_episodes(site_rows, seed=0))
    examples = examples[examples.forecast.has_relatives]
    forecast = examples.forecast
    forecast = replace(forecast, ceiling=torch.full_like(forecast.ceiling, math.inf))
    biased = replace(examples, forecast=forecast, truth=forecast.mean - forecast.spread)
    networks, _ = train_networks(biased, Model(), seed=0)
    for architecture in Architecture:
        trained = replace(model, networks=networks, p1=architecture, p2=architecture)
        estimate, _, _ = corrected(forecast, trained.correction(forecast, biased.is_refined))
        misses = (estimate - biased.truth).abs() / forecast.spread
        assert misses[biased.is_refined].mean() < 0.3
        assert misses[~biased.is_refined].mean() < 0.3


@pytest.mark.parametrize("throughputs", [[], [5.0], [0.0], [math.nan, -1.0], [5.0, 5.0, 6.0]])
def test_a_tiny_catalog_trains_and_is_not_promoted(throughputs):
    rows = [measured(Setting(SCRIPT, "v100"), throughput) for throughput in throughputs]
    outcome = retrain(rows, None)
    assert (outcome.promoted, outcome.error, outcome.held_out_rows) == (False, None, 0)
    loaded = Model.from_bytes(outcome.model.to_bytes())
    assert Estimator(loaded, rows).estimate(ASKED)[0].throughput > 0


def test_a_model_that_beats_having_none_is_promoted():
    outcome = retrain(catalog(pairs=False), None)
    assert outcome.held_out_rows >= 4
    assert outcome.promoted
    assert outcome.error < outcome.serving_error


def test_rows_that_the_serving_model_trained_on_decide_nothing(model, site_rows):
    repeats = [replace(row, setting=replace(row.setting, cpus=4)) for row in site_rows[::12]]
    outcome = retrain(repeats, model)
    assert (outcome.promoted, outcome.held_out_rows) == (False, 0)


def test_a_challenger_that_is_no_better_is_not_promoted():
    rows = catalog(pairs=False)
    first = retrain(rows, None)
    again = retrain(rows, replace(first.model, trained_on=frozenset()))
    assert again.error == again.serving_error == first.error
    assert not again.promoted


def test_one_projects_nonsense_shapes_no_model_but_its_own():
    ours = in_project("owner", catalog(pairs=False))
    asked = [Setting(Workload("vision", 48, scope), "new") for scope in ("owner", "third", "")]
    clean, mixed = (
        Estimator(train_apart(rows), rows).estimate(asked) for rows in (ours, nonsense("x") + ours)
    )
    assert mixed == clean
    assert clean[0].throughput != pytest.approx(Estimator(None, ours).estimate(asked)[0].throughput)


def test_a_projects_own_model_follows_its_rows_and_the_sites(model, site_rows):
    served = Estimator(Model(projects={"owner": model}, laws=model.laws), site_rows[:-9])
    alone = Estimator(model, site_rows[:-9])
    asked = [Setting(SCRIPT, "new"), replace(site_rows[-1].setting, workload=SCRIPT)]
    for rows in ([], [measured(Setting(SCRIPT, "old"), 3.0)], site_rows[-9:]):
        served.observe(rows)
        alone.observe(rows)
        assert served.estimate(asked) == alone.estimate(asked)


def test_projects_rows_train_the_model_without_being_stored_in_it():
    rows = [
        Observation(
            replace(row.setting, workload=replace(row.setting.workload, scope="owner")),
            row.throughput,
        )
        for row in catalog(pairs=False)
    ]
    trained = train(rows)
    assert trained.gpu_types == ("middle", "new", "old")
    assert b"owner" not in trained.to_bytes()
    assert b"vision" not in trained.to_bytes()
