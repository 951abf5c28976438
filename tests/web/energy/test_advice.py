"""Advice that names the waste, from what nodes report."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from gogh_web.energy.waste import advice as advising
from gogh_web.energy.waste.advice import Kind, advice
from tests.support.scripted_node import ScriptedNode
from tests.web.planning import carry_out, start

MINUTE_S, DAY_S = 60, 86_400


class Clock:
    def __init__(self):
        self.now = timezone.now()

    def run(self, node, duration_s, *readings, power_w=40):
        """One report after this time, in which every card drew `power_w`, and gave its reading."""
        self.now += timedelta(seconds=duration_s)
        for index, reading in enumerate(readings):
            node.update_gpu(index, **{"utilization_percent": None, "power_w": None} | reading)
            node.draw(index, foreign_mj=1000 * power_w * duration_s)
        node.report()


UNUSED, BUSY, NO_READING = {"utilization_percent": 0}, {"utilization_percent": 80}, {}


@pytest.fixture(autouse=True)
def clock(monkeypatch, settings):
    """Nodes may report once a day, and are silent after a day and a half."""
    settings.REPORT_INTERVAL_S = DAY_S / 4
    clock = Clock()
    monkeypatch.setattr(timezone, "now", lambda: clock.now)
    return clock


@pytest.fixture
def job(node, submit):
    job = submit(name="<b>sweep</b>")
    carry_out(start(job, node))
    node.obey()
    return job


def test_a_job_is_named_with_all_of_a_long_spell_and_not_for_short_ones(node, job, clock, people):
    for reading in (UNUSED, BUSY, UNUSED):
        clock.run(node, 10 * MINUTE_S, reading)
    assert advice(people.owner) == []

    for _ in range(2):
        clock.run(node, 10 * MINUTE_S, UNUSED)
    (found,) = advice(people.owner)
    assert (found.kind, found.job_id, found.ongoing) == (Kind.UNUSED_GPUS, job, True)
    assert found.wasted_j == 40 * 30 * MINUTE_S
    assert found.sentence.startswith(f"Job {job} (<b>sweep</b>) of owner holds a GPU")
    assert "30 GPU-minutes" in found.sentence


def test_it_is_named_for_a_week_after_its_end_to_those_who_may_see_it(node, job, clock, people):
    clock.run(node, 120 * MINUTE_S, UNUSED)
    node.end(job)
    clock.now += timedelta(days=6)
    for viewer in (people.owner, people.teammate, people.admin):
        (found,) = advice(viewer)
        assert not found.ongoing
        assert found.sentence.endswith("held GPUs without using them for 2.0 GPU-hours.")
    assert advice(people.outsider) == []
    clock.now += timedelta(days=2)
    assert advice(people.admin) == []


@pytest.mark.parametrize(
    ("reading", "is_named"),
    [
        ({"power_w": 33}, True),
        ({"power_w": 90}, False),
        ({"power_w": 33, "utilization_percent": 15}, False),
        ({"power_w": 90, "utilization_percent": 1}, True),
        (NO_READING, False),
    ],
)
def test_utilisation_decides_and_else_the_draw(node, job, clock, people, reading, is_named):
    node.row.gpus.update(idle_power_w=25)
    clock.run(node, 60 * MINUTE_S, reading)
    assert bool(advice(people.owner)) == is_named


def test_time_without_a_reading_counts_neither_way(node, job, clock, people):
    clock.run(node, 10 * MINUTE_S, UNUSED)
    clock.run(node, 60 * MINUTE_S, NO_READING)
    clock.run(node, 2 * DAY_S, UNUSED)  # after a silence
    clock.run(node, 10 * MINUTE_S, UNUSED)
    assert [each.wasted_j for each in advice(people.owner)] == [40 * 20 * MINUTE_S]


def test_a_job_does_not_inherit_its_cards_idle_time(node, submit, clock, people):
    clock.run(node, DAY_S, UNUSED)
    carry_out(start(submit(), node))
    node.obey()
    clock.run(node, MINUTE_S, UNUSED)
    assert advice(people.admin) == []


def test_only_the_unused_cards_of_a_job_count_and_with_no_more_queries(submit, clock, people):
    node = ScriptedNode("node-a", 3 * ["v100"])
    job = submit(gpus=3)
    carry_out(start(job, node, gpus=(0, 1, 2)))
    node.obey()
    counts = []
    for step, readings in enumerate([3 * [BUSY], 3 * [BUSY], [BUSY, UNUSED, UNUSED]]):
        node.update(job, work_done=step)
        with CaptureQueriesContext(connection) as queries:
            clock.run(node, 30 * MINUTE_S, *readings)
        counts.append(len(queries))
    (found,) = advice(people.owner)
    assert found.wasted_j == 2 * 40 * 30 * MINUTE_S
    assert "1.0 GPU-hours" in found.sentence
    assert counts[1] == counts[2]


def test_admins_are_told_of_cards_that_idle_for_days_by_node(clock, people):
    node = ScriptedNode("node-a", 5 * ["k80"])
    held_outside = UNUSED | {"foreign_processes": 1}
    clock.run(node, DAY_S, UNUSED, BUSY, UNUSED, held_outside, NO_READING)
    assert advice(people.admin) == []
    clock.run(node, DAY_S, UNUSED, UNUSED, UNUSED, held_outside, NO_READING)
    (found,) = advice(people.admin)
    assert (found.kind, found.node, found.gpus) == (Kind.IDLE_CARDS, "node-a", (0, 2))
    assert found.sentence == "GPUs 0, 2 of node-a have only idled for 2 days or more."
    assert found.wasted_j == 2 * 40 * 2 * DAY_S
    assert advice(people.owner) == []

    clock.now += timedelta(days=2)  # It has been switched off.
    assert advice(people.admin) == []


def test_the_list_keeps_the_dearest_and_does_not_price_what_was_not_metered(
    clock, people, monkeypatch
):
    nodes = {power_w: ScriptedNode(f"at-{power_w}", ["k80"]) for power_w in (0, 50, 30)}
    for _ in range(2):
        day = clock.now
        for power_w, node in nodes.items():
            clock.now = day
            clock.run(node, DAY_S, UNUSED, power_w=power_w)
    assert [each.wasted_j for each in advice(people.admin)] == [100 * DAY_S, 60 * DAY_S, None]
    monkeypatch.setattr(advising, "MOST_OF_A_KIND", 1)
    (found,) = advice(people.admin)
    assert found.sentence.startswith("Every GPU of at-50 has only idled")
