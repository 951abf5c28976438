"""Simulated hosts: input rates, what the scheduler learns of them, and the options."""

import csv
import io
import json
from itertools import pairwise

import pytest
from django.core.management import call_command

from scheduler.allocation.model.plan import HostPolicy, Policy, PolicyName
from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimation.row_filter import on_any_host
from scheduler.formats.catalog_files import write_catalog
from scheduler.formats.traces import TraceJob
from scheduler.hosts.shares import share_of
from scheduler.simulation import yardsticks
from scheduler.simulation.comparison import StartingCatalog
from scheduler.simulation.engine import Scenario, simulate
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.jobs import WARM_UP_S
from scheduler.simulation.profiling import WINDOW_S
from scheduler.simulation.servers import HostResources
from scheduler.simulation.truth import Truth

HUNGRY, FRUGAL = Workload("hungry"), Workload("frugal")


def swept(workload, gpu_type, speed_at):
    return [
        Observation(Setting(workload, gpu_type, cpus=cpus), speed_at(cpus), power_w=220)
        for cpus in range(1, 9)
    ]


ROWS = [
    *swept(HUNGRY, "v100", lambda cpus: min(10 * cpus, 60)),
    *swept(FRUGAL, "v100", lambda cpus: 10),
]


def true_speed(truth, setting):
    gpu_speed = truth.of(on_any_host(setting)).throughput
    return min(gpu_speed, truth.pipelines.input_rate(setting, [share_of(setting)]))


def two_gpus(trace, **options):
    fleet = Fleet({"v100": 2}, Truth(ROWS), idle_power_w=40, host=HostResources(cpus=8))
    return Scenario(fleet, trace, **options)


@pytest.fixture
def command(tmp_path):
    def run(rows, trace, *options):
        with (tmp_path / "truth.csv").open("w") as stream:
            write_catalog(rows, stream, "csv")
        (tmp_path / "trace.csv").write_text("arrival_s,model,batch_size,gpus,work\n" + trace)
        files = ["--truth", tmp_path / "truth.csv", "--trace", tmp_path / "trace.csv"]
        out = io.StringIO()
        call_command("simulate", *map(str, [*files, "--oracle", *options]), stdout=out)
        return json.loads(out.getvalue()) if "--json" in options else out.getvalue()

    return run


@pytest.mark.parametrize(
    "on_k80",
    [lambda cpus: min(10 * cpus, 25), lambda cpus: min(4 * cpus, 24), lambda cpus: 15],
    ids=["one pipeline", "a slower host", "a faster host"],
)
def test_a_truth_on_several_types_is_reproduced_at_its_own_rows(on_k80):
    rows = ROWS + swept(HUNGRY, "k80", on_k80)
    truth = Truth(rows)
    speeds = [true_speed(truth, row.setting) for row in rows]
    assert speeds == pytest.approx([row.throughput for row in rows])


def test_a_pipeline_that_was_measured_on_one_type_limits_another():
    truth = Truth([*ROWS, Observation(Setting(HUNGRY, "a40"), 90)])
    assert [true_speed(truth, Setting(HUNGRY, "a40", cpus=cpus)) for cpus in (3, 24)] == [30, 90]
    assert Fleet({"a40": 8}, truth).true_speeds(HUNGRY, 1) == {"a40": 40}


def test_repeats_at_one_share_are_replaced_by_the_latest_and_make_no_pipeline():
    truth = Truth(Observation(Setting(HUNGRY, "v100", cpus=4), speed) for speed in (12, 10))
    assert (truth.of(Setting(HUNGRY, "v100")).throughput, truth.hosts_matter) == (10, False)


def test_a_starved_gpu_is_slower_and_its_lower_draw_is_called_modelled():
    policy = Policy(hosts=HostPolicy.PROPORTIONAL)
    summary = simulate(two_gpus([TraceJob(0, HUNGRY, 1, 4000)], floor_share=1), policy).summary()
    assert summary.mean_jct_s == pytest.approx(100)
    assert summary.job_energy_j == pytest.approx(100 * (40 + 180 * 40 / 60))
    assert (summary.modelled_energy_share, summary.starved_time_share) == (1, 1)
    assert summary.floor_violations == 0


@pytest.mark.parametrize("name", PolicyName)
def test_a_running_job_takes_the_cores_of_one_that_has_ended(name):
    trace = [TraceJob(0, HUNGRY, 1, 4000), TraceJob(0, HUNGRY, 1, 10_000)]
    assert simulate(two_gpus(trace), Policy(name)).finished_s == pytest.approx({0: 100, 1: 200})


@pytest.mark.parametrize("hosts", HostPolicy)
def test_only_opt_divides_a_node_by_the_ilp(monkeypatch, hosts):
    solved, optimum = [], yardsticks.optimum
    monkeypatch.setattr(yardsticks, "optimum", lambda *given: solved.append(1) or optimum(*given))
    simulate(two_gpus([TraceJob(0, HUNGRY, 1, 4000)]), Policy(hosts=hosts))
    assert bool(solved) == (hosts is HostPolicy.OPT)


