"""Logs are bounded, and no amount or kind of output harms the job or the node."""

import os
import resource
import sys
from pathlib import Path

from gogh_agent.system import bounded_log
from gogh_common.protocol import LOG_HEAD_BYTES, LOG_TAIL_BYTES, MAX_LOG_BYTES_PER_REPORT, Outcome

MIB = 1024 * 1024
FLOOD = """
import os, sys, time
sys.stdout.buffer.write(b"first")
block = b"\\r 5%|#   | 5/100 [\\xff\\xfe".ljust(64, b"\\x80") * 16384
for _ in range(1024):
    sys.stdout.buffer.write(block)
sys.stdout.buffer.write(b"last")
open("flooded", "w").close()
while not os.path.exists("go"):
    time.sleep(0.02)
"""


def peak_memory_mib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def test_a_gigabyte_of_garbage_costs_bounded_memory_disk_and_reports(node, tmp_path):
    key = node.submit([sys.executable, "-c", FLOOD], directory=str(tmp_path))
    node.wait((tmp_path / "flooded").exists, "the flood to end")
    folder = node.attempt_folder(key)
    node.wait(lambda: bounded_log.size(folder.log_path) == 1024 * MIB + 9, "the pipe to drain")
    assert sum(path.stat().st_size for path in folder.log_path.iterdir()) <= 40 * MIB
    assert peak_memory_mib(folder.claim.supervisor.pid) < 30
    (tmp_path / "go").touch()
    assert node.finished(key).ending.exit_code == 0
    assert peak_memory_mib(node.agent.pid) < 80
    log = node.server.logs[key]
    assert (log[:5], log[-4:]) == (b"first", b"last")
    assert len(log) >= LOG_HEAD_BYTES + LOG_TAIL_BYTES
    sent = [attempt for report in node.server.reports for attempt in report.attempts]
    assert any(0 < attempt.log_size < 1024 * MIB for attempt in sent), "no report during the flood"
    assert max(len(attempt.log_base64) for attempt in sent) <= MAX_LOG_BYTES_PER_REPORT * 4 / 3 + 4


def test_a_long_log_keeps_its_head_and_tail_at_their_true_offsets(tmp_path):
    everything = os.urandom(1000)
    writer = bounded_log.LogWriter(tmp_path, head_bytes=100, tail_bytes=200, gap_note=b"")
    for start in range(0, 1000, 37):
        writer.write(everything[start : start + 37])
    assert bounded_log.size(tmp_path) == 1000
    assert bounded_log.read(tmp_path, 10, 5000) == (10, everything[10:100])
    offset, tail = bounded_log.read(tmp_path, 100, 5000)
    assert 700 <= offset <= 800
    assert tail == everything[offset:]
    assert bounded_log.read(tmp_path, 840, 70) == (840, everything[840:910])
    assert bounded_log.read(tmp_path, 1000, 70) == (1000, b"")


def test_a_disk_that_takes_no_more_output_neither_kills_nor_blocks_the_job(node, tmp_path):
    wait = "until [ -e {} ]; do sleep 0.02; done; "
    script = "echo ready; " + wait.format("full") + "head -c 3000000 /dev/zero; touch written; "
    key = node.submit(script + wait.format("freed") + "echo again", directory=str(tmp_path))
    node.first_line(key)
    supervisor = node.attempt_folder(key).claim.supervisor.pid
    limits = resource.prlimit(supervisor, resource.RLIMIT_FSIZE)
    resource.prlimit(supervisor, resource.RLIMIT_FSIZE, (10_000, limits[1]))
    (tmp_path / "full").touch()
    node.wait((tmp_path / "written").exists, "the job to get past its output")
    resource.prlimit(supervisor, resource.RLIMIT_FSIZE, limits)
    (tmp_path / "freed").touch()
    ending = node.finished(key).ending
    assert (ending.outcome, ending.exit_code) == (Outcome.EXITED, 0)
    assert "Some output is missing here" in node.log(key)
    assert node.log(key).endswith("again\n")


def test_a_catastrophic_pattern_is_switched_off_and_the_job_can_be_stopped(node):
    script = f"echo {'a' * 60}!; exec sleep 100"
    key = node.submit(script, progress_pattern=r"^(?P<step>(a+)+)$")
    node.wait(lambda: "progress pattern is not used" in node.log(key), "the pattern to be dropped")
    node.cancel(key)
    assert node.finished(key).ending.outcome == Outcome.STOPPED


def test_an_invalid_pattern_is_explained_and_the_job_still_runs(node):
    attempt = node.run("echo done", progress_pattern="(unclosed")
    assert attempt.ending.exit_code == 0
    assert "progress pattern is not used: missing )" in node.log(attempt.key)
