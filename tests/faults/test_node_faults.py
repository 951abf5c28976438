"""A real agent whose disk fills, and one whose clock is wrong."""

import json
import time

import pytest

from gogh_agent.system.disk_space import DISK_IS_FULL
from gogh_common.protocol import Outcome
from gogh_web.infra.report_bounds import check_bounds
from tests.agent.stand_in import Cluster
from tests.faults import killing
from tests.faults.small_disk import small_disk
from tests.faults.wrong_clock import WrongClock
from tests.support.waiting import wait_for

GAP_NOTE = "\n[gogh] Some output is missing here: the node could not write it to disk.\n"
YEAR_S = 365 * 86_400


def until(name):
    return f"until [ -e {name} ]; do sleep 0.05; done; "


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "state", size_mib=4) as disk:
        yield disk


@pytest.fixture
def node(tmp_path):
    node = Cluster(tmp_path)
    yield node
    node.close()
    node.assert_energy_adds_up()


def test_on_a_full_disk_jobs_go_on_and_end_truly_and_their_logs_show_the_gap(disk, node, tmp_path):
    node.start_agent()
    talk = "echo before; " + until("full") + "seq 100000; "
    ends = node.submit(talk + "exit 7", directory=str(tmp_path))
    script = talk + "touch talked; " + until("room") + "echo after"
    goes_on = node.submit(script, gpus=[1], directory=str(tmp_path))
    node.first_line(ends), node.first_line(goes_on)
    node.kill_agent()
    disk.fill()
    (tmp_path / "full").touch()
    wait_for(lambda: node.attempt_folder(ends).end and (tmp_path / "talked").exists(), "the jobs")

    node.start_agent()
    ending = node.finished(ends).ending
    assert (ending.outcome, ending.exit_code) == (Outcome.EXITED, 7)
    assert node.log(ends).startswith("before\n1\n2\n")
    assert node.log(ends).endswith(GAP_NOTE)
    disk.make_room()
    (tmp_path / "room").touch()
    assert node.finished(goes_on).ending.exit_code == 0
    assert node.log(goes_on).endswith(GAP_NOTE + "after\n")
    assert node.log(goes_on).count(GAP_NOTE) == 1


def test_a_full_node_says_so_and_refuses_new_jobs_until_there_is_room(disk, node, tmp_path):
    node.start_agent()
    running = node.submit("echo begun; exec sleep 100", power_limit_w=150)
    node.first_line(running)
    disk.fill()
    assert {gpu.problem for gpu in node.next_report().gpus} == {DISK_IS_FULL}
    ending = node.run(f"touch {tmp_path}/ran", gpus=[1]).ending
    assert ending.outcome == Outcome.LAUNCH_FAILED
    assert "No space left on device" in ending.detail
    assert not (tmp_path / "ran").exists()
    node.cancel(running)
    assert node.finished(running).ending.outcome == Outcome.STOPPED

    disk.make_room()
    assert {gpu.problem for gpu in node.next_report().gpus} == {""}
    assert node.run("true").ending.exit_code == 0
    assert node.next_report().gpus[0].power_limit_w == 250
    assert node.agent_log().count("is full") == 1


@pytest.fixture
def clock(node, tmp_path):
    clock = WrongClock(tmp_path, offset_s=-3 * YEAR_S)
    node.command[:3] = clock.agent_command
    return clock


def test_a_clock_that_jumps_changes_no_time_limit_duration_or_energy(node, clock):
    began_s = time.monotonic()
    node.start_agent()
    script = "while :; do date +%s; sleep 0.1; done"
    key = node.submit(script, time_limit_s=3, environment=clock.environment)
    assert int(node.first_line(key)) < time.time() - 2 * YEAR_S
    assert node.attempt_folder(key).claim.boot.unix_s < time.time() - 2 * YEAR_S
    clock.set(20 * YEAR_S)
    node.wait(lambda: int(node.log(key).split()[-1]) > time.time() + YEAR_S, "the job to see it")
    clock.set(-20 * YEAR_S)

    attempt = node.finished(key)
    ran_s = attempt.started_ago_s - attempt.ending.ago_s
    assert attempt.ending.outcome == Outcome.TIME_LIMIT
    assert 3 <= ran_s < time.monotonic() - began_s
    assert sum(attempt.energy_mj.values()) == pytest.approx(150_000 * ran_s, rel=0.01)
    assert node.next_report().gpus[0].unmetered_s == 0


def test_a_node_that_ran_in_1970_is_heard_again_after_a_reboot_sets_its_clock(node, clock):
    clock.set(-int(time.time()) + YEAR_S)
    key = node.start_agent().submit("echo begun; exec sleep 100")
    node.first_line(key)
    node.kill_agent()
    for path in (node.attempt_folder(key).claim_path, node.state / "state.json"):
        record = json.loads(path.read_text())
        record["boot"]["id"] = "an earlier boot"
        path.write_text(json.dumps(record))
    folder = node.attempt_folder(key)
    clock.set(0)
    try:
        assert node.start_agent().finished(key).ending.outcome == Outcome.LOST
        for report in node.server.reports:
            check_bounds(report)
    finally:
        killing.kill([folder.claim.supervisor.pid, folder.start.command.pid])
