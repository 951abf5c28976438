"""`gogh run` passes on standard input that is no terminal."""

import hashlib
import os
import subprocess

from tests.support.stack import BIN
from tests.support.terminal import Terminal

DATA = os.urandom(3 * 2**20)
DIGEST = hashlib.sha256(DATA).hexdigest()


def test_bytes_arrive_whole_across_a_broken_connection(stack, background, network):
    code = "head -c 1 >/dev/null; echo reading; sha256sum"
    run = background("run", "--", "sh", "-c", code, url=network.url)
    run.stdin.write(b".")
    run.stdin.flush()
    assert run.stdout.readline() == b"reading\n"
    run.stdin.write(DATA[: 2**21])
    network.cut()
    assert DIGEST.encode() in run.communicate(DATA[2**21 :], timeout=60)[0]
    assert run.returncode == 0


def test_a_second_attempt_reads_the_input_from_its_start(stack, background):
    code = 'sha256sum; [ "$GOGH_ATTEMPT" = 2 ] || { gogh requeue $GOGH_JOB_ID; sleep 60; }'
    run = background("run", "--", "sh", "-c", code)
    assert run.communicate(DATA, timeout=60)[0].count(DIGEST.encode()) == 2


def test_a_loop_that_reads_a_file_goes_on_after_each_run(stack, tmp_path):
    (tmp_path / "list").write_text("a\nb\n")
    loop = f'while read name; do {BIN}/gogh run -- sh -c "echo $name; cat"; done < list'
    assert stack.run("sh", "-c", loop, cwd=tmp_path).stdout.split() == ["a", "b", "b"]


def test_no_input_and_a_silent_pipe_hold_nothing_up(stack, background):
    assert stack.gogh("run", "--", "cat", stdin=subprocess.DEVNULL).stdout == ""
    assert stack.gogh("run", "--stdin", "none", "--", "cat", input="unread").stdout == ""
    assert background("run", "--", "true").wait(60) == 0


def test_a_client_that_is_killed_does_not_end_the_input(stack, background):
    run = background("run", "--", "sh", "-c", "read first; echo $first; cat")
    run.stdin.write(b"one\n")
    run.stdin.flush()
    job_id = int(run.stderr.readline().split()[2].rstrip(b":"))
    assert run.stdout.readline() == b"one\n"
    run.kill()
    short = stack.gogh("attach", job_id, input="", check=False)
    assert short.returncode != 0
    assert "read 4 bytes already" in short.stderr
    assert stack.gogh("attach", job_id, input="one\ntwo\n").stdout == "one\ntwo\n"


def test_typed_lines_reach_a_run_whose_output_is_piped(stack):
    line = f"{BIN}/gogh run -- sh -c 'echo name?; read name; echo hello-$name' | cat"
    with Terminal(stack, "-c", line, program="/bin/sh") as run:
        run.expect(r"name\?")
        run.sendline("you")
        run.expect("hello-you")
        assert run.exit_code() == 0
