"""`gogh-server simulate`, checked against closed forms and against its own `--runs`."""

import csv
import io
import json
from collections import defaultdict
from itertools import pairwise

import pytest
from django.core.management import CommandError, call_command

from scheduler.errors import InputError
from tests.simulation.conftest import ONE_TYPE, TRUTH_HEADER

# Speeds and watts by model, type, power limit and partner.
MIXED = {
    ("a", "v100", 100, ""): (8, 100),
    ("a", "v100", 250, ""): (10, 240),
    ("a", "k80", 150, ""): (2, 140),
    ("b", "v100", 100, ""): (3, 90),
    ("b", "v100", 250, ""): (4, 120),
    ("b", "k80", 150, ""): (3, 100),
    ("a", "k80", 150, "b"): (1.8, 150),
    ("b", "k80", 150, "a"): (2.7, 150),
    ("b", "k80", 150, "b"): (2.8, 130),
}
MIXED_TRUTH = "".join(
    f"{model},,{gpu_type},{speed},{power_w},{limit_w},{partner}\n"
    for (model, gpu_type, limit_w, partner), (speed, power_w) in MIXED.items()
)
MIXED_JOBS = [(400 * job, "abb"[job % 3], 4000 + 9000 * (job % 4)) for job in range(16)]
MIXED_TRACE = "".join(f"{at_s},{model},,1,{work},,\n" for at_s, model, work in MIXED_JOBS)


@pytest.mark.parametrize("policy", ["gogh", "min-power", "type-blind", "fastest-first"])
def test_a_queue_on_one_gpu_has_its_closed_form(simulate, policy):
    trace = "100,a,,1,1000,,150\n150,a,,1,2000,,900\n500,a,,1,500,,\n"
    options = ["--policy", policy, "--oracle", "--idle-power", 20, "--json"]
    result = simulate("V100=1", ONE_TYPE, trace, *options)
    expected = {
        "jobs_finished": 3,
        "mean_jct_s": (100 + 250 + 50) / 3,
        "p99_jct_s": 250,
        "mean_wait_s": 50 / 3,
        "makespan_s": 450,
        "job_energy_j": 350 * 200,
        "cluster_energy_j": 350 * 200 + 100 * 20,
        "peak_power_w": 200,
        "floor_violations": 0,
        "deadlines_missed": 1,
        "modelled_energy_share": 0,
    }
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert result["cluster"] == {"v100": 1}


def test_noise_touches_readings_only(simulate):
    result = simulate("v100=1", ONE_TYPE, "0,a,,1,9000,,\n", "--noise", 0.5, "--json")
    assert (result["estimates"], result["makespan_s"]) == ("learned", 900)
    assert result["job_energy_j"] == 900 * 200


def behaviour(model, gpu_type, limit_w, partner):
    if gpu_type == "k80":
        assert limit_w == ""
        return MIXED[model, gpu_type, 150, partner]
    share = (float(limit_w or 250) - 100) / 150
    ends = zip(MIXED[model, "v100", 100, partner], MIXED[model, "v100", 250, partner], strict=True)
    return [low + share * (high - low) for low, high in ends]


