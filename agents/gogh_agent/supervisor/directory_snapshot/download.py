"""Fetches a job's snapshot from the server, with the job's credential."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from typing import Any

from gogh_agent.store.attempt_folder import Launch
from gogh_common import directory_snapshots as snapshots
from gogh_common.protocol import SNAPSHOT_PATH

OUTAGE_PATIENCE_S = 600.0

_TIMEOUT_S = 60.0
_LONGEST_PAUSE_S = 5.0
_TOO_MANY_REQUESTS = 429
_GONE = 410


class DownloadError(Exception):
    """Another attempt may succeed."""


class ExpiredError(Exception):
    pass


class Download:
    """Make it before dropping root: the account may be unable to read Python or the CA file.

    Few supervisors need its imports, and each would carry them.
    """

    def __init__(self, launch: Launch) -> None:
        import encodings.idna  # noqa: F401  Looking up a host would import it.
        import hashlib
        import http.client

        from gogh_common import connections

        assert launch.server is not None
        url = launch.server.url.rstrip("/")
        os.environ.update(launch.network_variables)
        self._url = url + SNAPSHOT_PATH
        self._sha256 = hashlib.sha256
        self._outages = (OSError, ValueError, http.client.HTTPException)
        ca_file, proxy = launch.server.ca_file or None, connections.proxy_for(url)
        self._route = lambda url: connections.route(url, ca_file, _TIMEOUT_S, proxy)
        self._route(url)  # It loads the authorities, and what reads an IPv6 address.
        self._headers = {"Authorization": f"Bearer {launch.assignment.credential}"}

    def begin(self) -> tuple[list[snapshots.Entry], Iterator[tuple[str, bytes]]]:
        """The checked listing, and each of its chunks once, by digest."""
        answer = self._fetch(0)
        entries = snapshots.read_listing(answer["entries"])
        return entries, self._chunks(snapshots.chunk_sizes(entries), answer["chunks"][::-1])

    def _chunks(self, sizes: dict[str, int], waiting: list[str]) -> Iterator[tuple[str, bytes]]:
        for index, (digest, size) in enumerate(sizes.items()):
            waiting = waiting or self._fetch(index)["chunks"][::-1]
            content = snapshots.unpack(snapshots.from_text(waiting.pop()))
            if len(content) != size or self._sha256(content).hexdigest() != digest:
                raise DownloadError("a file's content does not match its hash")
            yield digest, content

    def _fetch(self, start: int) -> Any:
        began_s = time.monotonic()
        while True:
            try:
                link, target, for_proxy = self._route(f"{self._url}?start={start}")
                with contextlib.closing(link):
                    link.request("GET", target, headers={**self._headers, **for_proxy})
                    reply = link.getresponse()
                    if reply.status == 200:
                        return json.load(reply)
                    cause = f"the server answered {reply.status} {reply.reason}"
                    if reply.status == _GONE:
                        raise ExpiredError
                    if reply.status < 500 and reply.status != _TOO_MANY_REQUESTS:
                        raise DownloadError(cause)
            except self._outages as error:
                cause = f"the server cannot be reached: {error}"
            waited_s = time.monotonic() - began_s
            if waited_s > OUTAGE_PATIENCE_S:
                raise DownloadError(cause)
            time.sleep(min(_LONGEST_PAUSE_S, 0.1 + waited_s / 4))
