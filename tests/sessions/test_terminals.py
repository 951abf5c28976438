"""`gogh shell`, `gogh run` and `gogh attach` on a real terminal, against a live site."""

import signal
import sys
import time

import pytest

from gogh_client.cli.sessions.keyboard import DetachedError, Escape
from tests.support.terminal import PROMPT, Terminal, plain
from tests.support.waiting import wait_for


def test_a_shell_has_a_size_job_control_and_an_exit_code(stack):
    with Terminal(stack, "shell") as shell:
        job_id = shell.job_id()
        shell.open_prompt()
        assert shell.ask("stty size; echo $GOGH_JOB_ID $TERM") == f"30 100\n{job_id} xterm"
        shell.setwinsize(41, 133)
        wait_for(lambda: shell.ask("stty size") == "41 133", "the new size")

        shell.sendline("echo a''sleep; sleep 300")
        shell.expect("asleep")
        time.sleep(0.3)
        shell.sendcontrol("z")
        shell.expect("Stopped")
        shell.expect_exact(PROMPT)
        shell.sendline("fg")
        shell.expect("sleep 300")
        time.sleep(0.3)
        shell.sendintr()
        shell.expect_exact(PROMPT)
        assert shell.ask("echo $?") == "130"

        shell.sendline("exit 7")
        assert shell.exit_code() == 7
    job = stack.get(f"jobs/{job_id}/")
    assert (job["state"], job["exit_code"], job["interactive"]) == ("failed", 7, True)


def test_a_shell_outlives_its_client_and_shows_what_was_missed(stack):
    with Terminal(stack, "shell") as shell:
        job_id = shell.job_id()
        shell.open_prompt()
        shell.ask("kept=42; (sleep 0.5; echo mean''while) &")
        shell.kill(signal.SIGTERM)
        assert shell.exit_code() == 128 + signal.SIGTERM
    with Terminal(stack, "attach", job_id) as again:
        again.expect("meanwhile")
        again.sendline("echo is-$kept")
        again.expect("is-42")
        again.expect_exact(PROMPT)
        again.send("~.")
        assert again.exit_code() == 0
        assert f"gogh attach {job_id}" in again.before
    assert stack.get(f"jobs/{job_id}/")["state"] == "running"
    # A shell that prompts ignores TERM, and would otherwise be killed after its grace.
    assert stack.cancel(job_id)["exit_code"] == 128 + signal.SIGHUP


def test_closing_the_window_ends_the_client_and_not_the_shell(stack):
    with Terminal(stack, "shell") as shell:
        job_id = shell.job_id()
        shell.open_prompt()
        shell.ptyproc.fileobj.close()
        wait_for(lambda: not shell.isalive(), "the client to exit", 30)
    assert stack.get(f"jobs/{job_id}/")["state"] == "running"


def test_a_broken_connection_is_mended_with_no_output_lost_or_repeated(stack, network):
    count = "for i in $(seq 200); do echo n$i; sleep 0.01; done; read last; echo got-$last"
    with Terminal(
        stack, "run", "--", "sh", "-c", count, environment={"GOGH_URL": network.url}
    ) as run:
        run.expect("n1\r\n")
        network.cut()
        run.expect("n200")
        shown = plain(run.before)
        run.sendline("this")
        run.expect("got-this")
        assert run.exit_code() == 0
    assert "Trying again" in shown
    assert [word for word in shown.split() if word[1:].isdigit() and word[0] == "n"] == [
        f"n{number}" for number in range(2, 200)
    ]


def test_a_debugger_works_and_the_log_has_plain_line_ends(stack):
    code = "answer = 6 * 7\nbreakpoint()\nprint('after', answer)"
    with Terminal(stack, "run", "--", sys.executable, "-c", code) as run:
        job_id = run.job_id()
        run.expect_exact("(Pdb) ")
        run.sendline("answer += 1")
        run.expect_exact("(Pdb) ")
        run.sendline("continue")
        run.expect("after 43")
        assert run.exit_code() == 0
    assert stack.log(job_id).endswith("\nafter 43\n")


