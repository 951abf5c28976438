"""A service moves to a cheaper GPU under load, and its client loses no request."""

import http.client
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.stack import EmbeddedStack
from tests.support.waiting import wait_for

CATALOG = "model,batch_size,gpu_type,throughput,power_w\nnet,0,v100,20,245\nnet,0,k80,4,70\n"
# The second replica listens after 6 s and is healthy after 8. TERM ends either in mid-request.
SERVER = """
import os, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
began_s, replica = time.monotonic(), int(os.environ["GOGH_REPLICA"])
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        is_loaded = time.monotonic() > began_s + 8 * replica
        time.sleep(0 if self.path == "/health" else float(self.path[1:]))
        self.send_response_only(200 if is_loaded else 503)
        self.end_headers()
        self.wfile.write(b"%d" % replica)
time.sleep(6 * replica)
ThreadingHTTPServer(("127.0.0.1", int(os.environ["GOGH_PORT"])), Handler).serve_forever()
"""


def ask(endpoint, takes_s):
    connection = http.client.HTTPConnection(endpoint["host"], endpoint["port"], timeout=60)
    connection.request("GET", f"/{takes_s}")
    with connection.getresponse() as response:
        return response.status, int(response.read())


@pytest.mark.timeout(240)
def test_a_replica_that_is_slow_to_start_takes_over_without_a_lost_request(tmp_path):
    with EmbeddedStack(tmp_path, "--idle", "--gpus", "v100=1,k80=1") as stack:
        (tmp_path / "net.csv").write_text(CATALOG)
        stack.server("catalog", "import", tmp_path / "net.csv")
        options = "--service --model net --rate 10 --max-replicas 2 --health-path /health"
        job_id = int(
            stack.gogh("submit", *options.split(), "--", sys.executable, "-c", SERVER).stdout
        )

        def show():
            return stack.get(f"jobs/{job_id}/")

        listed = wait_for(lambda: show()["endpoints"], "the first replica")
        stack.gogh("scale", job_id, "--rate", "1")
        answers, slow, until_s = [], None, time.monotonic() + 120
        with ThreadPoolExecutor(1) as pool:
            while not (job := show())["attempts"][0]["end_reason"]:
                assert job["endpoints"] and time.monotonic() < until_s
                if slow is None and job["endpoints"][0]["replica"] == 1:
                    slow = pool.submit(ask, listed[0], 12)
                # The balancer is always a second behind.
                answers += [ask(endpoint, 0.1) for endpoint in listed for _ in range(10)]
                listed = job["endpoints"]

        assert slow.result() == (200, 0)
        assert set(answers) == {(200, 0), (200, 1)}
        runs = [(attempt["gpu_type"], attempt["end_reason"]) for attempt in job["attempts"]]
        assert runs == [("v100", "retired"), ("k80", "")]
