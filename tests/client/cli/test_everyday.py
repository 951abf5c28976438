"""Everyday work against one embedded stack: from Python, from the command, and from a shell."""

import contextlib
import json
import os
import pty
import select
import signal
import sqlite3
import subprocess

import pytest

from gogh_client import Client, LoginError, NotFoundError, RefusedError
from gogh_client.cli import main
from tests.support.needs import program
from tests.support.stack import BIN, EmbeddedStack
from tests.support.waiting import wait_for

# It prints what its own command line does not hold, which a terminal would echo.
LONG_JOB = "echo up$((1 + 1)); exec sleep 60"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with EmbeddedStack(tmp_path_factory.mktemp("home"), "--idle", "--gpus", "v100=4") as up:
        yield up


@pytest.fixture
def client(stack, monkeypatch, tmp_path):
    """It finds the login that `up` wrote, as the command does."""
    for name in ("GOGH_URL", "GOGH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GOGH_HOME", str(stack.home))
    monkeypatch.chdir(tmp_path)
    return Client()


@pytest.fixture
def gogh(client, capfd):
    """The command, in this process. It gives its standard output."""

    def run(*words, exit_code=0):
        code = main([str(word) for word in words])
        output = capfd.readouterr()
        assert code == exit_code, output.err
        return output.out

    return run


class Terminal:
    """An interactive bash, at which a test types."""

    def __init__(self, stack):
        self._descriptor, slave = pty.openpty()
        self.process = subprocess.Popen(
            [program("setsid"), "--ctty", program("bash"), "--norc", "-i"],
            env={**stack.environment, "TERM": "dumb", "HISTFILE": os.devnull},
            stdin=slave,
            stdout=slave,
            stderr=slave,
        )
        os.close(slave)
        self._seen = ""

    def type(self, keys, until):
        """What appears from the last awaited text to this one."""
        os.write(self._descriptor, keys.encode())

        def has_appeared():
            while select.select([self._descriptor], [], [], 0)[0]:
                self._seen += os.read(self._descriptor, 65536).decode(errors="replace")
            return until in self._seen

        wait_for(has_appeared, f"{until!r} on the terminal", interval_s=0.01)
        before, _, self._seen = self._seen.partition(until)
        return before

    def close(self):
        os.close(self._descriptor)
        self.process.wait(30)


@pytest.fixture
def terminal(stack):
    opened = Terminal(stack)
    yield opened
    opened.close()


def test_the_client_takes_a_job_through_its_life(client, tmp_path):
    command = ["sh", "-c", "echo $PWD $WORD; exit 3"]
    job = client.submit(command, name="life", environment={"WORD": "é"}, held=True)
    with pytest.raises(TimeoutError, match="still queued"):
        client.wait(job, timeout_s=0.1)
    client.release(job)
    assert "".join(client.logs(job.id, follow=True)) == f"{tmp_path} é\n"
    ended = client.wait(job)
    assert (ended.state, ended.exit_code, ended.done) == ("failed", 3, True)
    assert ended.submitted_at <= ended.started_at <= ended.ended_at
    assert client.list(state="failed", limit=1) == [ended]
    again = client.resubmit(job, idempotency_key="again")
    assert job.id != again.id == client.resubmit(job, idempotency_key="again").id


def test_to_the_client_an_id_is_one_job_unless_it_is_told_otherwise(client):
    first = client.submit(["sh", "-c", "exit $GOGH_ARRAY_INDEX"], array="0-2", held=True)
    assert client.wait(client.release(first)).state == "succeeded"
    assert client.cancel(f"{first.id}_2").array_index == 2
    client.release(first, whole_array=True)
    assert client.wait(first, whole_array=True).array_index == 1
    states = [task.state for task in client.list(array=first.id)]
    assert states == ["succeeded", "failed", "cancelled"]


def test_the_clients_errors_name_the_cause_and_never_the_token(client, stack):
    with pytest.raises(RefusedError, match="no h100") as refusal:
        client.submit(["true"], gpu_types=["h100"])
    assert list(refusal.value.errors) == ["gpu_types"]
    with pytest.raises(NotFoundError, match="no job 99999_1"):
        client.get("99999_1")
    with pytest.raises(TypeError, match="list of words"):
        client.submit("python train.py")
    with pytest.raises(LoginError, match="refused the token"):
        Client(stack.url, "wrong").list()
    with pytest.raises(LoginError, match="No token for"):
        Client(f"{stack.url}/another-site")
    assert stack.token not in repr(vars(Client(stack.url)._server))


def test_an_arrays_id_stands_for_all_of_its_tasks(gogh, client):
    array = int(gogh("submit", "--array", "0-3%2", "--hold", "true"))
    _, row = gogh("ls", "--limit", 1).splitlines()
    assert row.startswith(f"{array}_[0-3%2]") and "4 held" in row and "queued" not in row
    gogh("update", array, "--priority", -3)
    assert {task.raw["priority"] for task in client.list(array=array)} == {-3}
    assert gogh("cancel", f"{array}_0", f"{array}_2").count("is cancelled") == 2
    assert f"{array}_3  true  admin  default  held" in gogh("ls", "--array", array)
    assert [task.array_index for task in client.list(array=array, limit=2)] == [0, 1]
    again = json.loads(gogh("resubmit", "--json", array, "--state", "cancelled"))
    assert again["array"] == "0,2%2"
    assert gogh("cancel", array) == f"Array {array}: cancelled 2 tasks.\n"


