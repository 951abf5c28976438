"""A root agent runs each job as its user's Unix account, and keeps the accounts apart."""

import json
import os
import pwd
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from gogh_agent.store.job_folder import JobFolder
from gogh_agent.system import processes, unix_accounts
from gogh_common.protocol import Checkpointing, Gang, Identity, Outcome, Script
from tests.agent.stand_in import TOKEN, Cluster
from tests.agent.unix_accounts import unix_site
from tests.support.waiting import wait_for

TRAINING = """
import time, gogh_client
from gogh_client import checkpoint
state = checkpoint.directory("elsewhere") / "state"
if state.exists():
    raise SystemExit(print("found", state.read_text()))
gogh_client.step(total=1000)
while not checkpoint.should_stop():
    gogh_client.step()
    time.sleep(0.02)
state.write_text("the weights")
"""


@pytest.fixture(scope="module")
def site():
    with unix_site() as made:
        yield made


@pytest.fixture(scope="module")
def ada(site):
    return site.add_account()


@pytest.fixture(scope="module")
def bob(site):
    return site.add_account()


@pytest.fixture(scope="module")
def node(site, ada, bob):
    """An agent as a careless admin starts it: with no umask, and a token that anyone can read."""
    cluster = Cluster(site.folder)
    cluster.command.remove("--trust-first-admin")
    cluster.environment.update(TMPDIR="/root/tmp", LD_LIBRARY_PATH="/root/lib")
    # From the copy, since its jobs have to be able to read the code of `srun`.
    cluster.spawn_options = {"umask": 0, "extra_groups": [0, 4], "cwd": site.library}
    (site.folder / "token").chmod(0o644)
    try:
        yield cluster.start_agent()
    finally:
        cluster.close()


def said(node, account, command, **options):
    attempt = node.run(command, user=account.pw_name, **options)
    assert attempt.ending.exit_code == 0, node.log(attempt.key)
    return node.log(attempt.key)


def test_its_scratch_login_and_output_folder_are_its_accounts_alone(node, ada, bob):
    names = 'echo "$TMPDIR $GOGH_ATTEMPT_FOLDER/login.json"; touch "$TMPDIR/file"; exec sleep 100'
    key = node.submit(names, user=ada.pw_name, credential="goghjob_x", output="~/new/logs/out")
    folder, login = node.first_line(key).split()
    look = f"ls {folder} >/dev/null 2>&1; echo $?; cat {login} >/dev/null 2>&1; echo $?"
    assert said(node, ada, look).split() == ["0", "0"]
    assert "0" not in said(node, bob, look).split()
    assert Path(ada.pw_dir, "new/logs").stat().st_uid == ada.pw_uid
    assert "Permission denied" in refusal(node, user=bob.pw_name, output=f"{ada.pw_dir}/his/out")
    node.cancel(key)
    node.finished(key)
    wait_for(lambda: not (Path(folder).exists() or Path(login).exists()), "both to go")


def refusal(node, **options):
    attempt = node.run("echo it ran", **options)
    assert (attempt.ending.outcome, attempt.started_ago_s) == (Outcome.COULD_NOT_START, None)
    assert attempt.ending.detail in node.log(attempt.key)
    return attempt.ending.detail


def test_a_root_agent_says_that_it_switches_users(node):
    assert node.server.reports[-1].identity == Identity("root", switches=True)


def test_a_job_has_its_accounts_ids_and_groups_and_no_way_back(node, ada):
    lines = said(node, ada, ["cat", "/proc/self/status"]).splitlines()
    status = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    assert status["Uid"] == [str(ada.pw_uid)] * 4
    assert status["Gid"] == [str(ada.pw_gid)] * 4
    assert sorted(map(int, status["Groups"])) == sorted(os.getgrouplist(ada.pw_name, ada.pw_gid))
    assert len(status["Groups"]) == 2
    assert (int(status["CapPrm"][0], 16), status["Umask"]) == (0, ["0022"])


def test_a_job_inherits_no_variable_and_no_open_file_of_roots(node, ada):
    given = {"HOME": "/Users/ada", "DATA": "a b"}
    lines = said(node, ada, ["env"], environment=given).splitlines()
    seen = dict(line.split("=", 1) for line in lines)
    assert (seen["HOME"], seen["USER"], seen["LOGNAME"]) == (ada.pw_dir, ada.pw_name, ada.pw_name)
    assert (seen["SHELL"], seen["DATA"]) == ("/bin/sh", "a b")
    assert [line for line in lines if "/root" in line] == []
    assert said(node, ada, "ls /proc/$$/fd; true").split() == ["0", "1", "2"]


