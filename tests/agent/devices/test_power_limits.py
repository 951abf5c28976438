"""Power limits, through the real pynvml and a fake driver library."""

import json
import signal

import pytest

from gogh_agent.store.state import GpuLedger, LimitPeriod
from tests.agent.stand_in import Cluster
from tests.support.fake_nvml import NO_PERMISSION, NOT_SUPPORTED, FakeNvml
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def nvml(tmp_path_factory):
    nvml = FakeNvml(tmp_path_factory.mktemp("driver"))
    nvml.add_card()
    nvml.add_card(limit_mw=220_000)
    nvml.add_card(setter=NO_PERMISSION)
    nvml.add_card(min_limit_mw=NOT_SUPPORTED)
    nvml.add_card(setter="deaf")
    nvml.add_card()
    return nvml


@pytest.fixture(scope="module")
def node(nvml, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("node"), environment=nvml.environment).running() as node:
        yield node


def start(node, gpu, limit_w):
    """A job that runs until `end`."""
    key = node.submit("echo $$; exec sleep 100", gpus=[gpu], power_limit_w=limit_w)
    node.first_line(key)
    return key


def end(node, key):
    node.cancel(key)
    node.finished(key)


def limits(node, index):
    gpu = node.next_report().gpus[index]
    return gpu.min_power_limit_w, gpu.power_limit_w, gpu.default_power_limit_w


def test_a_limit_holds_from_the_start_follows_the_assignment_and_ends_with_the_jobs(node, nvml):
    card = nvml.cards[0]
    brief = node.run(["cat", card.folder / "limit_mw"], power_limit_w=150)
    assert (node.log(brief.key), card.limit_w) == ("150000", 300)
    first = start(node, 0, 150)
    node.change(first, power_limit_w=20)
    assert limits(node, 0) == (100, 100, 300)
    second = start(node, 0, 200)
    assert card.limit_w == 200
    node.change(second, power_limit_w=None)
    assert limits(node, 0) == (100, 300, 300)
    end(node, second)
    assert card.limit_w == 100
    end(node, first)
    assert card.limit_w == 300
    assert not any(node.state.glob("power-limits/*"))


def test_an_admins_limit_is_the_default_and_is_never_raised(node, nvml):
    card = nvml.cards[1]
    key = start(node, 1, 280)
    assert limits(node, 1) == (100, 220, 220)
    node.change(key, power_limit_w=150)
    assert limits(node, 1) == (100, 150, 220)
    card.set(limit_mw=180_000)
    assert limits(node, 1) == (100, 150, 180)
    end(node, key)
    assert card.limit_w == 180


def test_a_card_whose_limit_cannot_be_set_says_why_and_runs_its_job(node):
    assert limits(node, 4) == (100, 300, 300)
    assert node.run("true", gpus=[2, 3, 4], power_limit_w=150).ending.exit_code == 0
    cards = node.next_report().gpus[2:5]
    assert [(gpu.min_power_limit_w, gpu.power_limit_w) for gpu in cards] == [(None, 300)] * 3
    for gpu, cause in zip(cards, ["needs root", "no adjustable", "set to 150 W"], strict=True):
        assert cause in gpu.power_limit_problem


def test_a_limit_that_could_not_be_put_back_is_put_back_as_soon_as_it_can_be(node, nvml):
    card = nvml.cards[5]
    key = start(node, 5, 150)
    card.set(setter="error 999")
    end(node, key)
    assert limits(node, 5) == (None, 150, 300)
    card.set(setter="")
    assert limits(node, 5) == (None, 300, 300)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_without_the_agent_a_job_keeps_its_limit_and_its_supervisor_puts_it_back(
    node, nvml, signal_number
):
    card = nvml.cards[0]
    key = start(node, 0, 150)
    node.kill_agent(signal_number)
    assert card.limit_w == 150
    node.signal_command(key, signal.SIGKILL)
    wait_for(lambda: card.limit_w == 300, "the limit to be put back")
    node.start_agent().finished(key)


def test_after_a_crash_even_an_agent_that_sets_no_limits_puts_them_back(node, nvml):
    keys = [start(node, 0, 150), start(node, 1, 150)]
    node.kill_agent()
    # The second record is from before a reboot, so that card's limit must be someone else's.
    record = node.state / "power-limits" / f"{nvml.cards[1].uuid}.json"
    record.write_text(
        json.dumps({**json.loads(record.read_text()), "boot": {"id": "earlier", "unix_s": 0}})
    )
    node.command.append("--no-power-limits")
    node.start_agent()
    assert [limits(node, 0), limits(node, 1)] == [(None, 300, 300), (None, 150, 150)]
    assert "--no-power-limits" in node.server.reports[-1].gpus[0].power_limit_problem
    for key in keys:
        end(node, key)


def test_a_time_in_which_the_limit_may_have_changed_has_no_limit():
    before, after = LimitPeriod(150, True, 0, 10), LimitPeriod(300, False, 20, 21)
    ledger = GpuLedger(limits=[before, after])
    spans_s = [(1, 9), (9, 11), (12, 13), (19, 21), (20, 30)]
    assert [ledger.limit_during(*span) for span in spans_s] == [before, None, None, None, after]
