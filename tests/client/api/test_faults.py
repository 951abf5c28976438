"""The command and the client against a loopback server that gives scripted answers."""

import json
import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gogh_client import Client, RefusedError, UnreachableError
from gogh_client.cli import main

PIECE = {"expired": False, "end_offset": 0}


@pytest.fixture
def server(monkeypatch):
    """Gives its `answers` in order. None drops the connection."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            site.paths.append(self.path)
            site.keys.append(self.headers.get("Idempotency-Key"))
            if answer := site.answers.pop(0):
                status, body = answer
                self.send_response_only(status)
                self.send_header("Location", "/moved/")
                self.end_headers()
                self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def do_POST(self):
            self.do_GET()

    with HTTPServer(("127.0.0.1", 0), Handler) as site:
        site.keys, site.paths, site.bodies = [], [], []
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("GOGH_URL", f"http://127.0.0.1:{site.server_port}")
        monkeypatch.setenv("GOGH_TOKEN", "token")
        yield site
        site.shutdown()


@pytest.mark.parametrize(("status", "cause"), [(302, "redirects"), (502, "502"), (200, "URL")])
def test_an_html_page_is_one_line_and_no_redirect_is_followed(server, capfd, status, cause):
    server.answers = [(status, "<html>\n</html>")]
    assert main(["ls"]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line
    assert len(server.keys) == 1


def test_a_submission_whose_answer_was_lost_is_repeated_with_the_same_key(server, capfd):
    server.answers = [None, (200, {"id": 5, "warnings": []})]
    assert main(["submit", "--", "true"]) == 0
    assert capfd.readouterr().out == "5\n"
    assert server.keys[0] == server.keys[1] is not None


def test_ls_pages_through_and_lists_each_job_once(server, capfd):
    pages = [
        {"next": "2", "results": [{"id": 2}]},
        {"next": None, "results": [{"id": 2}, {"id": 1}]},
    ]
    server.answers = [(200, {"count": 2, **page}) for page in pages]
    main(["ls", "--json"])
    assert json.loads(capfd.readouterr().out) == [{"id": 2}, {"id": 1}]


def test_logs_cross_attempts_and_say_where_bytes_were_dropped(server, capfd):
    piece = {"next_attempt": 2, "next_offset": 0, "more": True, "finished": False}
    server.answers = [
        (200, {**PIECE, **piece, "text": "one\n", "skipped_bytes": 0}),
        (200, {**PIECE, **piece, "text": "two\n", "skipped_bytes": 9, "more": False}),
    ]
    main(["logs", "1"])
    output = capfd.readouterr()
    assert output.out == "one\ntwo\n"
    assert "9 bytes were dropped here, after byte 0 of attempt 2" in output.err


def test_an_expired_log_is_called_so_and_not_waited_for(server, capfd):
    piece = {"text": "", "skipped_bytes": 0, "next_attempt": 1, "next_offset": 0, "more": False}
    server.answers = [(200, {**PIECE, **piece, "finished": True, "expired": True})] * 3
    assert main(["logs", "-f", "1"]) == 0
    output = capfd.readouterr()
    assert (output.out, output.err.count("The log has expired")) == ("", 1)
    main(["logs", "--json", "1"])
    assert json.loads(capfd.readouterr().out)["expired"]
    assert list(Client().logs(1)) == ["[gogh: the log has expired]\n"]


def test_following_a_job_across_a_move_says_why_and_where(server, capfd):
    piece = {"skipped_bytes": 0, "next_attempt": 2, "next_offset": 0, "more": False}
    first = {"number": 1, "stop_message": "Moving to save energy."}
    second = {"number": 2, "gpu_type": "a40", "gpus": [{"node": "b", "index": 3}]}
    server.answers = [
        (200, {**PIECE, **piece, "text": "", "next_attempt": 1, "finished": False}),
        (200, {**PIECE, **piece, "text": "saved\n", "more": True, "finished": False}),
        (200, {"simulated": False, "attempts": [first, second]}),
        (200, {**PIECE, **piece, "text": "resumed\n", "finished": True}),
    ]
    assert main(["logs", "-f", "--rank", "1", "1"]) == 0
    output = capfd.readouterr()
    assert output.out == "saved\nresumed\n"
    assert "save energy.\ngogh: Attempt 2 starts here, on a40 (b:3)." in output.err
    assert server.paths[-1].endswith("attempt=2&offset=0&rank=1")


def test_no_proxy_is_used_for_loopback(server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "")
    server.answers = [(200, {"id": 1})]
    main(["show", "--json", "1"])
    assert server.paths == ["/api/v1/jobs/1/"]  # a proxy is asked for the whole URL


def unknown(*fields):
    return 400, {"detail": "", "errors": {field: ["No such field."] for field in fields}}


def test_ls_labels_an_expected_start_as_estimated(server, capfd):
    job = dict.fromkeys(("started_at", "service", "energy_j", "measured_throughput", "max_gpus"))
    job |= {"id": 1, "name": "", "user": "", "project": "", "gpus": 8, "simulated": False}
    job |= {"array_id": None, "array_states": None, "held": False, "end_reason": ""}
    job |= {"state": "queued", "reason": "Busy.", "expected_start": "2999-01-01T00:00:00Z"}
    server.answers = [(200, {"count": 1, "next": None, "results": [job]})]
    main(["ls"])
    assert "h (estimated). Busy." in capfd.readouterr().out


def test_the_client_repeats_with_one_key_through_an_outage_and_never_after_a_refusal(server):
    server.answers = [None, (503, {"detail": "No database."}), unknown("gpu")]
    with pytest.raises(RefusedError) as refusal:
        Client().submit(["true"], gpu=2)
    assert (len(server.keys), len(set(server.keys))) == (3, 1)
    assert pickle.loads(pickle.dumps(refusal.value)).errors == {"gpu": ["No such field."]}


def test_a_client_that_gives_up_hands_over_the_key(server):
    server.answers = [None]
    with pytest.raises(UnreachableError) as outage:
        Client(retry_s=0).submit(["true"])
    assert f"idempotency_key='{server.keys[0]}'" in str(outage.value)


def test_neither_the_hooks_nor_a_listing_load_what_they_do_not_use():
    script = """
import sys, gogh_client
assert not [name for name in sys.modules if name.startswith("gogh_client.api")]
import gogh_client.cli.commands.listing
assert not {"yaml", "argcomplete", "dataclasses"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
