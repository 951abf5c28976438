"""An inference service: GET /SEED answers with the class of a random input.

gogh submit --service --rate 500 --max-replicas 4 \\
    --progress-pattern 'capacity (?P<rate>[0-9.]+)' -- python examples/serve.py

Replicas are counted by what one can serve, so it prints its capacity, which is requests over the
time spent on them, and not the rate at which they happen to come.
"""

import argparse
import os
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from torch import nn

from torch_setup.device import choose_device

FEATURES = 2048
REPORT_INTERVAL_S = 1.0
# When too few requests come to tell its capacity, it makes up the rest.
FEWEST_REQUESTS = 20


class Classifier:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self._device = choose_device()
        layers = (nn.Linear(FEATURES, FEATURES), nn.ReLU(), nn.Linear(FEATURES, 10))
        self._model = nn.Sequential(*layers).to(self._device).eval()
        self._requests = 0
        self._busy_s = 0.0

    @torch.no_grad()
    def classify(self, seed: int) -> int:
        began_s = time.monotonic()
        features = torch.randn(FEATURES, generator=torch.Generator().manual_seed(seed))
        label = int(self._model(features.to(self._device)).argmax())
        self._requests += 1
        self._busy_s += time.monotonic() - began_s
        return label

    def capacity(self) -> float:
        """In requests a second, since the last call."""
        while self._requests < FEWEST_REQUESTS:
            self.classify(0)
        capacity = self._requests / self._busy_s
        self._requests, self._busy_s = 0, 0.0
        return capacity


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 to serve other machines")
    options = parser.parse_args()
    classifier = Classifier()

    class Handler(BaseHTTPRequestHandler):
        timeout = REPORT_INTERVAL_S

        def do_GET(self) -> None:
            seed = self.path[1:] or "0"
            if not seed.isdecimal() or len(seed) > 18:
                self.send_error(HTTPStatus.NOT_FOUND, "Ask for /SEED, with a whole number")
                return
            self.send_response_only(HTTPStatus.OK)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"%d\n" % classifier.classify(int(seed)))

    server = HTTPServer((options.host, int(os.environ.get("GOGH_PORT", 8080))), Handler)
    server.timeout = REPORT_INTERVAL_S
    print(f"Listening on port {server.server_port}")
    while True:
        report_at_s = time.monotonic() + REPORT_INTERVAL_S
        while time.monotonic() < report_at_s:
            server.handle_request()
        print(f"capacity {classifier.capacity():.1f} requests/s")


if __name__ == "__main__":
    main()