@pytest.mark.parametrize("options", [["--oracle"], []], ids=["oracle", "learned"])
def test_the_runs_account_for_all_work_and_energy(simulate, tmp_path, options):
    options = [*options, "--idle-power", 25, "--runs", tmp_path / "runs.csv", "--json"]
    result = simulate("v100=1,k80=2", MIXED_TRUTH, MIXED_TRACE, *options)
    with (tmp_path / "runs.csv").open() as stream:
        runs = sorted(csv.DictReader(stream), key=lambda run: float(run["start_s"]))
    assert ",".join(runs[0]) == "job,gpu_id,gpu_type,start_s,end_s,power_limit_w,partner"
    assert any(run["partner"] for run in runs)
    assert any(run["power_limit_w"] for run in runs)

    energy_j = busy_s = 0
    runs_of = defaultdict(list)
    for run in runs:
        job, duration_s = int(run["job"]), float(run["end_s"]) - float(run["start_s"])
        partner = run["partner"] and MIXED_JOBS[int(run["partner"])][1]
        model = MIXED_JOBS[job][1]
        speed, power_w = behaviour(model, run["gpu_type"], run["power_limit_w"], partner)
        energy_j += power_w * duration_s / (2 if partner else 1)
        busy_s += duration_s / (2 if partner else 1)
        runs_of[job].append((run, speed, duration_s))
    moves = 0
    for job, own in runs_of.items():
        work, pause_s = own[0][1] * own[0][2], 0
        for (before, _, _), (run, speed, duration_s) in pairwise(own):
            if (before["gpu_id"], before["end_s"]) != (run["gpu_id"], run["start_s"]):
                moves, pause_s = moves + 1, 60
            work += speed * max(duration_s - pause_s, 0)
            pause_s = max(pause_s - duration_s, 0)
        assert work == pytest.approx(MIXED_JOBS[job][2])
    assert (len(runs_of), moves) == (result["jobs_finished"], result["moves"])
    assert result["jobs_finished"] == len(MIXED_JOBS)
    assert result["job_energy_j"] == pytest.approx(energy_j)
    idle_j = 25 * (3 * result["makespan_s"] - busy_s)
    assert result["cluster_energy_j"] == pytest.approx(energy_j + idle_j)


def test_the_seed_decides_the_result(simulate):
    first, again, other = (
        simulate(
            "v100=2,k80=2", MIXED_TRUTH, MIXED_TRACE, "--policy=type-blind,gogh", "--json", seed
        )
        for seed in ("--seed=1", "--seed=1", "--seed=2")
    )
    assert first == again != other
    assert list(first["policies"]) == ["type-blind", "gogh"]


def test_a_job_fails_where_it_does_not_run_and_is_placed_again(simulate):
    truth = "a,,v100,0,,,\na,,k80,2,100,,\n"
    result = simulate("v100=1,k80=1", truth, "0,a,,1,200,,\n5000,a,,1,200,,\n", "--json")
    assert (result["jobs_finished"], result["failed_starts"]) == (2, 1)
    assert result["mean_jct_s"] == pytest.approx((30 + 100 + 100) / 2)


def test_a_job_that_can_run_nowhere_is_reported_and_the_rest_go_on(simulate, capsys):
    trace = "0,unheard-of,,1,10,,\n0,a,,3,10,,\n0,b,,1,10,,\n0,a,,1,10,,\n"
    result = simulate("v100=2", ONE_TYPE + "b,,v100,0,,,\n", trace, "--oracle", "--json")
    assert (result["jobs_finished"], [each["job"] for each in result["unfinished"]]) == (
        1,
        [0, 1, 2],
    )
    assert "job 0 did not finish: the truth has no rows for unheard-of" in capsys.readouterr().err


def test_a_job_larger_than_a_node_spans_nodes(simulate):
    options = ["--gpus-per-node", 2, "--oracle", "--json"]
    result = simulate("v100=4", ONE_TYPE, "0,a,,4,4000,,\n", *options)
    assert (result["makespan_s"], result["job_energy_j"]) == pytest.approx((100, 4 * 200 * 100))


def test_time_under_a_floor_is_counted_against_the_truth(simulate):
    truth, trace = ONE_TYPE + "a,,k80,2,100,,\n", "0,a,,1,1000,,\n0,a,,1,1000,,\n"
    options = ["--policy", "fastest-first,gogh", "--oracle", "--floor", 0.5, "--json"]
    blind, careful = simulate("v100=1,k80=1", truth, trace, *options)["policies"].values()
    assert (blind["floor_violations"], blind["under_floor_share"]) == (1, pytest.approx(5 / 6))
    assert (careful["floor_violations"], careful["makespan_s"]) == (0, 200)


def test_a_power_cap_holds(simulate):
    options = ["--oracle", "--power-cap", 300, "--json"]
    result = simulate("v100=2,k80=1", MIXED_TRUTH, MIXED_TRACE, *options)
    assert result["jobs_finished"] == len(MIXED_JOBS)
    assert result["peak_power_w"] <= 300 + 1e-6


