"""`gogh cancel`, `hold`, `release`, `update` and `resubmit`.

An array's id stands for all of its tasks. A job that is refused does not spare the others.
"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable

from gogh_client.api import jobs
from gogh_client.api.errors import RefusedError
from gogh_client.api.references import label
from gogh_client.api.transport import Document
from gogh_client.cli import figures, job_request, submitting, terminal, values
from gogh_client.cli.errors import UsageError
from gogh_client.cli.server import Server

_FILTERS = ("name", "state", "project", "user", "all")
_DONE = {"cancel": "cancelled", "hold": "held", "release": "released"}


class _Targets:
    """The jobs that the command line names by id."""

    def __init__(self, options: Namespace, verb: str) -> None:
        self.server = Server()
        self.exit_code = 0
        self._options = options
        self._verb = verb

    def each(self, act: Callable[[Document, bool], None]) -> None:
        """Call `act` with each job, and with whether it stands for its array."""
        for reference in dict.fromkeys(self._options.jobs):
            try:
                job = jobs.find(self.server, reference)
                act(job, reference.task is None and job.get("array_id") == job["id"])
            except RefusedError as error:
                terminal.note(f"Cannot {self._verb} {reference}: {error}")
                self.exit_code = 1

    def say(self, line: str) -> None:
        if not self._options.json:
            terminal.print_lines([line])

    def finish(self, results: list[Document]) -> int:
        if self._options.json and len(self._options.jobs) > 1:
            terminal.print_json(results)
        elif self._options.json and results:
            terminal.print_json(results[0])
        return self.exit_code


def cancel(options: Namespace) -> int:
    return _change(options, "cancel")


def hold(options: Namespace) -> int:
    return _change(options, "hold")


def release(options: Namespace) -> int:
    return _change(options, "release")


def update(options: Namespace) -> int:
    change = job_request.given(options, ("priority", "dependency"))
    terms = [f"{field} {_or_none(value)}" for field, value in change.items()]
    if "time_limit_s" in options:
        limit_s = change["time_limit_s"] = options.time_limit_s
        terms.append(f"a time limit of {figures.duration(limit_s)}" if limit_s else "no time limit")
    if not change:
        raise UsageError("Give --time-limit, --priority or --dependency.")
    targets = _Targets(options, "change")
    server, results = targets.server, []

    def act(job: Document, is_array: bool) -> None:
        scope = {"whole_array": True} if is_array else {}
        results.append(server.patch(f"jobs/{job['id']}/", {**change, **scope}))
        subject = f"Array {job['id']}" if is_array else f"Job {label(job)}"
        targets.say(f"{subject} now has {' and '.join(terms)}.")

    targets.each(act)
    return targets.finish(results)


def resubmit(options: Namespace) -> int:
    targets = _Targets(options, "resubmit")
    server, results = targets.server, []

    def act(job: Document, is_array: bool) -> None:
        request = {"array": _indices(server, job, options.state)} if is_array else {}
        matches = request["array"] if is_array else job["state"] in (options.state or values.STATES)
        if matches:
            route = f"jobs/{job['id']}/resubmit/"
            results.append(submitting.create(server, route, request, jobs.key_header(None)))
            submitting.announce(server, results[-1])
            targets.say(str(results[-1]["id"]))

    targets.each(act)
    if not results and not targets.exit_code:
        terminal.note("No job matches.")
    return targets.finish(results)


def _indices(server: Server, first: Document, states: list[str] | None) -> str:
    """Those of an array's tasks in these states, with its limit. Empty if there are none."""
    if not states:
        return first["array"]
    indices = [task["array_index"] for task in jobs.tasks_of(server, first["id"], state=states)]
    _, sign, limit = first["array"].partition("%")
    return ",".join(map(str, indices)) + sign + limit if indices else ""


def _change(options: Namespace, action: str) -> int:
    filters = job_request.given(options, _FILTERS)
    if options.all and options.jobs:
        raise UsageError("Give either ids or --all.")
    if filters:
        return _change_matching(options, action, filters)
    if not options.jobs:
        raise UsageError("Give ids, or --name, --state, --project, --user or --all.")
    targets = _Targets(options, action)
    server, results = targets.server, []

    def act(job: Document, is_array: bool) -> None:
        if not is_array:
            results.append(server.post(f"jobs/{job['id']}/{action}/", {}))
            targets.say(f"Job {label(job)} {_outcome(action, results[-1])}.")
            return
        changed = server.post(f"jobs/{action}/", {"array": job["id"]})["jobs"]
        if not changed:
            # The bulk route passes over what it may not change. This one says why.
            server.post(f"jobs/{job['id']}/{action}/", {})
        results.append(server.get(f"jobs/{job['id']}/"))
        targets.say(f"Array {job['id']}: {_DONE[action]} {figures.counted(len(changed), 'task')}.")

    targets.each(act)
    return targets.finish(results)


def _change_matching(options: Namespace, action: str, filters: Document) -> int:
    targets = _Targets(options, action)
    changed: list[int] = []

    def send(selector: Document) -> None:
        changed.extend(targets.server.post(f"jobs/{action}/", {**filters, **selector})["jobs"])

    def act(job: Document, is_array: bool) -> None:
        send({"array": job["id"]} if is_array else {"ids": [job["id"]]})

    if options.jobs:
        targets.each(act)
    else:
        send({})
    if options.json:
        terminal.print_json({"jobs": changed})
    elif changed:
        ids = terminal.shortened(" ".join(map(str, sorted(changed))), 200)
        targets.say(f"{_DONE[action].capitalize()} {figures.counted(len(changed), 'job')}: {ids}")
    else:
        terminal.note(f"There was no job to {action}.")
    return targets.exit_code


def _outcome(action: str, job: Document) -> str:
    if action != "cancel":
        return f"is {_DONE[action] if job['state'] == 'queued' else job['state']}"
    outcomes = {"cancelled": "is cancelled", "running": "is stopping"}
    return outcomes.get(job["state"], f"had already {job['state']}")


def _or_none(value: object) -> object:
    return "none" if value == "" else value
