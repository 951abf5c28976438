"""How `gogh-server web` runs gunicorn."""

from typing import Any

wsgi_app = "gogh_web.wsgi"
worker_class = "gogh_web.middleware.worker.Worker"
# Each report holds a thread while it waits its turn. Threads start as needed, and a process that
# has used them all leaves new connections to the others.
threads = 1000
worker_connections = threads + 1
backlog = 4096
graceful_timeout = 5
control_socket_disable = True
loglevel = "warning"


def post_worker_init(worker: Any) -> None:
    from gogh_web.agent_api import relay, wakeups

    worker.relay, worker.hold = relay.take_over, wakeups.hold
