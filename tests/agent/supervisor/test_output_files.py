"""A job's output goes to the files that it names, as well as to its log."""

import os
from pathlib import Path

import pytest

from gogh_agent.supervisor.streams import buffered_pipe, output_file
from gogh_agent.system import processes
from gogh_common.protocol import Gang, Outcome

BOTH = "echo out; echo error >&2"


@pytest.mark.parametrize(
    ("names", "files"),
    [
        ({"output": "o"}, {"o": "out\nerror\n"}),
        ({"output": "o", "error": "o"}, {"o": "out\nerror\n"}),
        ({"output": "o", "error": "e"}, {"o": "out\n", "e": "error\n"}),
        ({"output": "/dev/null", "error": "e"}, {"e": "error\n"}),
        ({"error": "e"}, {"e": "error\n"}),
    ],
)
def test_each_stream_goes_to_its_file_and_to_the_log(node, tmp_path, names, files):
    attempt = node.run(BOTH, directory=str(tmp_path), **names)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files
    assert sorted(node.log(attempt.key).split()) == ["error", "out"]


def test_the_first_attempt_empties_the_file_and_the_rest_append(node, tmp_path):
    path = tmp_path / "out"
    path.write_text("an earlier job\n")
    node.run("echo first", output=str(path))
    node.run("echo second", output=str(path), attempt=2)
    node.run("echo rank 1", output=str(path), gang=Gang(1, 2, "127.0.0.1", 20000, go=True))
    assert path.read_text() == "first\nsecond\nrank 1\n"


def test_tasks_that_share_files_keep_every_line_whole_in_any_order(node, tmp_path):
    names = {"output": "all.out", "error": "all.err", "shared_files": ["all.out", "all.err"]}

    def task(name, **options):
        halves = f"printf {name}; printf {name} >&2; sleep 0.1; echo $n; echo $n >&2"
        command = f"for n in 1 2 3; do {halves}; done; printf {name}.end"
        return node.submit(command, directory=str(tmp_path), **names, **options)

    first = node.finished(task("a"))
    for key in [task("b"), task("c"), task("d", attempt=2)]:
        node.finished(key)
    lines = [f"{name}{number}" for name in "abcd" for number in "123"]
    assert sorted((tmp_path / "all.err").read_text().splitlines()) == lines
    ends = [f"{name}.end" for name in "abcd"]
    assert sorted((tmp_path / "all.out").read_text().splitlines()) == sorted(lines + ends)
    assert "share all.out" in first.start_note


def test_a_job_does_not_empty_a_file_that_another_is_writing(node, tmp_path):
    path, place = tmp_path / "out", {"directory": str(tmp_path), "output": "out"}
    path.write_text("an earlier job\n")
    first = node.submit("echo one; until [ -e go ]; do sleep 0.02; done; echo three", **place)
    node.wait(lambda: path.read_text() == "one\n", "its first line")
    node.run("echo two; touch go", **place)
    node.finished(first)
    assert sorted(path.read_text().split()) == ["one", "three", "two"]
    node.run("echo later", **place)
    assert path.read_text() == "later\n"


def test_a_batch_script_may_ask_to_keep_what_the_file_held(node, tmp_path):
    path = tmp_path / "out"
    path.write_text("earlier\n")
    node.run("echo now", output=str(path), slurm=True, environment={"SLURM_OPEN_MODE": "a"})
    assert path.read_text() == "earlier\nnow\n"


def test_the_file_is_whole_when_the_end_is_reported_though_the_log_is_cut(node, tmp_path):
    node.run("head -c 40000000 /dev/zero; printf end", output=str(tmp_path / "out"))
    assert (tmp_path / "out").read_bytes() == bytes(40_000_000) + b"end"
    (tmp_path / "out").unlink()


@pytest.mark.parametrize("name", ["pipe/below/out", "folder", "pipe", "a\0b"])
def test_a_file_that_cannot_be_opened_is_named_and_the_job_does_not_start(node, tmp_path, name):
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    attempt = node.run("true", directory=str(tmp_path), output="fine", error=name)
    assert (attempt.ending.outcome, attempt.started_ago_s) == (Outcome.COULD_NOT_START, None)
    assert f"the output file {tmp_path}/{name} cannot be opened" in attempt.ending.detail


def test_a_full_disk_is_noted_once_and_the_job_runs_on(node):
    attempt = node.run("echo one; sleep 0.1; echo two", output="/dev/full")
    assert attempt.ending.exit_code == 0
    note = "[gogh] Some output is missing from /dev/full: No space left on device."
    assert sorted(node.log(attempt.key).splitlines()) == [note, "one", "two"]


@pytest.fixture
def stuck(tmp_path):
    """A named pipe whose reader never reads."""
    os.mkfifo(tmp_path / "stuck")
    reader = os.open(tmp_path / "stuck", os.O_RDONLY | os.O_NONBLOCK)
    yield tmp_path / "stuck"
    os.close(reader)


def test_a_job_that_waits_for_its_file_is_still_held_to_its_time_limit(node, stuck):
    key = node.submit("echo $$; exec yes", output=str(stuck), time_limit_s=0.5)
    job = processes.identify(int(node.first_line(key)))
    node.wait(lambda: not processes.is_alive(job), "the job to be stopped")
    with stuck.open("rb") as pipe:
        os.set_blocking(pipe.fileno(), True)
        written = pipe.read()
    assert node.finished(key).ending.outcome == Outcome.TIME_LIMIT
    assert written.decode() == node.log(key)
    assert len(written) < 8 * 1024 * 1024


def test_a_file_that_stalls_is_given_up_with_a_note_and_leaves_no_process(node, stuck, monkeypatch):
    for module in (buffered_pipe, output_file):
        monkeypatch.setattr(module, "PATIENCE_S", 0.2)
    notes = []
    file = output_file.OutputFile(Path(stuck), appends=False, account=None, warn=notes.append)
    assert file.opening.hear()
    file.write(bytes(5 * 1024 * 1024))
    node.wait(lambda: file.pass_on() or not file.is_behind, "the job to be let go on")
    file.write(b"dropped")
    file.close()
    assert [note.partition(": ")[0] for note in notes] == [
        f"Some output is missing from {stuck}"
    ] * 2
    node.wait(lambda: not processes.is_alive(file.opening.process), "the writer to end")
