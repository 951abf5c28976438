"""`gogh-server predict` and `evaluate`, run as a user runs them."""

import csv
import io
import os
import subprocess
import sys

import pytest

from scheduler.catalog import Observation, Setting, Workload
from tests.estimation.made_up import catalog, true_speed, write_csv


@pytest.fixture
def run(tmp_path):
    def command(*arguments):
        environment = os.environ | {"GOGH_HOME": str(tmp_path / "home")}
        line = [sys.executable, "-m", "gogh_web", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, env=environment, check=False)

    return command


def test_predict_fills_in_the_query_in_order_with_no_database(run, tmp_path, newcomer):
    known = write_csv(tmp_path / "a.csv", catalog(without=[newcomer], pairs=False))
    seen = write_csv(tmp_path / "b.csv", [Observation(Setting(Workload("novel", 8), "old"), 7.0)])
    query = tmp_path / "query.csv"
    query.write_text("note,model,batch_size,gpu_type\nfirst,speech,32,new\nsecond,novel,8,old\n")
    result = run("predict", "--catalog", known, "--observed", seen, query)
    first, second = csv.DictReader(io.StringIO(result.stdout))
    assert list(first)[-4:] == ["throughput", "low", "high", "power_w"]
    assert (first["note"], second["note"]) == ("first", "second")
    truth = true_speed(Setting(newcomer, "new"))
    assert float(first["throughput"]) == pytest.approx(truth, rel=0.08)
    assert float(first["low"]) < float(first["throughput"]) < float(first["high"])
    assert float(second["throughput"]) == pytest.approx(7.0)
    assert not (tmp_path / "home").exists()


def test_predict_needs_no_catalog(run, tmp_path):
    seen = write_csv(tmp_path / "b.csv", [Observation(Setting(Workload("novel", 8), "v100"), 7.0)])
    query = tmp_path / "query.csv"
    query.write_text("model,batch_size,gpu_type\nnovel,8,a100\n")
    (answer,) = csv.DictReader(io.StringIO(run("predict", "--observed", seen, query).stdout))
    assert 7 < float(answer["low"]) < float(answer["throughput"]) < float(answer["high"]) < 21


def test_predict_names_a_bad_row_in_one_line(run, tmp_path):
    bad = tmp_path / "bad.csv"
    bad.write_text("model,batch_size,gpu_type,throughput\nm,1,v100,5\nm,2,v100,-3\n")
    result = run("predict", "--catalog", bad, bad)
    assert (result.returncode, result.stdout) == (1, "")
    (message,) = result.stderr.splitlines()
    assert "row 3" in message


def test_evaluate_prints_the_comparison_and_writes_a_plot(run, tmp_path):
    known, plot = write_csv(tmp_path / "a.csv", catalog(pairs=False)), tmp_path / "errors.html"
    result = run("evaluate", known, "--folds", 2, "--plot", plot)
    assert result.returncode == 0, result.stderr
    for words in ("nearest neighbour", "P1 recurrent", "P2 transformer", "alone on one type"):
        assert words in result.stdout
    assert "100%" in result.stderr
    assert "<script src=" not in plot.read_text()
    assert "nearest neighbour" in plot.read_text()


def test_evaluate_says_when_nothing_can_be_held_out(run, tmp_path):
    result = run("evaluate", write_csv(tmp_path / "a.csv", catalog(pairs=False)[:1]))
    assert result.returncode == 1
    assert "too few rows" in result.stderr.splitlines()[-1]