def test_a_simulation_can_end_with_the_jobs_that_are_measured():
    trace = [TraceJob(50 * job, FRUGAL, 1, 900) for job in range(9)]
    outcome = simulate(two_gpus(trace, until=range(1, 3)), Policy())
    assert (list(outcome.finished_s), outcome.unfinished) == ([0, 1, 2], {})


def test_a_workload_is_profiled_once_in_place_and_known_by_nothing_else():
    trace = [TraceJob(0, HUNGRY, 1, 30_000), TraceJob(1000, HUNGRY, 1, 6000)]
    scenario, snapshots = two_gpus(trace, noise=0), []
    learner = StartingCatalog([]).learner(scenario)
    outcome = simulate(scenario, Policy(), learner, lambda snapshot, _: snapshots.append(snapshot))

    warm_up, *windows, rest, second = outcome.segments
    assert snapshots[0].waiting[0].profile is None
    assert (warm_up.share.cpus, warm_up.end_s) == (4, WARM_UP_S)
    assert [(each.share.cpus, each.working_s) for each in windows] == [
        (cpus, WINDOW_S) for cpus in (2, 8, 6, 5)
    ]
    assert all(one.end_s == other.start_s for one, other in pairwise([warm_up, *windows, rest]))
    done = sum(each.working_s * min(10 * each.share.cpus, 60) for each in outcome.segments)
    assert done == pytest.approx(36_000)
    assert (rest.share.cpus, second.share.cpus, second.working_s) == (6, 6, 100)
    assert learner.estimate_cache.estimate([Setting(HUNGRY, "v100")])[
        0
    ].throughput == pytest.approx(60)


def test_profiling_gives_borrowed_cores_back_to_a_job_that_starts():
    trace = [TraceJob(0, HUNGRY, 1, 30_000), TraceJob(WARM_UP_S + 5, FRUGAL, 1, 9000)]
    scenario, snapshots = two_gpus(trace, noise=0), []
    learner = StartingCatalog([]).learner(scenario)
    outcome = simulate(scenario, Policy(), learner, lambda snapshot, _: snapshots.append(snapshot))
    assert snapshots[1].running[0].profiling
    in_use = [
        sum(each.share.cpus for each in outcome.segments if each.start_s <= at_s < each.end_s)
        for at_s in (segment.start_s for segment in outcome.segments)
    ]
    assert max(in_use) == 8


def test_host_policies_are_compared_side_by_side_and_opt_pools_the_nodes(command):
    options = ["--cluster", "v100=2", "--gpus-per-node", 1, "--hosts", "proportional,tune,opt"]
    results = command(ROWS, "0,hungry,,1,6000\n", *options, "--json")["policies"]
    assert {name: (each["mean_jct_s"], each["pooled"]) for name, each in results.items()} == {
        "gogh+proportional": (150, False),
        "gogh+tune": (150, False),
        "gogh+opt": (100, True),
    }
    assert "pools each GPU type's nodes" in command(ROWS, "0,hungry,,1,6000\n", *options)


def test_runs_show_the_shares(command, tmp_path):
    host = ["--cpus-per-node", 7, "--memory-per-node", 100, "--runs", tmp_path / "runs.csv"]
    command(ROWS, "0,hungry,,1,6000\n0,frugal,,1,1000\n", "--cluster", "v100=2", *host)
    runs = list(csv.DictReader((tmp_path / "runs.csv").read_text().splitlines()))
    assert list(runs[0])[-3:] == ["partner", "cpus", "memory_gb"]
    assert [(run["cpus"], run["memory_gb"]) for run in runs] == [("6", "50.0"), ("1", "50.0")]


def test_storage_holds_back_a_data_set_that_is_not_cached(command):
    setting = Setting(HUNGRY, "v100", cpus=4, memory_gb=500)
    rows = [Observation(setting, 100, held_memory_gb=10, dataset_gb=400, read_mb_s=1000)]
    options = ["--cluster", "v100=1", "--storage-bandwidth", 100, "--json", "--memory-per-node"]
    cached, uncached = (command(rows, "0,hungry,,1,1000\n", *options, gb) for gb in (500, 12))
    assert (cached["mean_jct_s"], uncached["mean_jct_s"]) == pytest.approx((10, 100))


def test_the_order_lets_a_short_job_take_its_turn_before_a_long_one(command):
    trace = "0,frugal,,1,1000000\n4000,frugal,,1,1000\n"
    options = ["--cluster", "v100=1", "--order", "fifo,srtf,las", "--json"]
    fifo, *others = command(ROWS, trace, *options)["policies"].values()
    assert [each["moves"] for each in (fifo, *others)] == [0, 1, 1]
    assert all(each["mean_jct_s"] < 0.6 * fifo["mean_jct_s"] for each in others)
