"""A quote is for what will happen: GOGH's own choice of type and limit, from start to end."""

import random
from datetime import timedelta

import pytest
from django.db.models import F

from gogh_web.allocation.models import Round
from gogh_web.catalog import store
from gogh_web.catalog.models import EstimateRequest, Forecast
from gogh_web.jobs.models import Attempt, GpuClaim, Job
from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimation import whole_runs
from scheduler.identity import lengths
from scheduler.identity.invocations import invocation_of
from tests.support.quotes import answer_while_waiting
from tests.support.scripted_node import ScriptedNode, allocate

TRAIN = ["python", "train.py", "--epochs", "3"]
# By power limit: steps per second, and watts. The card overshoots its lowest limits.
CURVE = {None: (20, 240), 225: (19.9, 225), 200: (19.8, 200), 175: (19.6, 175), 150: (19, 159)}
CURVE |= {125: (12, 130), 100: (8, 106)}


@pytest.fixture
def quote(api, monkeypatch):
    answer_while_waiting(monkeypatch)

    def asked(command=TRAIN, client=api, **fields):
        response = client.post("/api/v1/estimate/", {"command": command, **fields})
        assert response.status_code == 200, response.json()
        return response.json()

    return asked


@pytest.fixture
def finish(submit):
    """A whole run, which by default does 480 steps in 24 s at 180 W, and takes 37 s in all."""

    def finished(node, command=TRAIN, speed=20, ran_s=37, energy_j=5400, start_s=7, **fields):
        job = submit(command, **fields)
        node.start_jobs()
        if speed:
            node.measure(job, speed)
            node.update(job, work_done=480.0)
        node.end(job)
        began = F("ended_at") - timedelta(seconds=ran_s)
        Attempt.objects.filter(job=job).update(started_at=began, set_up_s=start_s)
        GpuClaim.objects.filter(part__attempt__job=job).update(energy_mj=1000 * energy_j)

    return finished


@pytest.fixture
def swept():
    """A V100 that takes limits and a K80, and a workload that was measured at each limit."""
    rows = [
        Observation(Setting(Workload("net"), "v100", power_limit_w=limit_w), speed, power_w=power_w)
        for limit_w, (speed, power_w) in CURVE.items()
    ]
    store.add([*rows, Observation(Setting(Workload("net"), "k80"), 4, power_w=140)])
    return ScriptedNode("node-a", ["k80", "v100"], limits=True)


def totals(answer):
    first = answer["gpu_types"][0]
    return first["duration_s"]["expected"], first["energy_kwh"]["expected"] * 3.6e6


@pytest.mark.parametrize(
    ("fields", "limit_w"),
    [({}, 150), ({"min_speed_share": 0.94}, 175), ({"gpu_types": ["k80"]}, 0)],
)
def test_the_quoted_type_and_limit_are_those_that_the_job_then_gets(
    swept, quote, submit, fields, limit_w
):
    answer = quote(model="net", total_work=1900, **fields)
    assert not (Job.objects.exists() or Round.objects.exists() or EstimateRequest.objects.exists())
    submit(model="net", total_work=1900, **fields)
    allocate()
    attempt, first = Attempt.objects.get(), answer["gpu_types"][0]
    assert (answer["gpu_type"], answer["starts_now"]) == (attempt.gpu_type, True)
    assert (first["gpu_type"], first["power_limit_w"]) == (attempt.gpu_type, attempt.power_limit_w)
    if limit_w:
        assert first["power_limit_w"] == limit_w
        assert totals(answer) == pytest.approx(
            (1900 / CURVE[limit_w][0], limit_w * totals(answer)[0])
        )


def test_a_limit_that_is_only_tried_is_not_the_one_quoted(quote, submit):
    known = {None: (20, 240), 175: (18.3, 175), 150: (17.6, 150), 125: (15, 125), 100: (12, 100)}
    store.add(
        [
            Observation(Setting(Workload("net"), "v100", power_limit_w=limit), speed, power_w=watts)
            for limit, (speed, watts) in known.items()
        ]
    )
    ScriptedNode("node-a", ["v100"], limits=True)
    (outlook,) = quote(model="net", total_work=17_600)["gpu_types"]
    submit(model="net")
    allocate()
    assert outlook["trial_limit_w"] == Attempt.objects.get().power_limit_w
    assert outlook["trial_limit_w"] not in known
    assert (outlook["power_limit_w"], outlook["source"]) == (150, "imported")
    assert outlook["duration_s"]["expected"] == pytest.approx(999, abs=1)
    assert outlook["duration_s"]["low"] < 950


def test_a_quote_knows_which_gpus_are_busy(swept, quote, submit):
    submit(model="net", may_share=False)
    swept.start_jobs()
    assert (quote(model="net")["gpu_type"], quote(model="net")["starts_now"]) == ("k80", True)
    floored = quote(model="net", min_throughput=15)
    assert (floored["gpu_type"], floored["starts_now"]) == ("v100", False)
    assert [row["ruled_out"] for row in floored["gpu_types"]] == [False, True]


