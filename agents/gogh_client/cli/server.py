"""Requests to the REST API. Whatever goes wrong becomes a CommandError that names the cause."""

from __future__ import annotations

import http.client
import json
import re
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode, urlsplit

from gogh_client.cli import logins, terminal
from gogh_client.cli.errors import CommandError, OutageError, RefusalError

Document = dict[str, Any]

TIMEOUT_S = 30.0  # longer than the server waits for an estimate
LARGEST_PAGE = 500
# A restarted server answers a moment before it has written its new token to the login file.
NEW_TOKEN_PATIENCE_S = 15.0

_FLAGS = {
    "checkpoint_directory": "--checkpoint-dir",
    "checkpoint_grace_s": "--checkpoint-grace (in seconds)",
    "command": "The command",
    "dataset_gb": "--dataset-size",
    "environment": "--env (or your environment; see --clean-env)",
    "gpu_memory_gb": "--gpu-memory",
    "gpu_types": "--gpu-type",
    "max_gpus": "--gpus",
    "may_share": "--share",
    "memory_gb": "--memory",
    "min_speed_share": "--min-speed",
    "min_throughput": "--min-speed",
    "profile": "--no-profile",
    "required_rate": "--rate",
    "stop_grace_s": "--stop-grace (in seconds)",
    "time_limit_s": "--time-limit (in seconds)",
}
# The names of other fields, as they come up in the API's sentences.
_MENTIONS = {
    "`until`": "--until",
    "with checkpointable set": "with --checkpointable",
    "with service set": "with --service",
    "required_rate": "--rate",
    "total_work": "--total-work",
    "max_nodes": "--max-nodes",
}


class Server:
    def __init__(self, login: logins.Login | None = None) -> None:
        self.login = login or logins.find()

    def page_url(self, job_id: int) -> str:
        return f"{self.login.url}/jobs/{job_id}/"

    def get(self, route: str, **query: object) -> Any:
        given = {name: value for name, value in query.items() if value is not None}
        suffix = "?" + urlencode(given, doseq=True, errors="replace") if given else ""
        return self._request("GET", route + suffix, None, {})

    def post(self, route: str, body: Document, headers: Mapping[str, str] | None = None) -> Any:
        headers = {"Content-Type": "application/json", **(headers or {})}
        return self._request("POST", route, json.dumps(body).encode(), headers)

    def patch(self, route: str, body: Document) -> Any:
        headers = {"Content-Type": "application/json"}
        return self._request("PATCH", route, json.dumps(body).encode(), headers)

    def listing(self, route: str, key: str, limit: int = 0, **query: object) -> tuple[list, int]:
        """Up to `limit` items (0 for all), and how many there are.

        Arrivals push items on to the next page, so those seen twice are told apart by `key`.
        """
        items: dict[object, Document] = {}
        size = min(limit or LARGEST_PAGE, LARGEST_PAGE)
        number = 1
        page = self.get(route, page_size=size, **query)
        while True:
            items.update((item[key], item) for item in page["results"])
            if not page["next"] or 0 < limit <= len(items):
                break
            number += 1
            try:
                page = self.get(route, page=number, page_size=size, **query)
            except RefusalError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
                break  # the list has shrunk meanwhile
        return list(items.values())[: limit or None], page["count"]

    def persist(self, request: Callable[[], Any], patience_s: float, quietly: bool = False) -> Any:
        """Repeat a request that is safe to repeat, until the server is back."""
        began_s = time.monotonic()
        last_outage_s: float | None = None
        while True:
            tried = self.login
            try:
                return request()
            except OutageError as error:
                if time.monotonic() - began_s > patience_s:
                    raise
                if last_outage_s is None and not quietly:
                    terminal.note(f"{error} Trying again.")
                last_outage_s = time.monotonic()
            except RefusalError as error:
                if error.status != HTTPStatus.UNAUTHORIZED or not self._may_renew(last_outage_s):
                    raise
            self.login = logins.reread(tried)
            if self.login == tried:
                time.sleep(min(2.0, 0.1 + (time.monotonic() - began_s) / 10))

    def _may_renew(self, last_outage_s: float | None) -> bool:
        if logins.reread(self.login) != self.login:
            return True
        if self.login.file is None or last_outage_s is None:
            return False
        return time.monotonic() - last_outage_s < NEW_TOKEN_PATIENCE_S

    def _request(
        self, method: str, route: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Any:
        url = self.login.url
        standing = {"Authorization": f"Bearer {self.login.token}", "Accept": "application/json"}
        request = urllib.request.Request(
            f"{url}/api/v1/{route}", body, {**standing, **headers}, method=method
        )
        try:
            with _opener(url).open(request, timeout=TIMEOUT_S) as response:
                content = response.read()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise self._outage(error) from None
        try:
            document = json.loads(content)
        except (ValueError, RecursionError):
            document = None
        if response.status in (HTTPStatus.OK, HTTPStatus.CREATED) and isinstance(document, dict):
            return document
        raise self._failure(route, response, document)

    def _outage(self, error: Exception) -> OutageError:
        # urllib wraps what fails before the request is out, and nothing that fails later.
        unsent = isinstance(error, urllib.error.URLError)
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        words = terminal.shortened(str(getattr(cause, "strerror", None) or cause), 200)
        source = f" (from {self.login.file})" if self.login.file else ""
        message = f"Cannot reach the server at {self.login.url}{source}: {words.rstrip('.')}."
        return OutageError(message, maybe_delivered=not unsent)

    def _failure(self, route: str, response: Any, document: object) -> CommandError:
        url, status = self.login.url, response.status
        if 300 <= status < 400:
            target = response.headers.get("Location", "another address")
            return CommandError(f"{url} redirects to {target}. If that is GOGH, log in there.")
        if not isinstance(document, dict) or "detail" not in document:
            answer = f"{url} answered {status} {response.reason}"
            if status >= 500:
                return OutageError(f"{answer}.", maybe_delivered=True)
            return CommandError(f"{answer}, and not as GOGH's API does. Check the URL.")
        if status == HTTPStatus.UNAUTHORIZED:
            message = (
                f"{url} refused the token from {self.login.origin}: {document['detail']} "
                f"Give another with `gogh login {url}` or GOGH_TOKEN."
            )
        elif status == HTTPStatus.NOT_FOUND and (job := re.match(r"jobs/(\d+)/", route)):
            message = f"There is no job {job[1]}, or it is not yours to see."
        else:
            message = _in_flags(document)
        return RefusalError(message, status)


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return bool(re.fullmatch(r"(.*\.)?localhost\.?|127(\.\d+){1,3}|0\.0\.0\.0|::1", host))


def _opener(url: str) -> urllib.request.OpenerDirector:
    """It has no handler for redirects, which would carry the token to wherever they point."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.UnknownHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    if url.startswith("https:") or not is_loopback(url):
        opener.add_handler(urllib.request.HTTPSHandler())
    if not is_loopback(url):
        opener.add_handler(urllib.request.ProxyHandler())
    return opener


def _in_flags(refusal: Document) -> str:
    """The API's complaint, with its fields named as the user typed them."""
    if not isinstance(refusal.get("errors"), dict):
        return str(refusal["detail"])
    sentences = []
    for field, messages in refusal["errors"].items():
        if field not in ("detail", "non_field_errors"):
            sentences.append(_FLAGS.get(field, "--" + field.lower().replace("_", "-")) + ":")
        sentences += messages
    text = " ".join(sentences)
    for mention, flag in _MENTIONS.items():
        text = text.replace(mention, flag)
    return text
