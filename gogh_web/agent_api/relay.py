"""Joins the two ends of a tunnel, each in a thread that takes the connection over from gunicorn.

The ends may reach different web processes, even on different machines. So the first listens on a
port, and stores its address. The second connects there, and both then copy bytes. All that they
copy is SSH, so the hop between them is encrypted too.
"""

import contextlib
import json
import socket
import threading
from collections import Counter
from collections.abc import Iterator
from http import HTTPStatus

from django.conf import settings
from django.db import Error, connection
from django.utils.crypto import constant_time_compare

from gogh_common import tunnel
from gogh_web.accounts.models import ApiToken
from gogh_web.accounts.secrets import bearer_secret
from gogh_web.jobs import tunnels
from gogh_web.jobs.models import Tunnel

# In each web process. A tunnel has two ends.
MOST_ENDS = 1000
MOST_ENDS_PER_USER = 128

_LOOK_S = 0.2
_PATIENCE_S = 5.0
_UPGRADED = f"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {tunnel.PROTOCOL}"

_ends: Counter[int] = Counter()
_lock = threading.Lock()


class _RefusedError(Exception):
    def __init__(self, status: HTTPStatus, detail: str) -> None:
        self.status, self.detail = status, detail


def take_over(link: socket.socket, authorization: str, upgrade: str) -> bool:
    """Returns at once. If it returns False, it has answered, and the caller closes the link."""
    link.settimeout(_PATIENCE_S)
    ticket = tunnels.read_ticket(bearer_secret(authorization) or "")
    if ticket is None:
        _refuse(link, HTTPStatus.UNAUTHORIZED, "This is not a tunnel's ticket.")
    elif upgrade != tunnel.PROTOCOL:
        detail = "A proxy in front of GOGH does not pass on the Upgrade header. Tell an admin."
        _refuse(link, HTTPStatus.UPGRADE_REQUIRED, detail)
    else:
        threading.Thread(target=_serve, args=[link, *ticket], daemon=True).start()
        return True
    return False


def _serve(link: socket.socket, key: str, end: str) -> None:
    with link, contextlib.suppress(OSError):
        try:
            asked = tunnels.pending().filter(key=key).select_related("token", "part__node").first()
            if asked is None:
                raise _gone()
            with _counted(asked.token.user_id), _meet(asked, end) as other_end:
                connection.close()
                for each in (link, other_end):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                link.sendall(f"{_UPGRADED}\r\n\r\n".encode())
                tunnel.pump(link, other_end, lambda: end == tunnels.NODE or _is_allowed(asked))
        except _RefusedError as refusal:
            _refuse(link, refusal.status, refusal.detail)
        except Error:
            _refuse(link, HTTPStatus.SERVICE_UNAVAILABLE, "The database cannot be reached.")
        finally:
            connection.close()


@contextlib.contextmanager
def _counted(user_id: int) -> Iterator[None]:
    with _lock:
        if _ends[user_id] >= MOST_ENDS_PER_USER or _ends.total() >= MOST_ENDS:
            whose = "You have" if _ends[user_id] >= MOST_ENDS_PER_USER else "The server has"
            raise _RefusedError(HTTPStatus.TOO_MANY_REQUESTS, f"{whose} too many sessions open.")
        _ends[user_id] += 1
    try:
        yield
    finally:
        with _lock:
            _ends[user_id] -= 1


def _meet(asked: Tunnel, end: str) -> socket.socket:
    row, password = tunnels.pending().filter(pk=asked.pk), tunnels.ticket(asked.key, "relay")
    family, host = _own_address()
    with socket.create_server((host, 0), family=family) as listener:
        own_address = f"{host}:{listener.getsockname()[1]}"
        if row.filter(waiting_end="").update(waiting_end=end, meeting_address=own_address):
            return _wait(listener, asked, password)
    awaited = row.filter(waiting_end=tunnels.NODE if end == tunnels.USER else tunnels.USER)
    address = awaited.values_list("meeting_address", flat=True).first()
    if address is None or not awaited.update(waiting_end=tunnels.BOTH):
        raise _gone()
    host, _, port = address.rpartition(":")
    try:
        other_end = socket.create_connection((host, int(port)), _PATIENCE_S)
        other_end.sendall(password.encode())
    except OSError as error:
        detail = f"One web server cannot reach another at {address}: {error}. Tell an admin."
        raise _RefusedError(HTTPStatus.BAD_GATEWAY, detail) from None
    return other_end


def _wait(listener: socket.socket, asked: Tunnel, password: str) -> socket.socket:
    listener.settimeout(_LOOK_S)
    while tunnels.pending().filter(pk=asked.pk).exists():
        connection.close()
        with contextlib.suppress(OSError), contextlib.ExitStack() as unless_welcome:
            caller = unless_welcome.enter_context(listener.accept()[0])
            caller.settimeout(_PATIENCE_S)
            if constant_time_compare(caller.recv(len(password)), password):
                unless_welcome.pop_all()
                return caller
    asked.part.refresh_from_db()
    if asked.part.ended_at and not asked.is_for_files:
        raise _RefusedError(HTTPStatus.CONFLICT, "The job's attempt has ended.")
    if not (asked.part.ended_at or asked.part.attempt.started_at):
        raise _RefusedError(HTTPStatus.CONFLICT, "The job's command has not started yet.")
    raise _RefusedError(HTTPStatus.GATEWAY_TIMEOUT, f"The node {asked.part.node} did not answer.")


def _own_address() -> tuple[socket.AddressFamily, str]:
    """Web servers on several machines all reach the database, so by default, that route's."""
    host = settings.RELAY_ADDRESS
    if not host and connection.vendor == "postgresql":
        connection.ensure_connection()
        with socket.socket(fileno=socket.dup(connection.connection.fileno())) as database:
            host = "" if database.family == socket.AF_UNIX else database.getsockname()[0]
    return socket.AF_INET6 if ":" in host else socket.AF_INET, host or "127.0.0.1"


def _is_allowed(asked: Tunnel) -> bool:
    """An outage of the database closes no session."""
    try:
        return ApiToken.usable().filter(pk=asked.token_id).exists()
    except Error:
        return True
    finally:
        connection.close()


def _gone() -> _RefusedError:
    return _RefusedError(
        HTTPStatus.CONFLICT, "The ticket is used or expired, or the job has ended."
    )


def _refuse(link: socket.socket, status: HTTPStatus, detail: str) -> None:
    body = json.dumps({"detail": detail})
    head = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
    with contextlib.suppress(OSError):
        link.sendall(f"HTTP/1.1 {status.value} {status.phrase}\r\n{head}\r\n\r\n{body}".encode())
