"""The client's HTTP, against a loopback server that sends the given bytes."""

import socketserver
import threading

import pytest

from gogh_agent.cli.main import main as agent
from gogh_client import Client, GoghError, RefusedError, UnreachableError
from gogh_client.api import transport
from gogh_client.cli import main
from gogh_common import tls

WHOLE = b'HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"id": 5}'
CHUNKED = (
    b'HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4;x\r\n{"id\r\n5\r\n": 5}\r\n0\r\n\r\n'
)
QUEUED = b'HTTP/1.1 201 Created\r\n\r\n{"id": 5, "warnings": []}'
TOO_MANY = b'HTTP/1.1 429 Too Many\r\nRetry-After: %d\r\n\r\n{"detail": "Too many requests."}'


@pytest.fixture
def server(monkeypatch):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n")).decode().lower()
            self.rfile.read(int(head.partition("content-length:")[2].partition("\r")[0] or 0))
            site.heads.append(head)
            self.wfile.write(site.answers.pop(0))

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as site:
        site.heads, site.url = [], f"http://127.0.0.1:{site.server_address[1]}"
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("GOGH_URL", site.url)
        monkeypatch.setenv("GOGH_TOKEN", "token")
        yield site
        site.shutdown()


@pytest.mark.parametrize("answer", [WHOLE, CHUNKED, b"HTTP/1.1 100 Continue\r\n\r\n" + WHOLE])
def test_an_answer_is_read_however_it_is_framed_and_never_in_part(server, answer):
    server.answers = [answer, answer[:-6], b"220 mail\r\n"]
    assert transport.Transport().get("me/") == {"id": 5}
    for cause in ("closed before the answer was whole", "does not speak HTTP"):
        with pytest.raises(UnreachableError, match=cause):
            transport.Transport().get("me/")


def test_no_name_can_add_a_line_to_the_request(server):
    with pytest.raises(GoghError, match="characters that HTTP cannot carry"):
        transport.Transport().get("nodes/a\r\nb/")
    assert not server.heads


def test_a_proxy_is_asked_for_the_whole_address(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setattr(tls, "is_loopback", lambda url: False)
    server.answers = [CHUNKED]
    assert transport.Transport().get("me/") == {"id": 5}
    assert server.heads[0].startswith(f"get {server.url}/api/v1/me/ ")


def test_the_command_waits_as_long_as_a_429_asks_and_then_goes_on(server, monkeypatch, capfd):
    waits_s = []
    monkeypatch.setattr(transport.time, "sleep", waits_s.append)
    server.answers = [TOO_MANY % 2, TOO_MANY % 7, QUEUED]
    assert main(["submit", "--", "true"]) == 0
    assert (capfd.readouterr().out, [int(each) for each in waits_s]) == ("5\n", [2, 7])


def test_a_wait_beyond_the_clients_patience_is_a_refusal(server):
    server.answers = [TOO_MANY % 61]
    with pytest.raises(RefusedError, match="Too many requests") as refusal:
        Client(retry_s=60).get(1)
    assert refusal.value.status == 429


def test_plain_http_beyond_loopback_brings_a_warning(caplog):
    """Neither call connects."""
    with pytest.warns(UserWarning, match="anyone on the network"):
        Client("http://gogh.example.org", "token")
    for url, warns in [("http://localhost", 0), ("https://a.example", 0), ("http://a.example", 1)]:
        assert agent(["unit", "--server", url]) == 0
        assert caplog.text.count("anyone on the network") == warns
