"""A row that shows a hungry input pipeline is never taken for a slow GPU."""

import csv
import io

import pytest
from django.core.management import call_command

from scheduler.catalog import Setting, Source, Workload
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.row_filter import RowFilter
from tests.estimation.made_up import measured


def at_cores(workload, gpu_type, cpus, throughput):
    return measured(Setting(workload, gpu_type, cpus=cpus), throughput, power_w=100)


def sweep(workload):
    """Ten steps a second for each core, until the GPU is full at 60."""
    return [at_cores(workload, "new", cpus, min(10 * cpus, 60)) for cpus in (6, 8, 4, 1, 2)]


@pytest.mark.parametrize(("scope", "swept_by"), [("", ""), ("lab", "lab"), ("lab", "")])
def test_a_later_sweep_withdraws_a_row_that_was_starved(model, site_rows, scope, swept_by):
    hungry = Workload("hungry", 8, scope)
    row_filter = RowFilter(site_rows)
    estimator = Estimator(model, row_filter.passed)
    asked = [Setting(hungry, "middle"), Setting(hungry, "new")]

    assert row_filter.add(estimator, [at_cores(hungry, "middle", 1, 10)]) == set()
    assert estimator.estimate(asked)[0].throughput == pytest.approx(10)

    assert row_filter.add(estimator, sweep(Workload("hungry", 8, swept_by))) == {hungry}
    middle, new = estimator.estimate(asked)
    assert (middle.source, new.throughput) == (Source.P2, pytest.approx(60))
    assert middle.throughput > 15


def test_a_slow_gpu_with_cores_to_spare_is_believed():
    hungry = Workload("hungry")
    slow = at_cores(hungry, "old", 4, 12)
    passed = RowFilter([slow, *sweep(hungry)]).passed
    assert [row.throughput for row in passed] == [12, 60, 60]


def test_predict_holds_an_estimate_to_what_the_share_can_feed(tmp_path):
    known, query, out = tmp_path / "known.csv", tmp_path / "query.csv", io.StringIO()
    rows = (
        f"a,,v100,{cpus},{min(10 * cpus, 60)},{50 + 30 * min(cpus, 6)}" for cpus in (8, 6, 4, 1)
    )
    known.write_text("\n".join(["model,batch_size,gpu_type,cpus,throughput,power_w", *rows]))
    query.write_text("model,batch_size,gpu_type,cpus\na,,v100,\na,,v100,3\na,,v100,12\n")
    call_command("predict", "--catalog", str(known), str(query), stdout=out)
    answers = list(csv.DictReader(io.StringIO(out.getvalue())))
    assert [float(row["throughput"]) for row in answers] == pytest.approx([60, 30, 60])
    fed_w, starved_w, _ = (float(row["power_w"]) for row in answers)
    assert starved_w < 0.7 * fed_w
