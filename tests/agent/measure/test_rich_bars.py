"""Rich's bars are read although it draws none, and the job's Python is otherwise as it was."""

import sys

import pytest

from gogh_common.protocol import Script
from tests.agent.stand_in import Cluster

TRAINING = """
import time
from rich.progress import DownloadColumn, Progress

def run(progress, description, steps, step_s):
    with progress:
        task, began = progress.add_task(description, total=steps), time.monotonic()
        for step in range(1, steps + 1):
            time.sleep(max(0, began + step * step_s - time.monotonic()))
            progress.update(task, advance=1)

run(Progress(DownloadColumn()), "weights", 500, 0.002)
run(Progress(), "[green]Training", 20, 0.2)
run(Progress(), "[green]Validating", 100, 0.01)
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("node"), [], gpus=1)
    try:
        yield cluster.start_agent()
    finally:
        cluster.close()


def test_a_bar_gives_the_speed_and_leaves_no_redraws_in_the_log(node):
    attempt = node.run([sys.executable, "-c", TRAINING])
    assert attempt.throughput == pytest.approx(5, rel=0.05)
    assert (attempt.work_done, attempt.work_total, attempt.speed_source) == (20, 20, "output")
    log = node.log(attempt.key)
    assert log.count("Training") == 1 and "\x1b" not in log


def test_the_jobs_path_and_its_own_sitecustomize_are_kept(node, tmp_path):
    def last_line(**options):
        code = "import sys, sitecustomize as own; print(getattr(own, 'NAME', None), sys.path[1])"
        return node.log(node.run([sys.executable, "-c", code], **options).key)

    (tmp_path / "sitecustomize.py").write_text("NAME = 'mine'")
    assert last_line(environment={"PYTHONPATH": str(tmp_path)}) == f"mine {tmp_path}\n"
    assert last_line().endswith(".zip\n")


def test_a_sitecustomize_later_on_the_path_still_runs(node, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customized')")
    (tmp_path / "activate").write_text(f"export PYTHONPATH=$PYTHONPATH:{tmp_path}")
    attempt = node.run(f". {tmp_path}/activate; {sys.executable} -c 'print(1)'")
    assert node.log(attempt.key) == "customized\n1\n"


def test_a_script_that_counts_on_an_empty_path_finds_it_empty(node):
    script = Script("job.sh", "echo ${PYTHONPATH:-src}")
    assert node.log(node.run(["sh", "job.sh"], script=script).key) == "src\n"


@pytest.mark.parametrize(
    ("command", "is_left_empty"),
    [
        (["sh", "inner.sh"], True),
        (["sh", "outer.sh"], True),
        (["sh", "-c", ". ./settings"], True),
        (["sh", "settings"], True),
        (["./settings"], True),
        (["sh", "plain.sh"], False),
    ],
)
def test_so_does_any_script_that_was_not_read(node, tmp_path, command, is_left_empty):
    for name in ("inner.sh", "settings"):
        (tmp_path / name).write_text("#!/bin/sh\necho ${PYTHONPATH:-src}")
        (tmp_path / name).chmod(0o700)
    (tmp_path / "outer.sh").write_text("sh inner.sh")
    (tmp_path / "plain.sh").write_text("# from outer.sh\nenv | grep ^PYTHONP || echo src")
    log = node.log(node.run(command, directory=str(tmp_path)).key)
    assert (log == "src\n") is is_left_empty