def test_the_table_and_the_page_say_what_is_simulated_and_modelled(simulate, tmp_path):
    options = ["--policy", "type-blind", "--policy", "gogh", "--oracle"]
    options += ["--report", tmp_path / "report.html"]
    text = simulate("<i>x=1", "a,,<i>x,10,,,\n", "0,a,,1,100,,\n", *options)
    page = (tmp_path / "report.html").read_text()
    for shown in (text, page):
        assert "Simulated: 1 job on 1 × " in shown
        assert "gogh (oracle)" in shown
        assert "so is the draw where the truth has no watts" in shown
    assert "<i>x" not in page
    assert "<script src" not in page


@pytest.mark.parametrize(
    ("cluster", "trace", "options", "message"),
    [
        ("a40=1", "0,a,,1,1,,\n", [], "no rows for the GPU type 'a40': it has v100"),
        ("v100=1", "0,b,,1,1,,\n", [], "no job finished.*no rows for b"),
        ("v100=1", "0,a,,1,1,,\n", ["--policy", "best"], "must be among gogh, "),
        ("v100=1", "0,a,,1,1,,\n", ["--noise", "nan"], "must be a number from 0 to 1"),
        ("v100=1", "0,a,,1,1,,\n", ["--load", "0.5"], "either --trace"),
        ("v100=1", "0,a,,1,1,,\n", ["--power-cap", "10"], "above the 30 W"),
        ("v100=1", "0,a,,1,1,,\n", ["--runs", "no/such/runs.csv"], "a folder that exists"),
        ("v100=1", "0,a,,1,1,,\n", ["--runs=r", "--policy=gogh,min-power"], "one --policy"),
    ],
)
def test_bad_input_is_named(simulate, cluster, trace, options, message):
    with pytest.raises((InputError, CommandError), match=message):
        simulate(cluster, ONE_TYPE, trace, "--oracle", *options)


def test_an_input_is_never_overwritten(simulate, tmp_path):
    with pytest.raises(InputError, match="would be overwritten"):
        simulate("v100=1", ONE_TYPE, "0,a,,1,1,,\n", "--runs", tmp_path / "trace.csv")


def test_counter_bias_changes_where_silent_jobs_run(tmp_path):
    truth, trace = tmp_path / "truth.csv", tmp_path / "trace.csv"
    truth.write_text(TRUTH_HEADER + MIXED_TRUTH)
    rows = (f"{at_s},{model},,1,{work},python {model}.py,false" for at_s, model, work in MIXED_JOBS)
    trace.write_text("\n".join(["arrival_s,model,batch_size,gpus,work,command,reports", *rows]))

    def energy_j(*options):
        out, files = io.StringIO(), ["--truth", str(truth), "--trace", str(trace)]
        call_command(
            "simulate", "--cluster", "v100=2,k80=2", *files, "--json", *options, stdout=out
        )
        result = json.loads(out.getvalue())
        assert result["jobs_finished"] == len(MIXED_JOBS)
        return result["job_energy_j"]

    assert energy_j() == energy_j("--counter-bias", "0.1")
    assert any(
        energy_j("--seed", seed) != energy_j("--seed", seed, "--counter-bias", "2")
        for seed in "1234"
    )
    with pytest.raises(CommandError, match="must be a number from 0"):
        energy_j("--counter-bias", "-1")


def test_a_cluster_may_name_a_family_of_which_the_truth_has_one_variant(simulate):
    truth, trace = "a,,A100-SXM4-80GB,10,200,,\n", "0,a,,1,100,,\n"
    by_family = simulate("a100=1", truth, trace)
    assert by_family == simulate("a100-sxm4-80gb=1", truth, trace)
    with pytest.raises((InputError, CommandError), match="may be a100-pcie-40gb or a100-sxm4-80gb"):
        simulate("a100=1", truth + "a,,a100-pcie-40gb,9,200,,\n", trace)
