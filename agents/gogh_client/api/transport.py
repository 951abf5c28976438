"""Requests to the REST API. Whatever goes wrong becomes a GoghError that names the cause."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from gogh_client.api import connection, logins
from gogh_client.api.errors import (
    GoghError,
    LoginError,
    NotFoundError,
    RefusedError,
    UnreachableError,
    UntrustedError,
)
from gogh_common import tls

Document = dict[str, Any]

TIMEOUT_S = 30.0  # longer than the server waits for an estimate
LARGEST_PAGE = 500
# A restarted server answers a moment before it has written its new token to the login file.
NEW_TOKEN_WAIT_S = 15.0

_CSV = "text/csv"


class Transport:
    """A request is retried for `retry_s`. If that is set, send only what is safe to repeat."""

    timeout_s = TIMEOUT_S

    def __init__(self, login: logins.Login | None = None, retry_s: float = 0.0) -> None:
        self.login = login or logins.find()
        self.retry_s = retry_s

    def page_url(self, job_id: int) -> str:
        return f"{self.login.url}/jobs/{job_id}/"

    def get(self, route: str, **query: object) -> Any:
        return self._request("GET", _with_query(route, query), None, {})

    def get_csv(self, route: str, **query: object) -> str:
        return self._request("GET", _with_query(route, query), None, {"Accept": _CSV})

    def post(self, route: str, body: Document, headers: Mapping[str, str] | None = None) -> Any:
        headers = {"Content-Type": "application/json", **(headers or {})}
        return self._request("POST", route, json.dumps(body).encode(), headers)

    def patch(self, route: str, body: Document) -> Any:
        headers = {"Content-Type": "application/json"}
        return self._request("PATCH", route, json.dumps(body).encode(), headers)

    def listing(
        self, route: str, key: str | None, limit: int = 0, **query: object
    ) -> tuple[list, int]:
        """Up to `limit` items (0 for all), and how many there are.

        Arrivals push items on to the next page, so those seen twice are told apart by `key`,
        or else by all that they hold.
        """
        items: dict[object, Document] = {}
        size = min(limit or LARGEST_PAGE, LARGEST_PAGE)
        number = 1
        page = self.get(route, page_size=size, **query)
        while True:
            items.update((item[key] if key else str(item), item) for item in page["results"])
            if not page["next"] or 0 < limit <= len(items):
                break
            number += 1
            try:
                page = self.get(route, page=number, page_size=size, **query)
            except NotFoundError:
                break  # the list has shrunk meanwhile
        return list(items.values())[: limit or None], page["count"]

    def on_outage(self, error: UnreachableError) -> None:
        """Called once for a request, before it is first repeated."""

    def explain(self, detail: str, errors: Mapping[str, Sequence[str]]) -> str:
        """The message for a refusal."""
        return detail

    def _request(
        self, method: str, route: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Any:
        began_s = time.monotonic()
        last_outage_s: float | None = None
        maybe_delivered = False
        while True:
            tried = self.login
            try:
                return self._exchange(method, route, body, headers)
            except UnreachableError as error:
                maybe_delivered = error.maybe_delivered = maybe_delivered or error.maybe_delivered
                is_spent = time.monotonic() - began_s >= self.retry_s
                if is_spent or isinstance(error, UntrustedError):
                    raise
                if last_outage_s is None:
                    self.on_outage(error)
                last_outage_s = time.monotonic()
            except LoginError:
                if not self._may_renew(last_outage_s):
                    raise
            self.login = logins.reread(tried)
            if self.login == tried:
                time.sleep(min(2.0, 0.1 + (time.monotonic() - began_s) / 10))

    def _may_renew(self, last_outage_s: float | None) -> bool:
        if logins.reread(self.login) != self.login:
            return True
        if self.login.file is None or last_outage_s is None:
            return False
        return time.monotonic() - last_outage_s < NEW_TOKEN_WAIT_S

    def _exchange(
        self, method: str, route: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Any:
        reply = self._admitted_reply(method, route, body, headers)
        content_type = reply.headers.get("content-type", "").partition(";")[0]
        if headers.get("Accept") == _CSV == content_type and reply.status == 200:
            return reply.content.decode(errors="replace")
        try:
            document = json.loads(reply.content)
        except (ValueError, RecursionError):
            document = None
        if reply.status in (200, 201) and isinstance(document, dict):
            return document
        raise self._failure(route, reply, document)

    def _admitted_reply(
        self, method: str, route: str, body: bytes | None, headers: Mapping[str, str]
    ) -> connection.Reply:
        """A request that was refused for its rate was not carried out, so any may be repeated."""
        login = self.login
        url, ca_file = f"{login.url}/api/v1/{route}", logins.ca_file_of(login)
        usual = {"Authorization": f"Bearer {login.token}", "Accept": "application/json"}
        deadline_s = time.monotonic() + max(self.retry_s, self.timeout_s)
        while True:
            try:
                reply = connection.exchange(
                    method, url, {**usual, **headers}, body, self.timeout_s, ca_file
                )
            except connection.NoReplyError as error:
                raise self._outage(error) from None
            except tls.AuthorityError as error:
                raise LoginError(f"Cannot check {login.url}: {error}.") from None
            if reply.status != 429 or time.monotonic() + _asked_wait_s(reply) > deadline_s:
                return reply
            # With some spread, or all who were refused together would come back together.
            time.sleep(_asked_wait_s(reply) + os.urandom(1)[0] / 512)

    def _outage(self, error: connection.NoReplyError) -> UnreachableError:
        server = self.login.url + (f" (from {self.login.file})" if self.login.file else "")
        ca_file, option = logins.ca_file_of(self.login), "GOGH_CA_FILE or `gogh login --ca-file`"
        if distrust := tls.distrust(error.cause, ca_file, option):
            return UntrustedError(f"Cannot trust the server at {server}: {distrust}.", False)
        words = str(getattr(error.cause, "strerror", None) or error.cause)[:200].strip()
        message = f"Cannot reach the server at {server}: {words.rstrip('.')}."
        return UnreachableError(message, error.maybe_delivered)

    def _failure(self, route: str, response: connection.Reply, document: object) -> GoghError:
        url, status = self.login.url, response.status
        if 300 <= status < 400:
            target = response.headers.get("location", "another address")
            return GoghError(f"{url} redirects to {target}. If that is GOGH, log in there.")
        if not isinstance(document, dict) or "detail" not in document:
            answer = f"{url} answered {status} {response.reason}"
            if status >= 500:
                return UnreachableError(f"{answer}.", maybe_delivered=True)
            if status in (413, 429):
                return RefusedError(f"{answer}. A proxy in front of GOGH set this limit.", status)
            return GoghError(f"{answer}, which is not an answer of GOGH's API. Check the URL.")
        detail = str(document["detail"])
        if status == 401:
            return LoginError(
                f"{url} refused the token from {self.login.origin}: {detail} "
                f"Give another with `gogh login {url}` or GOGH_TOKEN."
            )
        if status == 404:
            job = re.match(r"jobs/(\d+)/", route)
            return NotFoundError(no_such_job(job[1]) if job else detail)
        if status == 503:
            return UnreachableError(detail, maybe_delivered=True)
        errors = document["errors"] if isinstance(document.get("errors"), dict) else {}
        return RefusedError(self.explain(detail, errors), status, errors)


def no_such_job(name: object) -> str:
    return f"There is no job {name}, or it is not yours to see."


def _asked_wait_s(reply: connection.Reply) -> int:
    asked = reply.headers.get("retry-after", "")
    return int(asked) if re.fullmatch("[0-9]{1,9}", asked) else 1


def _with_query(route: str, query: Mapping[str, object]) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return route + ("?" + urlencode(given, doseq=True, errors="replace") if given else "")
