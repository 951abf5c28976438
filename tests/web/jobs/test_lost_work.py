"""What a move did to a job's work is said truly, and a move that lost some is not repeated."""

from datetime import timedelta

import pytest
from django.db.models import F

from gogh_common.protocol import Outcome, SaveOutcome, SpeedSource
from gogh_web.jobs import progress
from gogh_web.jobs.models import Attempt, Job, Workload
from scheduler.allocation.model.plan import Stop
from scheduler.lifecycle import EndReason
from tests.support.scripted_node import ScriptedNode
from tests.web.planning import carry_out, snapshot, start


@pytest.fixture
def node():
    return ScriptedNode("node-a", ["v100", "v100"])


@pytest.fixture
def running(node, submit):
    def started(total=1000, **fields):
        job = submit(checkpointable=True, directory="/shared", **fields)
        carry_out(start(job, node))
        node.obey()
        node.update(job, work_done=600, work_total=total)
        return job

    return started


def stop(node, job, save):
    carry_out(Stop(job, "Moving."))
    node.end(job, Outcome.STOPPED, 1, save=save)


def resume(node, job, output=b"", **shown):
    carry_out(start(job, node))
    node.obey()
    node.write(job, output)
    node.update(job, **shown)
    node.report()


def marks(job):
    stored = Job.objects.get(pk=job)
    return stored.moves_lose_work, stored.workload.moves_lose_work


@pytest.mark.parametrize(
    ("save", "said"),
    [
        (SaveOutcome.SAVED, "It saved its state and ended."),
        (
            SaveOutcome.CUT_SHORT,
            "killed or failed before the save was complete, with a grace of 120 s",
        ),
        (SaveOutcome.TOO_LATE, "It had not saved when its grace of 120 s ran out"),
        (SaveOutcome.NO_HANDLER, "It had no handler for TERM"),
        (SaveOutcome.NOT_SEEN, "without writing to its checkpoint directory"),
    ],
)
def test_only_a_move_that_saved_is_called_clean(node, running, show, story, save, said):
    job, is_clean = running(), save == SaveOutcome.SAVED
    stop(node, job, save)
    assert said in show(job)["reason"] == story(job)[-1]
    assert ("resume from its checkpoint" in story(job)[-1]) == is_clean
    assert marks(job) == (not is_clean, not is_clean)
    assert snapshot().waiting[0].moves_lose_work != is_clean
    assert progress.kept_share(Attempt.objects.get(), EndReason.MOVED) == is_clean


def test_a_job_that_finished_after_its_warning_has_succeeded(node, running, show):
    job = running()
    carry_out(Stop(job, "Moving."))
    node.end(job, save=SaveOutcome.FINISHED)
    assert (show(job)["state"], len(show(job)["attempts"])) == ("succeeded", 1)
    assert "finished its work after the warning" in show(job)["reason"]


def test_the_save_at_a_time_limit_is_told(node, running, show):
    job = running(time_limit_s=100)
    node.end(job, Outcome.TIME_LIMIT, 137, save=SaveOutcome.CUT_SHORT)
    assert show(job)["reason"].startswith("Stopped at its time limit of 100 s. Its save was cut")


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        (SaveOutcome.SAVED, SaveOutcome.NOT_SEEN, SaveOutcome.SAVED),
        (SaveOutcome.SAVED, SaveOutcome.CUT_SHORT, SaveOutcome.CUT_SHORT),
        (SaveOutcome.NO_HANDLER, SaveOutcome.FINISHED, SaveOutcome.NO_HANDLER),
    ],
)
def test_a_gang_has_one_result(node, submit, show, first, second, result):
    other = ScriptedNode("node-b", ["v100", "v100"])
    job = submit(checkpointable=True, directory="/shared", gpus=4, max_nodes=2)
    node.start_jobs()
    for each in (other, node, other):
        each.obey()
    carry_out(Stop(job, "Moving."))
    for each, save in ((other, second), (node, first)):
        each.end(
            job, Outcome.EXITED if save == SaveOutcome.FINISHED else Outcome.STOPPED, save=save
        )
    assert (show(job)["state"], Attempt.objects.get().save_result) == ("queued", result)
    assert marks(job)[0] == (result != SaveOutcome.SAVED)