def test_filters_cancel_only_the_jobs_that_match_them_all(gogh, client):
    jobs = [client.submit(["true"], name=name, held=True).id for name in ("a", "a", "ab")]
    gogh("cancel", "--name", "", exit_code=2)
    assert json.loads(gogh("cancel", "--json", "--name", "a", *jobs[1:])) == {"jobs": [jobs[1]]}
    assert json.loads(gogh("cancel", "--json", "--name", "a")) == {"jobs": [jobs[0]]}
    assert jobs[2] in json.loads(gogh("cancel", "--json", "--all"))["jobs"]


def test_a_batch_script_runs_as_it_was_when_submitted(gogh, client, tmp_path):
    text = "#!/bin/bash\n#SBATCH --hold -o %x.txt\necho $SLURM_JOB_NAME\n"
    (tmp_path / "job.sh").write_text(text)
    job = int(gogh("submit", "--parsable", "--job-name=kept", "job.sh"))
    (tmp_path / "job.sh").unlink()
    assert gogh("show", "--script", job) == text
    assert "queued, held" in gogh("show", job)
    gogh("release", job)
    assert client.wait(job).state == "succeeded"
    assert (tmp_path / "kept.txt").read_text() == "kept\n"


def test_an_admin_drains_a_gpu_sets_a_quota_and_finds_both_in_the_audit_trail(gogh):
    gogh("drain", "local", "--gpu", 3, "--reason", "a noisy fan")
    assert gogh("nodes").count("a noisy fan") == 1
    gogh("resume", "local", "--gpu", 3)
    assert "a noisy fan" not in gogh("nodes")
    for given, stored in ((4, 4), ("none", None)):
        report = json.loads(gogh("shares", "--json", "--user", "admin", "--max-gpus", given))
        assert [row["max_gpus"] for row in report["users"]] == [stored]
    assert "MAX GPUS" in gogh("shares")
    trail = gogh("audit", "--since", "1h")
    assert "a noisy fan" in trail and "max_gpus" in trail


def test_run_prints_an_arrays_tasks_in_turn_and_exits_with_the_first_failure(stack):
    script = "echo $GOGH_ARRAY_INDEX; exit $((GOGH_ARRAY_INDEX * 10))"
    result = stack.gogh("run", "--array", "0-2", "sh", "-c", script, check=False, input="unread")
    assert (result.returncode, result.stdout) == (10, "0\n1\n2\n")
    assert "1 succeeded, 2 failed" in result.stderr


@pytest.mark.parametrize(
    ("number", "state"), [(signal.SIGTERM, "cancelled"), (signal.SIGHUP, "running")]
)
def test_term_cancels_a_run_and_a_hangup_leaves_its_job(stack, client, number, state):
    command = [BIN / "gogh", "run", "sh", "-c", LONG_JOB]
    # The tests may themselves be running under nohup.
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(command, env=stack.environment, stdout=subprocess.PIPE) as running:
        signal.signal(signal.SIGHUP, before)
        running.stdout.readline()
        running.send_signal(number)
        running.send_signal(number)  # as `timeout` does
        running.wait(60)
    (job,) = client.list(limit=1)
    assert (running.returncode, job.state) == (128 + number, state)
    client.cancel(job)


@pytest.mark.parametrize("pipe", ["", "| cat"])
def test_ctrl_c_cancels_the_job_and_ends_the_shells_loop(terminal, client, pipe):
    terminal.type(f"for n in 1 2; do gogh run sh -c '{LONG_JOB}' {pipe}; done\n", until="up2")
    (job,) = client.list(limit=1)
    terminal.type("\x03", until="Cancelling" if pipe else "cancelled")
    assert client.wait(job, timeout_s=60).state == "cancelled"
    terminal.type("echo code $?.\n", until="code 130.")
    assert client.list(limit=1)[0].id == job.id


def test_bash_completes_commands_options_and_the_ids_of_live_jobs(terminal, client):
    for job in client.list(state=["queued", "running"]):
        client.wait(client.cancel(job))
    job = client.submit(["true"], held=True)
    terminal.type('eval "$(gogh completion bash)"\n', until="bash)")
    terminal.type("gogh resub\t", until="resubmit ")
    terminal.type("\x15gogh submit --depe\t", until="--dependency ")
    terminal.type("\x15gogh release \t", until=f"release {job.id} ")


def test_whoever_resubmits_is_told_that_the_copy_lost_its_dependency(client, capfd):
    first = client.submit(["true"], held=True)
    second = client.submit(["true"], dependency=f"afterok:{first.id}")
    client.cancel(first)
    assert client.wait(second, timeout_s=60).raw["end_reason"] == "dependency"
    told = f"does not wait for afterok:{first.id}"
    for _ in range(2):  # the repeat finds that the copy has ended
        with pytest.warns(UserWarning, match=told):
            client.wait(client.resubmit(second, idempotency_key="lost"))
    assert main(["resubmit", str(second.id)]) == 0
    assert told in capfd.readouterr().err
    assert client.resubmit(first).raw["warnings"] == []


