"""Requests that are never finished, against real web servers on loopback."""

import http.client
import select
import socket
import ssl
import time
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from gogh_common.protocol import WAIT_PATH
from tests.faults.stallers import Stallers
from tests.support.stack import EmbeddedStack
from tests.support.tls_stack import TlsStack
from tests.support.waiting import wait_for

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    settings = {"GOGH_NODE_LOST_AFTER_S": "10"}
    with EmbeddedStack(tmp_path_factory.mktemp("up"), environment=settings) as stack:
        stack.port = urlsplit(stack.url).port
        yield stack


def connect(stack):
    return socket.create_connection(("127.0.0.1", stack.port), timeout=10)


def status_of(link):
    with closing(http.client.HTTPResponse(link)) as response:
        response.begin()
        response.read()
        return response.status


def test_thousands_of_half_sent_requests_time_out_and_keep_nobody_waiting(up, tmp_path):
    job = up.submit(["sleep", "100"])
    up.wait_for_state(job, "running")
    with TlsStack(tmp_path) as secure:
        tls = ssl.create_default_context(cafile=secure.ca_file)
        with Stallers(up.port, 3000) as plain, Stallers(secure.port, 1500, tls) as encrypted:

            def serves_and_has_dropped_every_kind():
                with connect(up) as link:
                    link.sendall(b"GET /login/ HTTP/1.1\r\nHost: localhost\r\n\r\n")
                    assert status_of(link) == 200
                assert secure.ask("GET", "/api/v1/me/")[0] == 200
                assert up.get("nodes/local/")["status"] == "online"
                return all(each.dropped.keys() == each.kinds.keys() for each in (plain, encrypted))

            wait_for(lambda: plain.opened >= 3000, "the requests to begin", 30)
            assert up.wait_for_state(up.submit(["true"]), timeout_s=30)["state"] == "succeeded"
            wait_for(serves_and_has_dropped_every_kind, "the senders to time out", 60, 0.5)
        assert "Traceback" not in up.output("up") + secure.output("web")
    events = up.get(f"jobs/{job}/events/")
    assert not any("nreachable" in event["message"] for event in events)
    assert len(up.cancel(job)["attempts"]) == 1


def test_a_request_in_pieces_one_that_waits_for_continue_and_two_at_once_are_served(up):
    body = b'{"name": "slow"}'
    head = (
        f"POST /api/v1/tokens/ HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {up.token}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        "Expect: 100-continue\r\n\r\n"
    ).encode()
    with connect(up) as link:
        link.sendall(head[:30])
        time.sleep(0.1)
        link.sendall(head[30:])
        assert link.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        link.sendall(body[:5])
        time.sleep(0.1)
        link.sendall(body[5:])
        assert link.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 201"
        assert status_of(link) == 201
        link.sendall(HEALTH + HEALTH.replace(b"\r\n\r\n", b"\r\nConnection: close\r\n\r\n"))
        assert link.makefile("rb").read().count(b"HTTP/1.1 200") == 2


def test_clients_that_never_read_their_answers_give_way_and_that_counts_as_an_outage(up):
    def listening_since():
        return up.server("shell", "-v0", "--command=print(Site.get().listening_since)").stdout

    before = listening_since()
    request = b"GET /static/plotly/plotly.min.js HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with Stallers(up.port, 0), ExitStack() as links:
        for _ in range(1100):
            link = links.enter_context(socket.socket())
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)  # for small buffers
            link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            link.connect(("127.0.0.1", up.port))
            link.sendall(request)
        with connect(up) as link:
            link.settimeout(30)
            link.sendall(HEALTH)
            assert status_of(link) == 200
        wait_for(lambda: listening_since() != before, "the outage to be noted", 20)


def test_long_polls_hold_no_thread_and_end_when_the_node_has_news(up):
    def ask(link, token, revision):
        path, bearer = f"{WAIT_PATH}?revision={revision}", f"Authorization: Bearer {token}"
        link.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n{bearer}\r\n\r\n".encode())

    def threads():
        pids = up.descendants_running(b"gunicorn")
        return sum(len(list(Path(f"/proc/{pid}/task").iterdir())) for pid in pids)

    token = (up.home / "demo" / "node-token").read_text().strip()
    as_node = {"Authorization": f"Bearer {token}"}
    revision = up.request("GET", "agent/wait/?revision=-1", headers=as_node)[1]["revision"]
    with ExitStack() as links:
        threads_before = threads()
        stranger, *polls = (links.enter_context(connect(up)) for _ in range(201))
        for link in polls:
            ask(link, token, revision)
        ask(stranger, "of-no-node", revision)
        assert status_of(stranger) == 401
        assert not select.select(polls, [], [], 0.2)[0]
        assert threads() < threads_before + 10
        job = up.submit(["true"])
        assert {status_of(link) for link in polls} == {200}
    assert up.wait_for_state(job)["state"] == "succeeded"
