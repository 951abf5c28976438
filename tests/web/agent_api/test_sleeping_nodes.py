"""Idle nodes sleep and wake by the admin's commands, which here only write down their calls."""

import sys
from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from gogh_common.protocol import HostEnergy
from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.agent_api.power import commands
from gogh_web.cluster.models import Gpu, Node, Site
from gogh_web.energy.models import HostMeter, SleepSpan
from gogh_web.jobs.models import Attempt
from gogh_web.tasks import dispatch, registry
from scheduler.errors import InputError
from tests.support.scripted_node import ScriptedNode, allocate
from tests.web.planning import snapshot

_NOTE = 'echo "$1 $2" >> "$0"; [ ! -e "$0.$1" ] || { cat "$0.$1"; exit 3; }'
_TIMES = ("last_seen_at", "idle_since", "power_since", "power_command_at", "tunnel_asked_at")


class Switchboard:
    def __init__(self, path):
        self._path = path
        path.touch()

    def command(self, verb):
        return ["sh", "-c", _NOTE, str(self._path), verb]

    def fail(self, verb, words):
        self._path.with_suffix(f".{verb}").write_text(words)

    def calls(self):
        """Those of a round and of the task that follows it."""
        allocate()
        for _ in range(2):
            dispatch.perform(registry.POWER)
            for running in commands._running.values():
                running.process.wait()
        calls = self._path.read_text().splitlines()
        self._path.write_text("")
        return calls


@pytest.fixture
def power(settings, tmp_path):
    board = Switchboard(tmp_path / "calls")
    settings.SLEEP_COMMAND, settings.WAKE_COMMAND = board.command("sleep"), board.command("wake")
    yield board
    list(commands.failures())


@pytest.fixture
def admin(people, api_as):
    return api_as(people.admin)


@pytest.fixture
def sleeper(node, power):
    later(601, node)
    assert power.calls() == ["sleep node-a"]
    later(60)
    assert power.calls() == []
    return node


def later(seconds, *reporting, is_listening=True):
    """Dates everything back. The nodes that are `reporting` have done so all along."""
    back, now = timedelta(seconds=seconds), timezone.now()
    Node.objects.update(**{name: F(name) - back for name in _TIMES})
    Gpu.objects.update(booked_at=F("booked_at") - back)
    HostMeter.objects.update(booked_at=F("booked_at") - back)
    SleepSpan.objects.update(start_s=F("start_s") - seconds, end_s=F("end_s") - seconds)
    since = now - timedelta(days=9 * is_listening)
    Site.objects.update(listening_since=since, listening_at=now)
    for each in reporting:
        Node.objects.filter(pk=each.row.pk).update(last_seen_at=now)
        each.report()


def shown(api, name="node-a"):
    return api.get(f"/api/v1/nodes/{name}/").json()


def test_a_node_sleeps_after_its_idle_time_and_wakes_for_a_job(node, power, submit, show, api):
    later(590, node)
    assert power.calls() == []
    later(11, node)
    assert power.calls() == ["sleep node-a"]
    job = submit()
    assert power.calls() == []  # it is still shutting down
    assert show(job)["reason"] == "Its node, node-a, is waking from sleep."
    later(31)
    assert power.calls() + power.calls() == ["wake node-a"]
    assert (shown(api)["status"], show(job)["attempts"]) == ("waking", [])
    later(100)
    node.report()
    assert node.start_jobs() == [job]
    assert shown(api)["wake_s"] == pytest.approx(100, abs=20)
    node.end(job)
    later(590, node)
    assert power.calls() == []


def test_a_job_that_comes_before_the_command_has_run_keeps_the_node_up(node, power, submit):
    later(601, node)
    allocate()
    job = submit()
    assert power.calls() == []
    assert node.start_jobs() == [job]


@pytest.mark.parametrize("is_decided", [False, True])
@pytest.mark.parametrize(
    ("keep", "why"),
    [
        (lambda node, post: node.host.update(other_use="it has a login session"), "login session"),
        (lambda node, post: node.update_gpu(0, foreign_processes=1), "in use outside GOGH"),
        (lambda node, post: node.update_gpu(0, foreign_names="Xorg (pid 7)"), "by Xorg"),
        (lambda node, post: node.update_gpu(0, problem="no driver"), "out of service"),
        (lambda node, post: post("drain", reason="a fan"), "it is drained"),
        (lambda node, post: post("drain", reason="a fan", gpu=0), "GPU 0 is drained"),
        (lambda node, post: post("keep-awake"), "set never to sleep"),
    ],
)
def test_a_node_that_is_in_use_or_kept_does_not_sleep(node, power, admin, keep, why, is_decided):
    later(601, node)
    if is_decided:
        allocate()
    keep(node, lambda action, **body: admin.post(f"/api/v1/nodes/node-a/{action}/", body))
    node.report()
    assert power.calls() == []
    assert why in shown(admin)["kept_awake_by"] and shown(admin)["status"] == "online"


