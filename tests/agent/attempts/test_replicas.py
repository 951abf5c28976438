"""When a replica is ready, and when it has been drained."""

import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gogh_agent.attempts.replica import NOTICE_S, Replica
from tests.support.waiting import wait_for


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2"])
def test_a_replica_is_ready_once_it_listens_and_not_when_it_has_only_bound(host):
    with socket.socket() as server:
        server.bind((host, 0))
        replica = Replica(server.getsockname()[1], "")
        replica.look(0.0)
        assert not replica.is_ready
        server.listen()
        replica.look(5.0)
        assert replica.is_ready


def test_with_a_health_path_it_is_ready_once_that_succeeds():
    statuses, asked = [503, 302, 204], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, replica.is_ready))
            self.send_response_only(statuses.pop(0))
            self.end_headers()

    with HTTPServer(("127.0.0.2", 0), Handler) as server:
        replica = Replica(server.server_port, "/health?deep=1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        wait_for(lambda: replica.look(100 * time.monotonic()) or replica.is_ready, "readiness")
        server.shutdown()
    assert asked == [("/health?deep=1", False)] * 3


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


def retired(server, drain_s=30):
    replica = Replica(server.getsockname()[1], "")
    assert not replica.is_drained(1e6)
    replica.retire(drain_s, 0.0)
    assert replica.is_drained(0.0) == (drain_s == 0)
    return replica


def test_an_unused_replica_stays_for_balancers_to_notice_unless_its_drain_is_shorter(server):
    replica = retired(server)
    replica.retire(30, 5.0)
    assert [replica.is_drained(at_s) for at_s in (NOTICE_S - 1, NOTICE_S)] == [False, True]
    assert retired(server, drain_s=2).is_drained(2.0)
    retired(server, drain_s=0)


def test_it_stays_for_an_open_connection_until_its_drain_is_over(server):
    replica = retired(server)
    with socket.create_connection(server.getsockname()):
        assert [replica.is_drained(at_s) for at_s in (20.0, 29.0, 30.0)] == [False, False, True]


def test_it_stays_for_requests_that_come_and_go_between_two_looks(server):
    replica = retired(server)
    with socket.create_connection(server.getsockname()) as client:
        server.accept()[0].close()
        client.recv(1)
    assert [replica.is_drained(at_s) for at_s in (20.0, 22.0, 23.0)] == [False, False, True]