def test_a_job_can_open_its_own_streams_by_name(node, ada):
    assert said(node, ada, "echo a > /dev/stdout && echo b > /dev/stderr") == "a\nb\n"


def test_the_users_variables_reach_no_process_of_roots(node, ada):
    # Whatever program starts with these writes a file, as whoever runs it.
    given = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": f"{ada.pw_dir}/loaded"}
    said(node, ada, ["true"], environment=given, output="~/out", checkpointing=Checkpointing("~/c"))
    assert [path.stat().st_uid for path in Path(ada.pw_dir).glob("loaded.*")] == [ada.pw_uid]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"user": ""}, "mapped to no Unix account"),
        ({"user": "", "as_agent": True}, "mapped to no Unix account"),
        ({"user": "root"}, "uid 0"),
        ({"user": "gogh-nobody-has-this"}, "no Unix account 'gogh-nobody-has-this'"),
        ({"user": "0"}, "no Unix account '0'"),
        ({"user": "a\0b"}, "no Unix account"),
    ],
)
def test_no_job_runs_as_root_or_as_an_unknown_account(node, options, cause):
    assert cause in refusal(node, **options)


def test_uid_0_is_refused_under_any_name(monkeypatch):
    entry = pwd.struct_passwd(("toor", "x", 0, 100, "", "/home/toor", "/bin/sh"))
    monkeypatch.setattr(pwd, "getpwnam", lambda _: entry)
    with pytest.raises(unix_accounts.AccountError, match="'toor' has uid 0"):
        unix_accounts.look_up("toor")


def test_only_an_agent_that_trusts_the_first_admin_runs_their_jobs_as_itself(node, new_node, ada):
    assert said(node, ada, "id -un", as_agent=True) == f"{ada.pw_name}\n"
    trusting = new_node().start_agent()
    assert said(trusting, ada, "id -un", as_agent=True) == "root\n"
    assert said(trusting, ada, "id -un", as_agent=False) == f"{ada.pw_name}\n"


def test_a_teammate_cannot_read_a_jobs_log_checkpoints_script_or_environment_nor_the_token(
    node, site, ada, bob
):
    shared = site.team_folder()
    text = "echo weights > $GOGH_CHECKPOINT_DIR/state; echo $$; exec sleep 100"
    key = node.submit(
        ["sh", "job.sh"],
        job_id=700,
        user=ada.pw_name,
        directory=str(shared),
        script=Script("job.sh", text),
        output="700.out",
        environment={"API_KEY": "ada's own"},
        checkpointing=Checkpointing("gogh-checkpoints/700"),
    )
    pid = node.first_line(key)
    folder = node.attempt_folder(key)
    spool = JobFolder.of(folder.read_launch())
    hers = [shared / "gogh-checkpoints/700/state", shared / "700.out", spool.script_path("job.sh")]
    hers += [spool.hooks_path, Path(f"/proc/{pid}/environ"), Path(f"/proc/{pid}/fd/1")]
    roots = [site.folder / "token", node.state / "state.json", folder.launch_path]
    roots += [folder.log_path / "0", Path(f"/proc/{node.agent.pid}/environ")]
    assert all(path.exists() for path in hers + roots)
    probe = 'for path; do if [ -r "$path" ] || [ -w "$path" ]; then echo "$path"; fi; done'
    command = ["sh", "-c", probe, "probe", *hers, *roots]
    assert said(node, ada, command).splitlines() == list(map(str, hers))
    # His job works in the same folder, and keeps its checkpoints beside hers.
    his = {"directory": str(shared), "checkpointing": Checkpointing("gogh-checkpoints/701")}
    assert said(node, bob, command, job_id=701, **his) == ""
    moving = node.run("mv gogh-checkpoints/700 gogh-checkpoints/x", user=bob.pw_name, **his)
    assert "Operation not permitted" in node.log(moving.key)
    planting = f"ln -s /tmp {spool.warned_path} || echo refused"
    assert said(node, ada, planting).endswith("refused\n")
    node.cancel(key)
    node.finished(key)
    assert not spool.path.exists()


