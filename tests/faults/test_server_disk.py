"""`gogh-server up` with its data on a small disk, and a job that floods it or a disk that fills."""

import http.cookiejar
import re
import sys
import urllib.error
import urllib.parse
import urllib.request
from datetime import datetime
from itertools import pairwise

import pytest

from tests.agent.system.test_logs import FLOOD, peak_memory_mib
from tests.faults.small_disk import small_disk
from tests.support.stack import EmbeddedStack, free_port
from tests.support.waiting import wait_for

SILENT_AFTER_S = 12


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    with small_disk(tmp_path_factory.mktemp("server") / "disk", size_mib=160) as disk:
        yield disk


@pytest.fixture(scope="module")
def stack(disk, tmp_path_factory):
    """Its own messages go to another disk, as they do under systemd."""
    options = ["--idle", "--gpus=v100=2", f"--port={free_port()}"]
    with EmbeddedStack(tmp_path_factory.mktemp("logs"), *options, data=disk.path) as stack:
        yield stack


def test_a_gigabyte_of_garbage_leaves_the_server_small_and_its_node_heard(stack, disk, tmp_path):
    web = stack.descendants_running(b"gunicorn")[-1]
    before_mib, heard_at = peak_memory_mib(web), set()
    (tmp_path / "go").touch()
    job_id = stack.submit([sys.executable, "-c", FLOOD], directory=str(tmp_path))

    def last_of_the_log():
        heard_at.add(datetime.fromisoformat(stack.get("nodes/")["results"][0]["last_seen_at"]))
        piece = stack.get(f"jobs/{job_id}/log/?offset=-6")
        return piece if piece["finished"] else None

    piece = wait_for(last_of_the_log, "the flood to be stored", 200, 0.5)
    assert (piece["text"], piece["next_offset"]) == ("\ufffd\ufffdlast", 2**30 + 9)
    assert stack.wait_for_state(job_id)["state"] == "succeeded"
    assert max(b - a for a, b in pairwise(sorted(heard_at))).total_seconds() < SILENT_AFTER_S
    assert peak_memory_mib(web) < before_mib + 100
    assert disk.used_mib < 80


def test_a_full_disk_is_named_loses_no_job_and_is_over_once_there_is_room(stack, disk, tmp_path):
    script = "echo ran >> runs; echo before; until [ -e full ]; do sleep 0.1; done; >done; exit 7"
    running = stack.submit(["sh", "-c", script], directory=str(tmp_path))
    wait_for(lambda: stack.log(running), "the job to start", interval_s=0.2)
    browser = logged_in(stack)
    disk.fill()

    # SQLite goes on for as long as its files have free pages.
    accepted, request = [], {"command": ["true"], "environment": {"PAD": "x" * 100_000}}
    while (answer := stack.request("POST", "jobs/", request))[0] == 201:
        accepted.append(answer[1]["id"])
        disk.fill()
    assert answer[0] == 503
    assert "disk is full" in answer[1]["detail"]
    with pytest.raises(urllib.error.HTTPError, match="503") as refusal:
        submit_by_form(browser, stack, "echo " + "é" * 60_000)
    assert b"disk is full" in refusal.value.read()
    assert stack.get(f"jobs/{running}/")["state"] == "running"
    (tmp_path / "full").touch()
    wait_for((tmp_path / "done").exists, "the job to go on")

    disk.make_room()
    job = stack.wait_for_state(running)
    assert (job["exit_code"], stack.log(running)) == (7, "before\n")
    assert (tmp_path / "runs").read_text() == "ran\n"
    for job_id in [*accepted, stack.submit(["true"])]:
        assert stack.wait_for_state(job_id)["state"] == "succeeded"


def logged_in(stack):
    cookies = urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)
    send_form(browser, stack.login_link)
    return browser


def submit_by_form(browser, stack, command):
    send_form(browser, f"{stack.url}/jobs/new/", command=command, gpus=1)


def send_form(browser, url, **fields):
    page = browser.open(url).read().decode()
    fields["csrfmiddlewaretoken"] = re.search(r'csrfmiddlewaretoken" value="(\w+)', page)[1]
    answer = browser.open(url, urllib.parse.urlencode(fields).encode())
    assert answer.url != url, re.findall(r"(?:errorlist|problem).{,300}", answer.read().decode())
