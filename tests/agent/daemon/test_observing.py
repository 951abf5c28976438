"""`gogh-agent --observe`."""

import os
import pwd
import subprocess

import pytest

from gogh_agent.daemon import observing
from gogh_agent.devices import ownership
from gogh_agent.devices.backend import GpuProcess, GpuSample
from gogh_agent.store.state import StateDirectory
from gogh_agent.system import processes
from gogh_agent.system.atomic_files import AgentError
from gogh_common.protocol import GpuReport, Outcome
from tests.support.fake_nvml import FakeNvml

NO_SUCH_PID = 2**22 + 1
ME = pwd.getpwuid(os.getuid()).pw_name


class Card:
    """A back end with one card of 100 W, an observer of it, and their clock."""

    simulated = False

    def __init__(self, folder):
        self.now_s, self.processes = 1000.0, ()
        self.observer = observing.Observer(StateDirectory(folder), self)

    def monotonic(self):
        return self.now_s

    def sample(self, now_s):
        return [GpuSample(GpuReport("GPU-0", 0, "card"), round(100_000 * now_s), self.processes)]

    def after(self, seconds, *on_gpu):
        """Joules and modelled joules by account, once these have used it for so long."""
        self.now_s += seconds
        self.processes = on_gpu
        self.observer.observe()
        (gpu,) = self.observer.report().gpus
        assert sum(each.energy_mj for each in gpu.accounts) == gpu.energy_mj - gpu.idle_mj
        return {
            each.name: (each.energy_mj / 1000, each.modelled_mj / 1000) for each in gpu.accounts
        }


@pytest.fixture
def card(tmp_path, monkeypatch):
    monkeypatch.setattr(ownership, "sees_host_pids", lambda: True)
    card = Card(tmp_path)
    monkeypatch.setattr(observing, "time", card)
    card.after(0)
    return card


def test_an_account_alone_has_the_whole_draw_and_a_shared_one_is_split_and_marked(card):
    assert card.after(1) == {}
    assert card.after(2, GpuProcess(os.getpid()), GpuProcess(os.getpid())) == {ME: (200, 0)}
    busy, quiet = GpuProcess(os.getpid(), None, 60), GpuProcess(NO_SUCH_PID, None, 20)
    assert card.after(1, busy, quiet) == {ME: (275, 75), "": (25, 25)}
    unmeasured = GpuProcess(os.getpid()), GpuProcess(NO_SUCH_PID)
    assert card.after(1, *unmeasured) == {ME: (325, 125), "": (75, 75)}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")
def test_another_users_process_is_theirs_and_a_uid_with_no_name_is_its_number(card):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=40_123) as other:
        assert card.after(1, GpuProcess(other.pid)) == {"40123": (100, 0)}


def test_nobody_is_billed_for_time_that_the_agent_was_away(card):
    assert card.after(3600, GpuProcess(os.getpid())) == {"": (360_000, 0)}


def test_in_a_container_a_pid_names_nobody(card, monkeypatch):
    monkeypatch.setattr(ownership, "sees_host_pids", lambda: False)
    assert card.after(1, GpuProcess(os.getpid())) == {"": (100, 0)}


def test_it_will_not_abandon_an_earlier_agents_jobs(tmp_path):
    (tmp_path / "attempts" / "left").mkdir(parents=True)
    with pytest.raises(AgentError, match="still has jobs"):
        Card(tmp_path)


def test_a_real_observer_refuses_assignments_touches_nothing_and_keeps_its_counters(
    tmp_path, new_node
):
    nvml = FakeNvml(tmp_path)
    fake = nvml.add_card(limit_mw=250_000)
    limit_file = (fake.folder / "limit_mw").stat()
    node = new_node(environment=nvml.environment)
    node.command.append("--observe")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        fake.show_processes((stranger.pid, 1, 90))
        node.start_agent()
        attempt = node.run(["touch", tmp_path / "ran"], power_limit_w=150.0)
        assert (attempt.ending.outcome, attempt.started_ago_s) == (Outcome.LAUNCH_FAILED, None)
        before = node.next_report()
        assert (before.observing, before.gpus[0].problem) == (True, "")
        assert (before.attempts, before.gpus[0].min_power_limit_w) == ([], None)
        assert not processes.descendants([node.agent.pid], processes.everyone())

        node.kill_agent()
        (after,) = node.start_agent().next_report().gpus
        assert after.accounts[0].energy_mj == after.foreign_mj > before.gpus[0].foreign_mj > 0
        assert stranger.poll() is None
    assert not (tmp_path / "ran").exists()
    assert (fake.folder / "limit_mw").stat().st_mtime_ns == limit_file.st_mtime_ns