def test_a_checkpoint_directory_that_a_teammate_made_first_is_refused(node, site, ada, bob):
    directory = str(site.team_folder())
    said(node, bob, "umask 0; mkdir -p gogh-checkpoints/710", directory=directory)
    checkpointing = Checkpointing("gogh-checkpoints/710")
    options = {"job_id": 710, "directory": directory, "checkpointing": checkpointing}
    assert "belongs to another user" in refusal(node, user=ada.pw_name, **options)


def test_the_default_directory_is_private_in_the_home_and_stays_only_if_used(node, ada):
    used = Path(said(node, ada, "pwd; echo 1 > result", job_id=720).strip())
    assert used == Path(ada.pw_dir, "gogh-jobs/720")
    assert (used.stat().st_uid, stat.S_IMODE(used.stat().st_mode)) == (ada.pw_uid, 0o700)
    assert not Path(said(node, ada, "pwd").strip()).exists()
    assert said(node, ada, "pwd", directory="gogh-jobs") == f"{used.parent}\n"


def test_an_account_with_no_home_needs_a_directory(node, site):
    homeless = site.add_account()
    Path(homeless.pw_dir).rmdir()
    assert f"the home {homeless.pw_dir} cannot be used" in refusal(node, user=homeless.pw_name)
    assert said(node, homeless, "pwd", directory="/tmp") == "/tmp\n"


def test_a_path_gets_a_job_nothing_that_its_account_could_not_have(node, site, ada):
    closed, home, token = site.folder / "closed", Path(ada.pw_dir), site.folder / "token"
    closed.mkdir(mode=0o700)
    (closed / "open").mkdir(mode=0o755)
    (home / "to-token").symlink_to(token)
    (home / "to-closed").symlink_to(closed)
    for options in [
        {"output": "~/to-token"},
        {"error": "~/to-closed/new"},
        {"directory": str(closed / "open")},
        {"checkpointing": Checkpointing("~/to-closed/new")},
    ]:
        assert "Permission denied" in refusal(node, user=ada.pw_name, **options)
    assert token.read_text() == TOKEN + "\n"
    assert [path.name for path in closed.iterdir()] == ["open"]
    # Running in place would tell her that she had guessed the text of a file closed to her.
    (closed / "job.sh").write_text("echo $0")
    script = Script(str(closed / "job.sh"), "echo $0")
    assert said(node, ada, ["sh", script.path], script=script).startswith("/var/spool/gogh/")


def test_a_folder_on_the_path_that_is_closed_to_the_account_is_passed_over_or_blamed(node, ada):
    given = {"PATH": f"{node.state}:/usr/bin:/bin"}
    assert said(node, ada, ["id", "-un"], environment=given) == f"{ada.pw_name}\n"
    ending = node.run(["no-such-tool"], user=ada.pw_name, environment=given).ending
    assert "Permission denied in a folder on the job's PATH" in ending.detail
    assert str(node.state) not in ending.detail


def test_a_batch_script_and_its_steps_run_as_the_user_from_the_stored_copy(node, ada):
    script = Script("job.sh", "echo $SLURM_JOB_ID $0; srun id -un")
    Path(ada.pw_dir, "job.sh").write_text(script.text)
    options = {"job_id": 740, "directory": ada.pw_dir, "script": script, "output": "740.out"}
    log = said(node, ada, ["sh", "job.sh"], slurm=True, **options)
    job_id, path, name = log.split()
    assert (job_id, name) == ("740", ada.pw_name)
    assert path.startswith("/var/spool/gogh/")
    written = Path(ada.pw_dir, "740.out")
    assert (written.read_text(), written.stat().st_uid) == (log, ada.pw_uid)


def test_in_a_public_folder_only_the_users_own_file_stands_for_the_script(node, site, ada, bob):
    public = site.folder / "public"
    public.mkdir()
    public.chmod(0o1777)
    path = public / "run.sh"
    path.write_text("echo present\n")
    path.chmod(0o644)
    script = Script(str(path), "echo submitted\n")
    for owner, printed in [(ada, "present\n"), (bob, "submitted\n")]:
        os.chown(path, owner.pw_uid, owner.pw_gid)
        assert said(node, ada, ["sh", path], script=script) == printed
    assert list(public.iterdir()) == [path]


