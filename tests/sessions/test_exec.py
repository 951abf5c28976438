"""`gogh exec`, `gogh cp` and OpenSSH's own commands, in a job on a live site."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.needs import program
from tests.support.terminal import Terminal
from tests.support.waiting import wait_for

FACTS = (
    "echo $PWD $GOGH_JOB_ID $CUDA_VISIBLE_DEVICES $MINE; grep Cpus_allowed_list /proc/self/status"
)


def test_a_command_has_the_jobs_place_and_its_own_streams(stack, running, tmp_path):
    job_id = running(
        *("sh", "-c", f"{FACTS}; cat /proc/self/cgroup; echo end; sleep 300"),
        directory=str(tmp_path),
        environment={"MINE": "kept"},
        cpus=1,
    )
    own = wait_for(lambda: (log := stack.log(job_id)).endswith("end\n") and log, "its output")
    code = f'{FACTS}; cat /proc/self/cgroup -; echo "$@" >&2; exit 9'
    words = ["exec", job_id, "--", "sh", "-c", code, "sh", "--", "$HOME; a b"]
    done = stack.gogh(*words, input="end\n", check=False)
    assert (done.stdout, done.stderr, done.returncode) == (own, "-- $HOME; a b\n", 9)
    assert stack.gogh("exec", job_id, "--", "no-such-program", check=False).returncode == 127
    assert stack.cancel(job_id)["exit_code"] == 128 + signal.SIGTERM
    assert stack.log(job_id) == own


def test_its_progress_is_not_the_jobs_speed_and_its_program_not_the_workload(stack, running):
    job_id = running()
    before = stack.get(f"jobs/{job_id}/")
    code = (
        "import time, gogh_client\n"
        "for step in range(60):\n"
        "    gogh_client.step(); print(f'step {step}/60', flush=True)\n"
        "    until = time.monotonic() + 0.05\n"
        "    while time.monotonic() < until: pass"
    )
    assert "step 59/60" in stack.gogh("exec", job_id, "--", sys.executable, "-c", code).stdout
    on_its_gpu = ["-m", "gogh_agent.demo_workload", "--model=demo-vision", "--batch-size=32"]
    stack.gogh("exec", job_id, "--", sys.executable, *on_its_gpu, "--steps=60")
    job = stack.cancel(job_id)
    assert job["attempts"][0]["peak_gpu_memory_gb"] is None
    assert (job["speed_source"], job["work_done"], job["model"]) == (None, None, before["model"])


def test_what_it_leaves_behind_ends_with_the_job_and_gets_none_of_its_signals(stack, running):
    job_id = running("sh", "-c", "trap 'echo warned' USR1; echo up; while :; do sleep 0.1; done")
    code = "setsid sleep 300 >/dev/null 2>&1 & echo $!"
    orphan = Path("/proc", stack.gogh("exec", job_id, "--", "sh", "-c", code).stdout.strip())
    assert (
        stack.request("POST", f"jobs/{job_id}/signal/", {"signal": "USR1", "to": "all"})[0] == 200
    )
    wait_for(lambda: "warned" in stack.log(job_id), "the signal")
    assert orphan.exists()
    stack.cancel(job_id)
    assert not orphan.exists()


def test_ctrl_c_reaches_the_command_and_a_lost_client_hangs_up_on_it(stack, running, background):
    job_id = running()
    code = "trap 'exit 5' INT; echo $$; while :; do sleep 0.1; done"
    interrupted, killed = (background("exec", job_id, "--", "sh", "-c", code) for _ in range(2))
    interrupted.stdout.readline()
    interrupted.send_signal(signal.SIGINT)
    assert interrupted.wait(30) == 5
    command = Path("/proc", killed.stdout.readline().decode().strip())
    killed.kill()
    wait_for(lambda: not command.exists(), "the command to end")


def test_with_no_command_it_is_a_shell_and_a_killed_host_is_replaced(stack, running):
    job_id = running()
    with Terminal(stack, "exec", job_id) as shell:
        shell.open_prompt()
        assert shell.ask("stty size; echo $GOGH_JOB_ID") == f"30 100\n{job_id}"
        shell.sendline("kill -9 $PPID")
        assert shell.exit_code() == 1
        assert "ended before the command did" in shell.before
    assert stack.gogh("exec", job_id, "--", "echo", "back").stdout == "back\n"


def test_a_job_that_is_not_running_says_so(stack):
    job_id = stack.submit(["true"], held=True)
    assert "is queued" in stack.gogh("exec", job_id, "--", "true", check=False).stderr
    assert "has no terminal" in stack.gogh("attach", job_id, check=False).stderr
    stack.gogh("release", job_id)
    stack.wait_for_state(job_id)
    assert "has ended" in stack.gogh("exec", job_id, "--", "true", check=False).stderr


def test_files_go_into_a_running_job_and_come_back_after_its_end(stack, running, tmp_path):
    sent, back = tmp_path / "sent", tmp_path / "back"
    (sent / "deep er").mkdir(parents=True)
    (sent / "deep er" / "wei*ghts").write_bytes(weights := os.urandom(2**20))
    (sent / "tool").touch(mode=0o755)
    (sent / "latest").symlink_to("tool")
    back.mkdir()
    job_id = running()
    stack.gogh("cp", sent, f"{job_id}:results")
    stack.cancel(job_id)

    stack.gogh("cp", f"{job_id}:results/", back)
    assert (back / "results" / "deep er" / "wei*ghts").read_bytes() == weights
    assert os.access(back / "results" / "tool", os.X_OK)
    assert (back / "results" / "latest").readlink() == Path("tool")
    partly = stack.gogh("cp", f"{job_id}:results/t*", f"{job_id}:lost", back, check=False)
    assert (partly.returncode, (back / "tool").exists()) == (1, True)
    assert "Cannot copy lost: No such file" in partly.stderr
    assert "has ended" in stack.gogh("cp", sent, f"{job_id}:", check=False).stderr
    assert stack.gogh("cp", sent, back, check=False).returncode == 2


def test_openssh_reaches_a_job_with_the_printed_configuration(stack, running, tmp_path):
    job_id = running(directory=str(tmp_path))
    config = tmp_path / "config"
    config.write_text(stack.gogh("ssh-config").stdout)
    ssh, host = [program("ssh"), "-F", config], f"gogh-{job_id}"
    # As an editor does: it pipes a script to a shell, which leaves a server running.
    server = f"nohup {sys.executable} -m http.server --bind 127.0.0.1 0 >log 2>&1 &"
    script = f"{server}\nuntil grep -o 'port [0-9]*' log; do sleep 0.1; done"
    port = stack.run(*ssh, "-T", host, "sh", input=script).stdout.split()[-1]
    with subprocess.Popen(
        [*ssh, "-W", f"localhost:{port}", host],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=stack.environment,
    ) as forwarded:
        page = forwarded.communicate(b"GET /config HTTP/1.0\r\n\r\n", timeout=60)[0]
    assert page.endswith(config.read_bytes())
    stack.run(program("scp"), "-F", config, config, f"{host}:copy")
    assert (tmp_path / "copy").read_text() == config.read_text()