def test_no_node_sleeps_under_a_job_or_while_it_only_observes(node, power, submit):
    observer = ScriptedNode("observer", ["v100"], observing=True)
    submit(gpus=0)
    node.start_jobs()
    later(9000, node, observer)
    assert power.calls() == []


def test_spare_gpus_stay_awake_under_the_sites_name_for_their_type(node, power, admin):
    other = ScriptedNode("node-b", ["k80"])
    assert admin.patch("/api/v1/policy/", {"spare_gpus": "V100=1"}).json()["spare_gpus"] == "v100=1"
    later(601, node, other)
    assert power.calls() == ["sleep node-b"]
    for text, words in (("h100=1", "name one of these types: k80, v100"), ("-1", "Give a number")):
        assert words in admin.patch("/api/v1/policy/", {"spare_gpus": text}).content.decode()


def test_a_sleeping_node_is_not_silent_and_leaves_no_gap_in_the_ledger(sleeper, power, admin):
    later(3540)
    power.calls()
    dispatch.perform(registry.WATCH_NODES)
    assert shown(admin)["status"] == "asleep" and not Node.objects.get().lost_at
    assert admin.post("/api/v1/nodes/node-a/wake/").status_code == 200
    power.calls()
    later(180)
    sleeper.update_gpu(0, unmetered_s=3780.0)
    sleeper.report()
    power.calls()
    report = admin.get("/api/v1/energy/").json()
    totals, idle_w = report["totals"], 250 + Gpu.objects.get().expected_idle_power_w
    assert (totals["unmetered_gpu_s"], totals["unreported_gpu_s"]) == (0, 0)
    assert totals["metered_gpu_s"] == pytest.approx(601 + 3780, abs=30)
    expected = {"asleep_node_s": 3600, "saved_j": 3600 * (idle_w - 10), "could_save_j": 0}
    expected |= {"modelled_j": 3600 * 10 + 180 * idle_w}
    assert {key: report["sleep"][key] for key in expected} == pytest.approx(expected, rel=0.05)


def test_with_no_commands_the_energy_page_says_what_sleep_would_have_saved(node, client, people):
    later(800, node)
    for seconds in (0, 3600):
        later(seconds, node)
        allocate()
        dispatch.perform(registry.POWER)
    node.draw(0, idle_mj=1000)
    later(30, node)
    client.force_login(people.owner)
    page = client.get("/energy/").content.decode()
    assert Node.objects.get().status == "online" and "GOGH_SLEEP_COMMAND" in page
    assert "would have saved about <strong>0.2" in page


def test_a_node_that_does_not_wake_is_flagged_and_its_job_goes_elsewhere(power, submit, admin):
    nodes = {name: ScriptedNode(name, ["v100"]) for name in ("node-a", "node-b")}
    later(601, *nodes.values())
    power.calls()
    later(60)
    power.calls()
    job = submit()
    (call,) = power.calls()
    broken = call.removeprefix("wake ")
    later(31)
    assert power.calls() == [call]  # in case it had not yet been off
    later(600)
    other = nodes[min(nodes.keys() - {broken})]
    assert f"wake {other.row.name}" in power.calls() + power.calls()
    other.report()
    assert other.start_jobs() == [job] and Attempt.objects.count() == 1
    flagged = shown(admin, broken)
    assert (flagged["status"], flagged["power_problem"]) == ("silent", "it did not wake in time")
    assert AuditEntry.objects.filter(action="node.power").count() == 1

    nodes[broken].report()  # someone has pressed its button
    later(9000, *nodes.values())
    assert power.calls() == []
    admin.post(f"/api/v1/nodes/{broken}/keep-awake/", {"keep": False})
    nodes[broken].report()
    later(601, *nodes.values())
    assert power.calls() == [f"sleep {broken}"]


def test_a_failed_wake_command_frees_the_job_at_once_and_is_tried_again(
    sleeper, power, submit, show, api
):
    power.fail("wake", "no route to the BMC")
    job = submit()
    power.calls()
    power.calls()
    assert "its node did not wake" in show(job)["reason"]
    assert "exit code 3: no route to the BMC" in AuditEntry.objects.get(action="node.power").detail
    assert "BMC" not in str(shown(api))
    later(31)
    assert power.calls() == ["wake node-a"]
    sleeper.report()
    assert sleeper.start_jobs() == [job] and not shown(api)["power_problem"]


@pytest.mark.parametrize(("fails", "seconds"), [(True, 61), (False, 601)])
def test_a_node_that_stays_up_takes_no_job_until_that_is_sure(
    node, power, submit, api, fails, seconds
):
    if fails:
        power.fail("sleep", "wrong password")
    later(601, node)
    power.calls()
    job = submit()
    later(seconds - 30, node)
    assert (power.calls(), node.start_jobs()) == ([], [])
    later(30, node)
    assert (power.calls(), node.start_jobs()) == ([], [job])
    assert "sleep" in shown(api)["power_problem"]


def test_time_in_which_the_server_was_down_does_not_count_against_a_node(
    sleeper, power, submit, api
):
    submit()
    power.calls()
    later(9000, is_listening=False)
    assert power.calls() == ["wake node-a"] and shown(api)["status"] == "waking"