def test_a_job_is_not_moved_while_it_has_no_handler(node, running, story):
    job = running()
    for has_handler in (False, False, True, True):
        node.update(job, has_handler=has_handler)
        node.report()
        assert snapshot().running[0].moves_lose_work != has_handler
    assert sum("handler for TERM" in line for line in story(job)) == 2


def test_a_job_stopped_before_it_began_to_work_says_nothing_of_its_workload(node, running):
    job = running()
    node.update(job, work_done=None)
    stop(node, job, SaveOutcome.NO_HANDLER)
    assert marks(job) == (True, False)


@pytest.mark.parametrize("total", [1000, None])
def test_a_restart_from_zero_is_noticed_and_its_time_given_back(node, running, show, story, total):
    job = running(total, time_limit_s=100)
    node.report()
    Attempt.objects.update(started_at=F("started_at") - timedelta(seconds=60))
    stop(node, job, SaveOutcome.SAVED)
    assert Job.objects.get().spent_s > 0
    resume(node, job, work_from=1, work_done=400, work_total=total)
    assert any("restarted from zero, so the 600 steps" in line for line in story(job))
    assert (marks(job), show(job)["work_done"]) == ((True, True), 400)
    assert (Job.objects.get().spent_s, Attempt.objects.last().time_limit_s) == (0, 100)


@pytest.mark.parametrize(
    ("shown", "total", "work_done"),
    [
        ({"work_done": 610, "work_from": 600, "work_total": 1000}, 1000, 610),
        ({"work_done": 10, "work_from": 1, "work_total": 400}, 1000, 610),
        ({"work_done": 10, "work_total": 1000, "speed_source": SpeedSource.HOOK}, 1000, 610),
        ({"work_done": 10, "output": b"Epoch 6: 10/100\n"}, None, 610),
    ],
    ids=["counts on", "counts what is left", "hooks", "counts within epochs"],
)
def test_a_resumed_job_is_not_taken_for_a_restarted_one(
    node, running, show, shown, total, work_done
):
    job = running(total)
    node.write(job, b"Epoch 0: 10/100\n")
    stop(node, job, SaveOutcome.SAVED)
    resume(node, job, shown.get("output", b""), work_done=0, work_total=total)
    node.update(job, **{name: value for name, value in shown.items() if name != "output"})
    node.report()
    assert (marks(job), show(job)["work_done"]) == ((False, False), work_done)


def test_hooks_that_count_more_than_was_left_show_a_restart(node, running, show):
    job = running()
    stop(node, job, SaveOutcome.SAVED)
    resume(node, job, work_done=10, work_total=1000, speed_source=SpeedSource.HOOK)
    node.update(job, work_done=750)
    node.report()
    assert (marks(job), show(job)["work_done"]) == ((True, True), 750)


def test_hooks_that_begin_again_after_a_failed_save_are_told_of(node, running, show, story):
    job = running()
    stop(node, job, SaveOutcome.NO_HANDLER)
    resume(node, job, work_done=10, work_total=1000, speed_source=SpeedSource.HOOK)
    assert ("restarted from zero" in story(job)[-1], show(job)["work_done"]) == (True, 10)


def test_a_job_that_goes_back_to_an_older_save_says_how_far(node, running, story):
    job = running()
    stop(node, job, SaveOutcome.NO_HANDLER)
    resume(node, job, work_from=500, work_done=510, work_total=1000)
    assert "went back from 600 to about 500 steps" in story(job)[-1]
    assert marks(job) == (True, True)


def test_a_job_that_saved_elsewhere_is_cleared_once_it_has_resumed(node, running):
    job = running()
    stop(node, job, SaveOutcome.NOT_SEEN)
    resume(node, job, work_from=600, work_done=610, work_total=1000)
    assert marks(job) == (False, False)


@pytest.mark.parametrize("restarted", [False, True])
def test_a_mended_script_clears_its_workload(node, running, restarted):
    broken = running()
    stop(node, broken, SaveOutcome.SAVED if restarted else SaveOutcome.NO_HANDLER)
    resume(node, broken, work_from=0, work_done=5, work_total=1000)
    node.end(broken)
    mended = running()
    assert snapshot().running[0].moves_lose_work
    stop(node, mended, SaveOutcome.SAVED)
    assert Workload.objects.get(jobs=mended).moves_lose_work == restarted
    resume(node, mended, work_from=600, work_done=610, work_total=1000)
    assert not snapshot().running[0].moves_lose_work
