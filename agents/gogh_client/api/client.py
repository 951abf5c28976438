"""The Python client. Its names, and those of their arguments and fields, are kept stable."""

from __future__ import annotations

import builtins
import math
import os
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from gogh_client.api import jobs, logins
from gogh_client.api.environment import add_origin, for_copy, inherited
from gogh_client.api.errors import LoginError, UnreachableError
from gogh_client.api.references import Reference
from gogh_client.api.transport import Document, Transport
from gogh_common import config_files, tls


@dataclass(frozen=True)
class Job:
    """A job as it was when it was fetched. `raw` is all that the REST API said of it."""

    id: int
    name: str
    state: str
    reason: str
    exit_code: int | None
    user: str
    project: str
    array_id: int | None
    array_index: int | None
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    raw: Mapping[str, Any] = field(repr=False, compare=False)

    @property
    def done(self) -> bool:
        return self.state not in jobs.LIVE_STATES


class Client:
    """A connection to a GOGH server. With no arguments, it has the `gogh` command's login.

    Every call is safe to repeat, and is repeated for up to `retry_s` while the server is away.
    A `job` argument is a Job, its id, or text such as "12_3" for a task of an array.
    `ca_file` is a private certificate authority to trust, in place of the system's.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_s: float = 60.0,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        login = _login(url, token)
        if ca_file:
            login = login._replace(ca_file=os.fspath(ca_file))
        if exposure := tls.exposure(login.url):
            warnings.warn(f"{login.url}: {exposure}.", stacklevel=2)
        self._server = Transport(login, retry_s)

    def __repr__(self) -> str:
        return f"Client({self._server.login.url!r})"

    def submit(
        self,
        command: Sequence[str | os.PathLike[str]],
        *,
        name: str | None = None,
        project: str | None = None,
        gpus: int | None = None,
        time_limit_s: float | None = None,
        array: str | None = None,
        dependency: str | None = None,
        directory: str | os.PathLike[str] = ".",
        environment: Mapping[str, str] | None = None,
        clean_env: bool = False,
        snapshot: bool = False,
        idempotency_key: str | None = None,
        **fields: object,
    ) -> Job:
        """Queue a job, or an array, of which the first task is returned.

        It runs in this directory with this process's variables, and `environment` on top of them.
        With `snapshot`, the directory is sent as it is now, and the job runs in a copy of that.
        `fields` are the REST API's other fields.
        """
        if isinstance(command, (str, bytes)):
            raise TypeError('The command is a list of words, such as ["python", "train.py"].')
        given = {
            "name": name,
            "project": project,
            "gpus": gpus,
            "time_limit_s": time_limit_s,
            "array": array,
            "dependency": dependency,
            **fields,
        }
        place = logins.expanded(os.fspath(directory)).absolute()
        request = {
            **{key: _plain(value) for key, value in given.items() if value is not None},
            "command": [_plain(word) for word in command],
            "directory": str(place),
            "environment": {**({} if clean_env else inherited(os.environ)), **(environment or {})},
        }
        if environment:
            request["explicit_variables"] = sorted(environment)
        config_files.add_to(request)
        add_origin(request, place if snapshot else None)
        if snapshot:
            from gogh_client.api.directory_snapshots import sending

            told: builtins.list[str] = []
            sending.attach(self._server, request, place, told.append)
            for warning in told:
                warnings.warn(warning, stacklevel=2)
        return self._create("jobs/", request, idempotency_key)

    def resubmit(
        self,
        job: Job | int | str,
        *,
        whole_array: bool = False,
        environment: Mapping[str, str | None] | None = None,
        idempotency_key: str | None = None,
    ) -> Job:
        """Queue a new job with the same request. It warns of what the copy lacks.

        If the job's variables were erased, it gets this process's. `environment` goes on top of
        either, and None there unsets a variable.
        """
        original = self.get(job)
        request = for_copy(original.raw, environment or {})
        if whole_array and original.array_id is not None:
            request["array"] = original.raw["array"]
        return self._create(f"jobs/{original.id}/resubmit/", request, idempotency_key)

    def get(self, job: Job | int | str) -> Job:
        return _job(jobs.find(self._server, _reference(job)))

    def list(
        self,
        *,
        state: str | Sequence[str] | None = None,
        user: str | None = None,
        project: str | None = None,
        array: int | None = None,
        limit: int | None = None,
    ) -> builtins.list[Job]:
        """The jobs that you may see, newest first; with `array`, its tasks by index."""
        if limit is not None and limit < 1:
            raise ValueError("The limit must be at least 1, or None for all.")
        filters = {"state": state, "user": user, "project": project}
        if array is None:
            listed, _ = self._server.listing("jobs/", "id", limit or 0, **filters)
        else:
            listed, _ = jobs.tasks_of(self._server, array, limit or 0, **filters)
        return [_job(each) for each in listed]

    def wait(
        self, job: Job | int | str, *, timeout_s: float | None = None, whole_array: bool = False
    ) -> Job:
        """The job once it has ended, however it did. At `timeout_s`, raises TimeoutError.

        For a whole array, the first task that did not succeed, or else the job itself.
        """
        began_s = time.monotonic()
        until_s = math.inf if timeout_s is None else began_s + timeout_s
        seen = self.get(job)
        array_id = seen.array_id if whole_array else None
        while not seen.done or (array_id is not None and self._has_live_tasks(array_id)):
            now_s = time.monotonic()
            if now_s >= until_s:
                what = f"Job {seen.id} is still {seen.state}"
                raise TimeoutError(f"{what if array_id is None else 'The array goes on'}.")
            time.sleep(min(until_s - now_s, jobs.pause_s(now_s - began_s, now_s - began_s)))
            seen = self.get(seen)
        if array_id is None:
            return seen
        unsuccessful = self.list(array=array_id, state=["failed", "cancelled"], limit=1)
        return unsuccessful[0] if unsuccessful else self.get(seen)

    def logs(
        self, job: Job | int | str, *, follow: bool = False, rank: int = 0, tail: int | None = None
    ) -> Iterator[str]:
        """The output of all of its attempts, in pieces: so far, or with `follow` to its end.

        With `tail`, it begins that many lines before the present end.
        """
        job_id, position = self._id(job), jobs.LogPosition(tail=tail)
        began_s = heard_s = time.monotonic()
        while True:
            piece = position.read(self._server, job_id, rank)
            position.pass_over(piece)
            if piece["expired"]:
                yield "[gogh: the log has expired]\n"
            if skipped := piece["skipped_bytes"]:
                yield f"\n[gogh: {skipped:,} bytes were dropped here]\n"
            if piece["text"]:
                yield piece["text"]
                heard_s = time.monotonic()
            if piece["more"]:
                continue
            if piece["finished"] or not follow:
                return
            now_s = time.monotonic()
            time.sleep(jobs.pause_s(now_s - began_s, now_s - heard_s))

    def cancel(self, job: Job | int | str, *, whole_array: bool = False) -> Job:
        """A running job stays `running` until its processes are gone."""
        return self._change("cancel", job, whole_array)

    def hold(self, job: Job | int | str, *, whole_array: bool = False) -> Job:
        """Keep a queued job from starting."""
        return self._change("hold", job, whole_array)

    def release(self, job: Job | int | str, *, whole_array: bool = False) -> Job:
        """Let a held job start."""
        return self._change("release", job, whole_array)

    def requeue(self, job: Job | int | str, *, whole_array: bool = False) -> Job:
        """Queue a running or ended job again, under the same id and with its whole time limit."""
        return self._change("requeue", job, whole_array)

    def update(self, job: Job | int | str, *, whole_array: bool = False, **fields: object) -> Job:
        """Change fields of a live job, such as `time_limit_s` (None: no limit) or `partition`."""
        change = {name: _plain(value) for name, value in fields.items()}
        if whole_array:
            change["whole_array"] = True
        return _job(self._server.patch(f"jobs/{self._id(job)}/", change))

    def environment(self, job: Job | int | str) -> dict[str, str | None]:
        """The variables of one of your own jobs. A value that was erased is None."""
        return jobs.with_values(self._server, self._id(job))["environment"]

    def erase_environment(self, job: Job | int | str) -> Job:
        """Erase the values of an ended job's variables, or of those of its whole array."""
        return self._change("erase-environment", job, whole_array=False)

    def erase_environments(self, **selection: object) -> builtins.list[int]:
        """Of the ended jobs that the REST API's selection matches, by default all of your own.

        Returns their ids.
        """
        return self._server.post("jobs/erase-environment/", {"all": True, **selection})["jobs"]

    def _id(self, job: Job | int | str) -> int:
        return jobs.id_of(self._server, _reference(job))

    def _create(self, route: str, request: Document, key: str | None) -> Job:
        header = jobs.key_header(key)
        try:
            job = _job(self._server.post(route, request, header))
        except UnreachableError as error:
            if not error.maybe_delivered:
                raise
            raise UnreachableError(
                f"{error} The job may have been queued. To be sure of getting just one, repeat "
                f"the call with idempotency_key={header['Idempotency-Key']!r}."
            ) from None
        for warning in job.raw["warnings"]:
            warnings.warn(f"Job {job.id}: {warning}", stacklevel=3)
        return job

    def _change(self, action: str, job: Job | int | str, whole_array: bool) -> Job:
        if whole_array and (array_id := self.get(job).array_id) is not None:
            self._server.post(f"jobs/{action}/", {"array": array_id})
            return self.get(job)
        return _job(self._server.post(f"jobs/{self._id(job)}/{action}/", {}))

    def _has_live_tasks(self, array_id: int) -> bool:
        page = self._server.get("jobs/", array=array_id, state=jobs.LIVE_STATES, page_size=1)
        return page["count"] > 0


def _login(url: str | None, token: str | None) -> logins.Login:
    if url is None:
        if token is not None:
            raise LoginError("A token needs the URL of its server.")
        return logins.find()
    url = logins.checked_url(url, "The URL")
    if token is not None:
        return logins.Login(url, logins.checked_token(token, "The token"), "Client(token=...)")
    return logins.for_server(url)


def _reference(job: Job | int | str) -> Reference:
    return Reference(job.id) if isinstance(job, Job) else Reference.parse(str(job))


def _plain(value: object) -> object:
    """As JSON takes it. A time with no zone is local, as on the command line."""
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _job(document: Document) -> Job:
    fields = {name: document[name] for name in Job.__annotations__ if name != "raw"}
    for name in ("submitted_at", "started_at", "ended_at"):
        fields[name] = fields[name] and jobs.moment(fields[name])
    return Job(**fields, raw=document)