def test_nodes_wake_when_sleep_is_turned_off_unless_they_are_drained(sleeper, power, admin):
    admin.post("/api/v1/nodes/node-a/drain/", {"reason": "its case is open"})
    admin.patch("/api/v1/policy/", {"sleep": False})
    assert power.calls() == []
    admin.post("/api/v1/nodes/node-a/resume/")
    assert power.calls() == ["wake node-a"]


def test_the_pages_show_a_site_that_sleeps_as_healthy_and_can_wake_it(
    sleeper, power, client, people
):
    client.force_login(people.admin)
    overview = client.get("/").content.decode()
    assert "Healthy" in overview and "all asleep" in overview and "silent" not in overview
    assert "wakes when a job needs it" in client.get("/nodes/").content.decode()
    client.post("/nodes/", {"action": "keep-awake", "node": "node-a"})
    assert power.calls() == ["wake node-a"]


def test_an_admin_can_wake_a_node_that_a_restored_backup_has_as_awake(node, power, run):
    with pytest.raises(InputError, match="node-a is online"):
        run("node", "wake", "node-a")
    node.fall_silent()
    run("node", "wake", "node-a")
    assert power.calls() == ["wake node-a"]


def test_a_copy_from_an_ended_job_wakes_its_node(node, power, submit, api):
    job = submit()
    node.start_jobs()
    node.end(job)
    node.report()
    later(601, node)
    power.calls()
    later(60)
    power.calls()
    refusal = api.post(f"/api/v1/jobs/{job}/tunnel/", {"files": True})
    assert "node-a, is waking. Try again in 3 min" in refusal.content.decode()
    assert power.calls() == ["wake node-a"]


def test_a_sleeping_node_keeps_the_name_that_wakes_it(sleeper, run):
    with pytest.raises(InputError, match="Wake it first"):
        run("node", "rename", "node-a", "node-z")


def test_a_command_that_hangs_or_is_missing_is_a_failure(monkeypatch):
    monkeypatch.setattr(commands, "TIMEOUT_S", 0.5)
    commands.start([sys.executable, "-c", "import time; time.sleep(600)"], 1, "a", timezone.now())
    commands.start(["/no/such/program"], 2, "b", timezone.now())
    for running in commands._running.values():
        running.process.wait(30)
    hung, missing = (each.detail for each in sorted(commands.failures()))
    assert hung == "killed, as after 0.5 s" and "/no/such/program" in missing


def test_a_job_wakes_another_node_than_one_that_ignores_its_sleep_command(sleeper, power, submit):
    stubborn = ScriptedNode("node-0", ["v100"])
    later(601, stubborn)
    assert power.calls() == ["sleep node-0"]
    later(31, stubborn)
    submit()
    assert power.calls() == ["wake node-a"]


def test_a_name_that_has_changed_machines_is_not_given_to_a_command(node, power, submit, run):
    submit()
    node.start_jobs()
    node.token, node.state_id, node.attempts = (
        run("node", "token", "node-a", "--replace"),
        "new",
        {},
    )
    node.report()
    node.row = Node.objects.get(name="node-a")
    renamed = ScriptedNode("node-b", ["v100"])
    run("node", "rename", "node-b", "node-c")
    later(9000, node, renamed)
    assert power.calls() == []
    run("node", "keep-awake", "node-c", "--undo")
    renamed.report()
    later(601, renamed)
    assert power.calls() == ["sleep node-c"]


def test_a_sleeping_node_keeps_its_token_and_its_retirement_ends_its_sleep(
    sleeper, power, run, api
):
    with pytest.raises(InputError, match="it is asleep"):
        run("node", "token", "node-a")
    for action in ("retire", "restore"):
        run("node", action, "node-a")
        power.calls()
        later(3600)
    assert api.get("/api/v1/energy/").json()["sleep"]["asleep_node_s"] == pytest.approx(60, abs=20)


def test_a_card_with_no_idle_reading_saves_what_its_like_were_seen_to_draw(power):
    ScriptedNode("node-a", ["v100"]), ScriptedNode("node-b", ["v100"])
    Gpu.objects.filter(node__name="node-a").update(idle_power_w=70)
    assert snapshot().sleepers["node-b"].saves_w == 250 + 70 - 10


def test_a_gpu_pays_for_its_host_by_rapl_or_the_admins_figure_if_it_could_sleep(power, settings):
    metered = ScriptedNode("metered", ["v100"] * 2, host_energy=HostEnergy())
    ScriptedNode("plain", ["v100"] * 2)
    metered.host["host_energy"] = HostEnergy(energy_mj=100 * 110_000)
    later(100, metered)
    idle_w = Gpu.objects.first().expected_idle_power_w
    shares_w = {gpu.node: gpu.host_w - idle_w for gpu in snapshot().gpus}
    assert shares_w == pytest.approx({"metered": 50, "plain": 120}, rel=0.05)
    settings.SLEEP_COMMAND = []
    assert {gpu.host_w for gpu in snapshot().gpus} == {0}
