"""What the planner buys, and what it says of it."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from scheduler.allocation.model.plan import Policy
from scheduler.catalog import Observation, Setting, Workload
from scheduler.formats import sacct
from scheduler.formats.prices import Offer, PriceList
from scheduler.planning.planner import answer
from scheduler.planning.question import Question
from scheduler.planning.report import as_text
from scheduler.simulation.engine import Scenario, simulate
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.servers import filled
from scheduler.simulation.truth import Truth
from tests.planning.shop import OFFERS, ROWS, TEXT, VISION, ask, jobs

BUDGET = 18_000


@pytest.fixture(scope="module")
def mixed():
    return ask(BUDGET, electricity_price=0.25, horizon_years=2)


def simulated(gpus, trace=None):
    return simulate(Scenario(Fleet(gpus, Truth(ROWS)), trace or jobs()), Policy()).summary()


def test_a_mix_of_jobs_gets_the_mix_of_gpus_that_exhaustive_search_finds(mixed):
    counts = [{"v100": dear, "p100": (BUDGET - 4000 * dear) // 1000} for dear in range(5)]
    best_s = min(simulated(gpus).mean_jct_s for gpus in counts)
    assert set(mixed.plan.gpus) == {"v100", "p100"}
    assert mixed.plan.expected.mean_jct_s <= 1.01 * best_s
    assert mixed.plan.expected.mean_jct_s < mixed.best_single_type.expected.mean_jct_s
    assert mixed.equal_spend.gpus == {"v100": 2, "p100": 9}


def test_the_expected_figures_are_the_simulators(mixed):
    figures, summary = mixed.plan.expected, simulated(mixed.plan.gpus)
    assert figures.mean_jct_s == summary.mean_jct_s
    assert figures.energy_kwh == pytest.approx(summary.cluster_energy_j / 3.6e6)
    assert figures.jobs_per_day == pytest.approx(24 * 86_400 / summary.makespan_s)
    kwh_in_two_years = figures.energy_kwh / summary.makespan_s * 2 * 365.25 * 86_400
    assert figures.total_cost == pytest.approx(mixed.plan.cost + 0.25 * kwh_in_two_years)


def test_the_curve_passes_through_the_plan_and_gains_with_the_budget(mixed):
    by_budget = {point.budget: point.option for point in mixed.curve}
    assert by_budget[BUDGET] == mixed.plan
    jcts_s = [by_budget[factor * BUDGET].expected.mean_jct_s for factor in (0.5, 1, 2)]
    assert jcts_s[0] > jcts_s[1] > jcts_s[2]


def test_each_class_is_hinted_to_where_it_gains_most(mixed):
    assert {hint.model: hint.gpu_types[0] for hint in mixed.hints} == {
        "vision": "v100",
        "text": "p100",
    }


def test_the_document_is_json_and_reads_as_text(mixed):
    document = json.loads(json.dumps(mixed.document(), allow_nan=False))
    assert (document["gpus"], document["cost"]) == (mixed.plan.gpus, mixed.plan.cost)
    text = as_text(document)
    assert text.startswith(f"Buy {mixed.plan.gpus['v100']} × v100")
    assert "Simulated: 24 jobs" in text


@pytest.mark.parametrize(("is_hungry", "cores"), [(True, 16), (False, 4)])
def test_cores_are_bought_only_for_jobs_that_need_them(is_hungry, cores):
    speeds = {1: 2.5, 2: 5.0, 4: 10.0, 8: 10.0} if is_hungry else dict.fromkeys((1, 2, 4, 8), 10.0)
    rows = [
        Observation(Setting(VISION, "v100", cpus=cpus), speed) for cpus, speed in speeds.items()
    ]
    offers = [Offer(2, "v100", 1000, 4, 1000, 4, 64), Offer(3, "v100", 1000, 4, 3500, 16, 64)]
    found = ask(15_000, offers, rows, jobs(24, 60.0, workloads=[VISION]))
    assert [item.cpus for item in found.plan.servers] == [cores]
    assert found.hints[0].cpus_per_gpu == cores / 4


def test_a_large_job_gets_enough_gpus_of_one_type_or_is_named():
    trace = jobs(12, workloads=[VISION]) + jobs(1, gpus=8, workloads=[TEXT])
    found = ask(12_000, trace=trace)
    assert found.plan.gpus["p100"] >= 8
    assert (found.jobs, found.plan.expected.jobs_unfinished) == (13, 0)
    found = ask(7000, trace=trace)
    assert found.jobs == 12
    assert "text (batch size 16) on 8 GPUs" in found.notes[0]
    assert "costs €8,000" in found.notes[0]


def test_money_that_the_jobs_have_no_use_for_is_kept():
    trace = jobs(6, every_s=2000.0, workloads=[VISION])
    found = ask(1e9, trace=trace)
    assert found.plan.gpus == {"v100": 2}
    assert "is left over" in found.notes[-1]
    assert ask(1e9, trace=trace, demand=2).plan.gpus == {"v100": 4}


def test_a_type_that_was_never_run_is_estimated_and_the_plan_says_how_much_that_matters():
    found = ask(12_000, [Offer(2, "NVIDIA GeForce RTX 4090", 2000), Offer(3, "Tesla V100", 6000)])
    leaning = found.leaning
    assert found.plan.gpus == {"rtx4090": 6}
    assert (leaning.gpu_types, leaning.time_share, leaning.cost_share) == (["rtx4090"], 1, 1)
    assert leaning.at_low_end.mean_jct_s > found.plan.expected.mean_jct_s
    assert leaning.measured_only.gpus == {"v100": 2}


def test_a_gap_in_the_measurements_does_not_run_unless_it_is_estimated():
    rows = [row for row in ROWS if row.setting != Setting(TEXT, "p100")]
    assert "no GPU on offer can run" in ask(3000, OFFERS[1:], rows).notes[0]
    found = ask(3000, OFFERS[1:], rows, estimates_gaps=True)
    assert found.jobs == 24
    assert 0 < found.leaning.time_share < 1


@pytest.mark.parametrize(("price", "is_worth_it"), [(0.05, False), (1.0, True)])
def test_old_gpus_are_to_be_replaced_when_their_electricity_costs_more(price, is_worth_it):
    fields = {"owned": filled({"p100": 8}), "electricity_price": price}
    found = ask(4000, OFFERS[:1], trace=jobs(24, 1200.0, workloads=[VISION]), **fields)
    (advice,) = found.replacements
    assert (advice.gpu_type, advice.gpus, advice.is_worth_it) == ("p100", 8, is_worth_it)
    assert (advice.new.gpu_type, advice.new.count) == ("v100", 1)
    assert found.owned_only.expected.mean_jct_s > found.plan.expected.mean_jct_s


def test_rent_includes_electricity_and_needs_no_room():
    fields = {"electricity_price": 0.3, "power_limit_w": 100, "horizon_years": 1}
    found = ask(5, [Offer(2, "v100", 2.5)], is_hourly=True, **fields)
    assert found.plan.gpus == {"v100": 2}
    assert found.plan.expected.total_cost == pytest.approx(5 * 365.25 * 24)


def test_two_projects_workloads_of_one_name_stay_apart():
    ours, theirs = (Workload("train.py", scope=name) for name in ("ours", "theirs"))
    like = {VISION: ours, TEXT: theirs}
    rows = [
        replace(row, setting=Setting(like[row.setting.workload], row.setting.gpu_type))
        for row in ROWS
    ]
    trace = [replace(job, workload=like[job.workload]) for job in jobs()]
    hints = ask(BUDGET, rows=rows, trace=trace).hints
    assert [(hint.project, hint.model, hint.gpu_types[0]) for hint in hints] == [
        ("ours", "train.py", "v100"),
        ("theirs", "train.py", "p100"),
    ]


def test_a_long_trace_is_sampled_and_its_figures_extended():
    trace = jobs(300, every_s=600.0, workloads=[VISION])
    found = ask(16_000, OFFERS[:1], trace=trace, replayed_jobs=30)
    whole = simulated(found.plan.gpus, trace)
    assert (found.jobs, found.jobs_replayed) == (300, 30)
    assert found.plan.expected.mean_jct_s == pytest.approx(whole.mean_jct_s, rel=0.05)
    assert found.plan.expected.energy_kwh == pytest.approx(whole.cluster_energy_j / 3.6e6, rel=0.05)
    assert any("1.5 times as fast" in note for note in found.notes)


def test_slurms_accounting_is_a_workload():
    lines = ["JobID|JobName|Submit|Start|Elapsed|State|AllocTRES"]
    for number, name in enumerate(["vision", "vision", "other"]):
        at = f"2026-01-05T10:0{number}:00"
        lines.append(f"{number + 1}|{name}|{at}|{at}|01:00:00|COMPLETED|gres/gpu:v100=1")
    found = ask(12_000, trace=sacct.parse(Path("sacct.txt"), "\n".join(lines)))
    assert found.jobs == 3
    assert found.plan.expected.mean_jct_s == pytest.approx(3600)
    assert "named after no model" in found.notes[0]


def test_progress_only_rises_and_can_cancel():
    shares = []

    def stop_late(share, step):
        shares.append(share)
        if share > 0.7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        answer(Question(9000, PriceList(OFFERS), ROWS, jobs(8)), stop_late)
    assert shares == sorted(shares)
    assert len(set(shares)) > 5


def test_a_family_on_offer_is_its_measured_variant_at_the_sites_idle_power():
    rows = [replace(row, setting=replace(row.setting, gpu_type="h100-pcie")) for row in ROWS[:2]]
    offers, few = [Offer(2, "h100", 1000)], jobs(count=2, every_s=36_000.0)
    usual = ask(1000, offers, rows, few).plan
    read = ask(1000, offers, rows, few, idle_powers_w={"h100-pcie": 100.0}).plan
    assert usual.gpus == {"h100-pcie": 1}
    assert read.expected.mean_power_w - usual.expected.mean_power_w == pytest.approx(41, abs=1)