def test_an_arrays_row_counts_its_held_tasks_apart(gogh, client):
    blocker = client.submit(["true"], held=True)
    array = client.submit(["true"], array="0-2", dependency=f"afterok:{blocker.id}").id
    gogh("hold", f"{array}_0")
    _, row = gogh("ls", "--limit", 1).splitlines()
    assert " queued  " in row and row.endswith("2 queued, 1 held")
    assert "2 queued, 1 held" in gogh("show", array)
    gogh("cancel", array, blocker.id)


def test_resume_says_what_it_found(gogh):
    assert gogh("resume", "local") == "Node local was not drained.\n"
    gogh("drain", "local", "--gpu", 2, "--reason", "a fan")
    assert "GPU 2 has a drain of its own" in gogh("resume", "local")
    gogh("drain", "local", "--reason", "a kernel")
    assert "Its node is still drained." in gogh("resume", "local", "--gpu", 2)
    assert gogh("resume", "local") == "Node local is no longer drained.\n"
    assert gogh("resume", "local", "--gpu", 2) == "GPU 2 of local was not drained.\n"


@pytest.mark.parametrize(
    ("words", "source"),
    [
        ("submit job.sh", "job.sh, line 2: --account: You are not in"),
        ("estimate job.sh", "job.sh, line 2: --account: You are not in"),
        ("submit -A other job.sh", "gogh: --account: You are not in"),
        ("submit --project other job.sh", "gogh: --project: You are not in"),
        ("run --project default job.sh", "job.sh, line 3: --gres: "),
        ("submit job.yaml", "job.yaml, line 2: gpu-type: "),
        ("submit job.yaml --gpu-type h200", "gogh: --gpu-type: "),
    ],
)
def test_a_refusal_names_the_place_that_asked_for_it(client, capfd, tmp_path, words, source):
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -A nope\n#SBATCH --gres=gpu:h100:1\n")
    (tmp_path / "job.yaml").write_text("command: work\ngpu-type: h100\n")
    assert main(words.split()) == 1
    assert source in capfd.readouterr().err


def test_an_erased_value_is_in_no_file_and_a_copy_has_the_callers(
    stack, client, gogh, monkeypatch, tmp_path
):
    def files_with(value):
        files = (path for path in stack.home.rglob("*") if path.is_file())
        return [path.name for path in files if value in path.read_bytes()]

    monkeypatch.setenv("TOKEN", "first-secret")
    words = ("--env", "SEED=3", "--", "sh", "-c", 'echo "${#TOKEN} $SEED"')
    printed = gogh("run", "--json", *words)
    job = json.loads(printed)["id"]
    printed += gogh("show", job) + gogh("show", "--json", job) + gogh("ls", "--json")
    assert "first-secret" not in printed
    assert "TOKEN=first-secret\n" in gogh("show", "--env", job)
    assert client.environment(job)["SEED"] == "3"
    assert files_with(b"first-secret")
    wait_for(lambda: "launch.json" not in files_with(b"first-secret"), "the node to forget it")
    with contextlib.closing(sqlite3.connect(stack.home / "demo/gogh.sqlite3", 30)) as database:
        # Most builds of SQLite leave a row's old versions in free pages, as this does.
        database.executescript(
            "PRAGMA secure_delete = OFF; CREATE TABLE old AS SELECT environment"
            " FROM jobs_job, (VALUES (1), (2), (3), (4), (5)); DROP TABLE old"
        )

    gogh("erase-env", job)
    assert not files_with(b"first-secret")
    assert {"SEED", "TOKEN"} <= set(gogh("show", "--env", job).split())
    monkeypatch.setenv("TOKEN", "new")
    gogh("resubmit", job, exit_code=1)
    copy = client.wait(gogh("resubmit", job, "--env", "SEED=4").strip())
    assert "".join(client.logs(copy)) == "3 4\n"
    with pytest.warns(UserWarning, match="the copy has yours"):
        other = client.wait(client.resubmit(job, environment={"SEED": None}))
    assert "".join(client.logs(other)) == "3 \n"
    assert client.erase_environments(ids=[copy.id, other.id]) == [copy.id, other.id]


def test_a_time_limit_is_changed_or_lifted(client, gogh):
    first = client.submit(["true"], array="0-1", held=True, time_limit_s=60)
    assert "a time limit of 4 h" in gogh("update", first.id, "--time-limit", "4h")
    assert client.update(first, time_limit_s=5).raw["time_limit_s"] == 5
    assert client.get(first.id + 1).raw["time_limit_s"] == 14_400
    gogh("update", first.id, "--time-limit", "none")
    assert [task.raw["time_limit_s"] for task in client.list(array=first.id)] == [None, None]
    client.cancel(first, whole_array=True)
