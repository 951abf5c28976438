"""How `gogh-server web` runs gunicorn."""

import threading
import time
from typing import Any

wsgi_app = "gogh_web.wsgi"
worker_class = "gogh_web.middleware.worker.Worker"
# Each agent's long poll holds a thread, and all may fall to one process. Threads start as needed,
# and a process that has used them all leaves new connections to the others.
threads = 1000
worker_connections = threads + 1
backlog = 4096
graceful_timeout = 5
control_socket_disable = True
loglevel = "warning"


def post_worker_init(worker: Any) -> None:
    from gogh_web.agent_api import relay

    worker.relay = relay.take_over
    threading.Thread(target=_end_long_polls_on_exit, args=(worker,), daemon=True).start()


def _end_long_polls_on_exit(worker: Any) -> None:
    from gogh_web.agent_api import wakeups

    while True:
        time.sleep(0.2)
        if not worker.alive:
            wakeups.release_all()