@pytest.mark.parametrize("trap", ["", "trap 'exit 1' INT;"])
def test_ctrl_c_ends_a_run_for_good_and_the_script_around_it(stack, trap):
    job = f"{trap} echo go; while :; do sleep 0.1; done"
    script = f'for n in 1 2; do gogh run --retries 2 -- sh -c "{job}"; done'
    with Terminal(stack, "-c", script, program="/bin/bash") as run:
        job_id = run.job_id()
        run.expect("go\r")
        run.sendintr()
        assert run.exit_code() == 130
    job = stack.get(f"jobs/{job_id}/")
    assert (job["state"], len(job["attempts"])) == ("cancelled", 1)


def test_ctrl_c_cancels_a_shell_that_still_waits(stack):
    with Terminal(stack, "shell", "--hold") as shell:
        job_id = shell.job_id()
        shell.expect("Queued: ")
        shell.sendintr()
        assert shell.exit_code() == 130
    assert stack.get(f"jobs/{job_id}/")["state"] == "cancelled"


@pytest.mark.parametrize("lines", [1, 200_000])
def test_all_of_a_short_runs_output_is_shown_once(stack, lines):
    with Terminal(stack, "run", "--", "seq", lines, maxread=2**16, searchwindowsize=100) as run:
        assert run.exit_code() == 0
    numbers = [line for line in plain(run.before).splitlines() if not line.startswith("gogh:")]
    assert numbers == [str(number) for number in range(1, lines + 1)]


def test_a_slow_terminal_gets_the_end_of_the_output_after_the_job_has_ended(stack):
    with Terminal(stack, "run", "--", "seq", 100_000, maxread=2**16, searchwindowsize=100) as run:
        for thousands in range(2, 101, 2):
            run.expect_exact(f"\n{thousands}000\r", searchwindowsize=2**17)
            time.sleep(0.03)
        assert run.exit_code() == 0


def test_a_process_that_is_left_behind_does_not_hold_the_terminal(stack):
    code = "(trap '' TERM HUP; sleep 3; echo leftover) & echo go; read line"
    with Terminal(stack, "run", "--", "sh", "-c", code) as run:
        run.expect("go\r")
        run.sendline()
        assert run.exit_code() == 0
    assert ("leftover" in run.before, "broke" in run.before) == (False, False)


def test_a_program_that_is_missing_is_named(stack):
    with Terminal(stack, "run", "--", "no-such-program") as run:
        assert run.exit_code() == 127
    assert "no-such-program" in run.before


def test_a_requeued_run_goes_on_in_the_same_terminal(stack):
    code = "echo attempt-$GOGH_ATTEMPT; read word; echo got-$word"
    with Terminal(stack, "run", "--checkpointable", "--", "sh", "-c", code) as run:
        job_id = run.job_id()
        run.expect("attempt-1")
        job = stack.request("POST", f"jobs/{job_id}/requeue/")[1]
        run.expect("attempt-2")
        run.sendline("it")
        run.expect("got-it")
        assert run.exit_code() == 0
    assert (job["stdin"], job["interactive"]) == ("terminal", False)


def test_a_shell_reads_commands_from_a_pipe(stack):
    done = stack.gogh("shell", input="echo $((6 * 7))-here\nexit 3\n", check=False)
    assert ("42-here" in done.stdout, done.returncode) == (True, 3)


def test_only_a_tilde_that_begins_a_line_is_special():
    escape = Escape()
    sent = [escape.filter(key) for key in (b"~", b"/", b"~", b".", b"\r", b"~", b"~", b"a\n~.b\n")]
    assert b"".join(sent) == b"~/~.\r~a\n~.b\n"
    with pytest.raises(DetachedError):
        escape.filter(b"~.")
