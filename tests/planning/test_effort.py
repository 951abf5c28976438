"""The work that the planner spares itself, which must not change its answer."""

import multiprocessing
import os

import pytest

from scheduler.formats.prices import Offer, PriceList
from scheduler.planning import side_replays
from scheduler.planning.planner import answer
from scheduler.planning.problem import Problem
from scheduler.planning.question import Question
from scheduler.planning.search import Search
from tests.planning.shop import OFFERS, ROWS, jobs

QUESTION = Question(18_000, PriceList(OFFERS), ROWS, jobs(12))


def never_asked(rows):
    raise AssertionError("a model was trained")


def search_of(offers, trace):
    problem = Problem(Question(40_000, PriceList(offers), ROWS, trace), never_asked)
    return Search(problem, lambda: None)


def test_a_replay_that_falls_behind_is_given_up_and_can_be_finished():
    search, afresh = (search_of(OFFERS, jobs(100, every_s=600)) for _ in range(2))
    leader, slower = (6, 6), (0, 12)
    search.race(leader)
    before = search.effort
    search.race(slower)
    afresh.judge(slower)
    assert list(search.replays) == [leader]
    assert search.standings() == [leader, slower]
    assert search.effort - before < afresh.effort / 4
    search.judge(slower)
    assert search.replays[slower] == afresh.replays[slower]


def test_a_replay_that_is_ahead_runs_to_its_end():
    search = search_of(OFFERS, jobs(30, every_s=600))
    search.race((0, 12))
    search.race((6, 6))
    assert search.ranked(40_000) == [(6, 6), (0, 12)]


@pytest.mark.parametrize(("gpus", "is_replayed"), [(1, False), (4, True)])
def test_other_servers_are_replayed_only_for_jobs_that_can_tell(gpus, is_replayed):
    offers = Offer(2, "v100", 1000, 2, 500), Offer(3, "v100", 1000, 4, 500)
    search = search_of(offers, jobs(8, gpus=gpus))
    search.judge((2, 0))
    search.pace((0, 1))
    before = search.effort
    search.judge((0, 1))
    assert (search.effort > before) is is_replayed
    assert [replay.figures.total_cost for replay in search.replays.values()] == [5000, 4500]


def test_a_type_that_was_never_run_is_estimated_with_no_training():
    question = Question(4000, PriceList((Offer(2, "rtx4090", 2000),)), ROWS, jobs(4))
    assert answer(question, model_of=never_asked).plan.gpus == {"rtx4090": 2}


@pytest.fixture
def new_processes(monkeypatch):
    monkeypatch.setattr(side_replays, "_FEWEST_JOBS_FOR_A_PROCESS", 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1})
    before = set(multiprocessing.active_children())
    return lambda: set(multiprocessing.active_children()) - before


def test_the_second_process_replays_as_the_first_does(new_processes):
    search = search_of(OFFERS, jobs(12))
    order = side_replays.Order((2, 3), search.pace((2, 3)))
    with side_replays.second_process(search.replayer) as submit:
        assert submit(order).result() == search.replayer.replay(*order)
    assert not new_processes()


def test_the_answer_is_the_same_if_the_second_process_is_killed(new_processes):
    killed = set()

    def kill(share, step):
        for process in new_processes():
            process.kill()
            killed.add(process)

    assert answer(QUESTION, kill, uses_two_cores=True) == answer(QUESTION)
    assert len(killed) == 1


def test_a_daemonic_process_plans_alone(new_processes, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    with side_replays.second_process(search_of(OFFERS, jobs(12)).replayer) as submit:
        assert submit is None


def test_cancelling_ends_the_second_process(new_processes):
    def cancel(share, step):
        if new_processes():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        answer(QUESTION, cancel, uses_two_cores=True)
    assert not new_processes()