def test_no_forecast_draws_more_than_its_limit(swept, quote, submit, show):
    assert quote(model="net")["gpu_types"][0]["power_w"]["high"] == 150
    job = submit(model="net")
    swept.start_jobs()
    assert list(Forecast.objects.values_list("power_limit_w", "power_w")) == [(150, 150)]
    assert "Expected draw: 150 W" in show(job)["attempts"][0]["placement_reason"]


def test_a_forecast_says_whether_its_job_had_started(submit, show):
    node, job = ScriptedNode("node-a", ["v100"], limits=True), submit()
    node.start_jobs()
    node.measure(job, 20, power_w=240)
    node.report()
    allocate()
    first, later = show(job)["attempts"][0]["forecasts"]
    assert (first["before_start"], later["before_start"]) == (True, False)
    assert later["power_w"] <= later["power_limit_w"]


def test_measured_is_said_only_of_the_limit_that_was_measured(quote, finish):
    finish(ScriptedNode("node-a", ["v100"], limits=True))
    (outlook,) = quote()["gpu_types"]
    assert outlook["power_limit_w"] and outlook["source"] == "p2"


def test_start_up_and_validation_are_in_the_quote(node, quote, finish):
    finish(node, ran_s=50)
    finish(node)
    answer = quote()
    assert (answer["earlier_runs"], answer["total_work"]) == (2, 480)
    assert totals(answer) == pytest.approx((37, 5400))
    # The first run took far longer, and the interval remembers that.
    assert answer["gpu_types"][0]["duration_s"]["high"] > 45


def test_more_work_repeats_the_validation_and_not_the_start_up(node, quote, finish):
    finish(node)
    for answer in (quote([*TRAIN[:-1], "30"]), quote(total_work=4800)):
        duration = answer["gpu_types"][0]["duration_s"]
        assert (answer["total_work"], duration["expected"]) == pytest.approx((4800, 7 + 240 + 60))
        assert duration["low"] <= 13 + 245 and duration["high"] > 7 + 240 + 90
    assert totals(quote([*TRAIN, "--lr", "0.1"]))[0] == pytest.approx(37)
    assert quote([*TRAIN, "--eval-every", "1"])["gpu_types"][0]["duration_s"] is None


def test_a_command_that_gives_no_speed_is_quoted_by_its_runs(quote, finish, client, people):
    node = ScriptedNode("node-a", ["v100", "k80"])
    finish(node, ["./solve"], speed=None, gpu_types=["v100"])
    answer = quote(["./solve"], gpu_types=["v100"])
    assert totals(answer) == pytest.approx((37, 5400))
    elsewhere = quote(["./solve"], gpu_types=["k80"])["gpu_types"][0]["duration_s"]
    assert elsewhere["low"] <= 38 < elsewhere["expected"] < elsewhere["high"]
    client.force_login(people.owner)
    panel = client.post("/jobs/new/estimate/", {"command": "./solve", "gpu_types": "v100"}).text
    for words in ("37 s", "1.5 Wh", "no speed was read", "1 earlier run", 'data-label="energy"'):
        assert words in panel


def test_another_projects_runs_are_not_in_the_quote(node, quote, finish, api_as, people):
    finish(node)
    answer = quote(client=api_as(people.outsider))
    assert (answer["earlier_runs"], answer["gpu_types"][0]["duration_s"]) == (0, None)
    assert quote(client=api_as(people.teammate))["earlier_runs"] == 1


def test_epochs_in_a_submitted_script_count(node, quote, finish):
    script = "#!/bin/sh\npython train.py --epochs {}\n"
    finish(node, ["sh", "job.sh"], script=script.format(3), script_path="job.sh")
    answer = quote(["sh", "job.sh"], config_files={"job.sh": script.format(6)})
    assert answer["total_work"] == 960


@pytest.mark.parametrize(
    ("new", "ratio"),
    [
        ("--max-steps 500 --lr 0.3 --seed 2", 5),
        ("--max-steps 1e3", 10),
        ("--max-steps -1", None),
        ("--max-steps 0", None),
        ("--max-steps 100 --resume last.pt", None),
        ("--max-steps 100 --warmup-steps 7", 1),
        ("", None),
    ],
)
def test_the_work_of_two_commands_is_compared_only_where_they_say_it(new, ratio):
    old, new = (
        invocation_of(["python", "t.py", *each.split()]) for each in ("--max-steps 100", new)
    )
    assert lengths.work_ratio(new, old) == ratio


@pytest.mark.parametrize("scatter", [0.05, 0.2])
@pytest.mark.parametrize("count", [2, 3, 5])
def test_the_interval_holds_most_next_runs_of_a_noisy_job(count, scatter):
    chance, same = random.Random(0), whole_runs.Range(1, 1, 1)
    place, inside = whole_runs.Place(None, 1, 30, None), 0
    for _ in range(500):
        following_s, *earlier_s = (
            600 * chance.lognormvariate(0, scatter) for _ in range(count + 1)
        )
        runs = [whole_runs.Run(each, each, 0, 1, 1, 1, same, same, True) for each in earlier_s]
        duration = whole_runs.of_runs(runs, place).duration_s
        inside += duration.low <= following_s <= duration.high
    assert 0.68 < inside / 500 < 0.88
