"""Passes each of the server's requests for a tunnel to the process that can answer it."""

from __future__ import annotations

import logging
import os
import subprocess
from collections.abc import Callable, Sequence

from gogh_agent.attempts import launching
from gogh_agent.attempts.registry import AttemptRegistry
from gogh_agent.sessions.spawning import HostStart, Ticket, spawn
from gogh_agent.store.attempt_folder import REVISED_SIGNAL, Launch, Server, write_to_pipe
from gogh_agent.system import processes
from gogh_common import connections
from gogh_common.protocol import Assignment, TunnelRequest

logger = logging.getLogger(__name__)


class Tunnels:
    """A running attempt's supervisor gets the ticket. For an ended one's files, a host is started.

    So an open session does not depend on the agent.
    """

    def __init__(
        self, registry: AttemptRegistry, server: Server, switches: Callable[[Assignment], bool]
    ) -> None:
        self._registry = registry
        self._server = server
        self._switches = switches
        self._answered: set[str] = set()
        self._hosts: list[subprocess.Popen[bytes]] = []

    def answer(self, requests: Sequence[TunnelRequest]) -> None:
        """One that cannot be passed on yet comes again with the next report's reply."""
        self._hosts = [host for host in self._hosts if host.poll() is None]
        self._answered = {
            request.ticket
            for request in requests
            if request.ticket in self._answered or self._pass_on(request)
        }

    def _pass_on(self, request: TunnelRequest) -> bool:
        url = self._server.url
        line = Ticket(request.ticket, url, connections.proxy_for(url)).to_line()
        if request.has_ended:
            self._serve_files(request.attempt, line)
            return True
        attempt = self._registry.attempts.get(request.attempt.key)
        supervisor = attempt.handle.supervisor if attempt else None
        if not (attempt and supervisor and write_to_pipe(attempt.folder.tickets_path, line)):
            return False
        processes.send(supervisor, REVISED_SIGNAL)
        return True

    def _serve_files(self, attempt: Assignment, line: bytes) -> None:
        launch = launching.on_this_node(
            Launch(attempt, "", {}, [], server=self._server),
            self._registry.folder_for(attempt.key),
            self._switches(attempt),
        )
        reader, writer = os.pipe()
        try:
            os.write(writer, line)
            self._hosts.append(spawn(HostStart(launch, reader), errors=None))
        except OSError as error:
            logger.warning("Cannot serve the files of job %d: %s", attempt.job_id, error)
        finally:
            os.close(reader)
            os.close(writer)