def test_hooks_and_a_checkpoint_work_across_a_restart_of_the_agent(node, site, ada):
    command = ["sh", "-c", '"$@"; echo went on', "wrapper", site.python, "-c", TRAINING]
    options = {"job_id": 730, "environment": {"PYTHONPATH": str(site.library)}}
    options["checkpointing"] = Checkpointing("gogh-checkpoints/730")
    key = node.submit(command, user=ada.pw_name, **options)
    node.wait(lambda: key in node.server.latest and node.server.latest[key].work_done, "progress")
    node.kill_agent()
    node.start_agent().change(key, vacate=True)
    attempt = node.finished(key)
    assert (attempt.ending.outcome, attempt.work_total) == (Outcome.STOPPED, 1000)
    assert "went on" not in node.log(key)
    assert said(node, ada, command, attempt=2, **options) == "found the weights\nwent on\n"


def test_a_killed_supervisor_leaves_no_process_and_no_script_of_the_users(node, ada):
    key = node.submit("(setsid sh -c 'echo $$; exec sleep 100' &); sleep 100", user=ada.pw_name)
    orphan = processes.identify(int(node.first_line(key)))
    folder = node.attempt_folder(key)
    spool = JobFolder.of(folder.read_launch()).path
    processes.send(folder.claim.supervisor, signal.SIGKILL)
    assert node.finished(key).ending.outcome == Outcome.LOST
    assert not processes.is_alive(orphan)
    node.wait(lambda: not spool.exists(), "its folder in the spool to go")


def test_an_attempt_that_an_older_agent_accepted_is_not_started_as_root(node, ada):
    key = node.submit("id -un", user=ada.pw_name, gang=Gang(0, 2, "127.0.0.1"))
    node.wait(lambda: node.attempt_folder(key).is_ready, "the attempt to be accepted")
    node.kill_agent()
    folder = node.attempt_folder(key)
    processes.send(folder.claim.supervisor, signal.SIGKILL)
    wait_for(lambda: not processes.is_alive(folder.claim.supervisor), "the supervisor to die")
    record = json.loads(folder.launch_path.read_text())
    del record["switches"]
    folder.launch_path.write_text(json.dumps({**record, "directory": str(node.state / "jobs/1")}))
    folder.claim_path.unlink()
    node.change(key, gang=Gang(0, 2, "127.0.0.1", 20000, go=True))
    ending = node.start_agent().finished(key).ending
    assert (ending.outcome, node.log(key)) == (Outcome.LAUNCH_FAILED, "")
    assert "another account" in ending.detail


def test_a_root_agent_closes_its_token_file(node, site):
    assert stat.S_IMODE((site.folder / "token").stat().st_mode) == 0o600
    assert "was open to other users" in node.agent_log()


@pytest.mark.parametrize("name", ["token", "state"])
def test_a_root_agent_refuses_a_token_or_state_that_is_a_users(new_node, ada, name):
    node = new_node()
    node.state.mkdir()
    shutil.chown(node.folder / name, ada.pw_name)
    result = subprocess.run(node.command, capture_output=True, text=True, timeout=20)
    assert result.returncode == 1
    assert f"{node.folder / name} belongs to user {ada.pw_uid}" in result.stderr


def test_an_unprivileged_agent_runs_every_job_as_itself(site, ada, bob):
    node = Cluster(bob.pw_dir)
    shutil.chown(node.folder / "token", bob.pw_name)
    node.command[0] = site.python
    node.environment = {"PYTHONPATH": str(site.library), "HOME": bob.pw_dir}
    node.spawn_options = {"user": bob.pw_uid, "group": bob.pw_gid, "extra_groups": [], "cwd": "/"}
    try:
        node.start_agent()
        assert node.server.reports[-1].identity == Identity(bob.pw_name, switches=False)
        assert said(node, ada, "id -un", output="~/out") == f"{bob.pw_name}\n"
        assert Path(bob.pw_dir, "out").read_text() == f"{bob.pw_name}\n"
    finally:
        node.close()


def test_a_config_file_is_read_with_the_jobs_own_rights(site, node, ada, bob):
    own, others = Path(ada.pw_dir, "own.yaml"), Path(bob.pw_dir, "private.yaml")
    for path, account in ((own, ada), (others, bob)):
        path.write_text("model: vit")
        path.chmod(0o600)
        os.chown(path, account.pw_uid, account.pw_gid)
    command = [site.python, "-c", "import time; time.sleep(2)", own, others]
    (program,) = node.run(command, user=ada.pw_name).programs
    assert program.files == {str(own): "model: vit"}
