"""`gogh cancel`, `hold`, `release`, `requeue`, `update`, `resubmit` and `erase-env`.

An array's id stands for all of its tasks. If one job is refused, the others are still changed.
"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from typing import Any

from gogh_client.api import environment, jobs
from gogh_client.api.errors import RefusedError
from gogh_client.api.references import label
from gogh_client.api.transport import Document
from gogh_client.cli import arguments, figures, job_request, terminal
from gogh_client.cli.commands import submitting
from gogh_client.cli.errors import UsageError
from gogh_client.cli.server import Server
from gogh_common import quantities
from gogh_common.job_options.table import OPTIONS

_FILTERS = ("name", "state", "project", "user", "all")
_DONE = {"cancel": "cancelled", "hold": "held", "release": "released", "requeue": "requeued"}


class _Targets:
    """The jobs that the command line names by id."""

    def __init__(self, options: Namespace, verb: str, sources: Document | None = None) -> None:
        self.server = Server(sources=sources)
        self.exit_code = 0
        self._options = options
        self._verb = verb

    def each(self, act: Callable[[Document, bool], Document | None]) -> list[Document]:
        """Call `act` with each job, and with whether it stands for its array. Gives its answers."""
        answers = []
        for reference in dict.fromkeys(self._options.jobs):
            try:
                job = jobs.find(self.server, reference)
                answers.append(act(job, reference.task is None and job["array_id"] == job["id"]))
            except RefusedError as error:
                self.refuse(reference, error)
        return list(filter(None, answers))

    def refuse(self, subject: object, cause: object) -> None:
        terminal.note(f"Cannot {self._verb} {subject}: {cause}")
        self.exit_code = 1

    def say(self, line: str) -> None:
        if not self._options.json:
            terminal.print_lines([line])

    def finish(self, results: list[Document]) -> int:
        if self._options.json and max(len(self._options.jobs), len(results)) > 1:
            terminal.print_json(results)
        elif self._options.json and results:
            terminal.print_json(results[0])
        return self.exit_code


def update(options: Namespace) -> int:
    change = job_request.given(options, arguments.UPDATE_OPTIONS)
    terms = _series([_term(field, value) for field, value in change.items()], "and")
    if not change:
        flags = [OPTIONS[name].flag for name in arguments.UPDATE_OPTIONS]
        raise UsageError(f"Give {_series(flags, 'or')}.")
    targets = _Targets(options, "change")

    def act(job: Document, is_array: bool) -> Document:
        scope = {"whole_array": True} if is_array else {}
        changed = targets.server.patch(f"jobs/{job['id']}/", {**change, **scope})
        subject = f"Array {job['id']}" if is_array else f"Job {label(job)}"
        targets.say(f"{subject} now has {terms}.")
        return changed

    return targets.finish(targets.each(act))


def resubmit(options: Namespace) -> int:
    changes = {**dict.fromkeys(options.unset or ()), **dict(options.env or ())}
    targets = _Targets(options, "resubmit", {"environment": "--env or --unset"})
    copies: list[Document] = []

    def act(job: Document, is_array: bool) -> None:
        request = environment.for_copy(job, changes)
        if is_array and options.state:
            made = _copy_tasks(targets, {**request, "array": job["id"], "state": options.state})
        elif not options.state or job["state"] in options.state:
            request.update({"array": job["array"]} if is_array else {})
            route = f"jobs/{job['id']}/resubmit/"
            made = [submitting.create(targets.server, route, request, jobs.key_header(None))]
        else:
            made = []
        for copy in made:
            targets.say(str(copy["id"]))
        copies.extend(made)

    targets.each(act)
    if not copies and not targets.exit_code:
        terminal.note("No job matches.")
    return targets.finish(copies)


def _copy_tasks(targets: _Targets, request: Document) -> list[Document]:
    """One new array, or several if some of the tasks were changed after their submission."""
    server, copies = targets.server, []
    outcome = submitting.post_once(server, "jobs/resubmit/", request, jobs.key_header(None))
    for made in outcome["copies"]:
        copy = server.get(f"jobs/{made['id']}/")
        copy["warnings"] += made["warnings"]
        terminal.note(f"Resubmitted {figures.counted(len(made['originals']), 'task')}.")
        submitting.announce(server, copy)
        copies.append(copy)
    for refused in outcome["refused"]:
        subject = f"{figures.counted(len(refused['originals']), 'task')} of {request['array']}"
        cause = server.explain("", {refused["field"] or "detail": [refused["cause"]]})
        targets.refuse(subject, cause)
    return copies


def erase_environments(options: Namespace) -> int:
    filters = _filters(options)
    targets = _Targets(options, "erase the environment of")

    def act(job: Document, is_array: bool) -> Document:
        erased = targets.server.post(f"jobs/{job['id']}/erase-environment/", {})
        subject = f"job {job['id']}" if job["array_id"] is None else f"array {job['array_id']}"
        targets.say(f"The environment of {subject} is erased.")
        return erased

    if not filters:
        return targets.finish(targets.each(act))
    answers = _send_matching(options, targets, "erase-environment", filters)
    erased, needed = (_ids_in(answers, field) for field in ("jobs", "still_needed"))
    if options.json:
        terminal.print_json({"jobs": erased, "still_needed": needed})
    elif erased:
        targets.say(f"Erased the environment of {_listed(erased)}")
    else:
        terminal.note("There was no environment to erase.")
    if needed:
        terminal.note(f"It is kept, because it is still needed, for {_listed(needed)}")
    return targets.exit_code


def _filters(options: Namespace) -> Document:
    filters = {name: value for name in _FILTERS if (value := getattr(options, name))}
    if options.all and options.jobs:
        raise UsageError("Give either ids or --all.")
    if not filters and not options.jobs:
        raise UsageError("Give ids, or --name, --state, --project, --user or --all.")
    return filters


def change_state(options: Namespace) -> int:
    """Cancels, holds or releases, as the subcommand's name says."""
    if filters := _filters(options):
        return _change_matching(options, options.command, filters)
    return _change_named(options, options.command)


def requeue(options: Namespace) -> int:
    """It takes no filters, since one would also match every job that has ever ended."""
    jobs.outlive_own_job()
    return _change_named(options, "requeue")


def _change_named(options: Namespace, action: str) -> int:
    targets = _Targets(options, action)
    server = targets.server

    def act(job: Document, is_array: bool) -> Document:
        if not is_array:
            after = server.post(f"jobs/{job['id']}/{action}/", {})
            targets.say(f"Job {label(job)} {_outcome(action, after)}.")
            return after
        changed = server.post(f"jobs/{action}/", {"array": job["id"]})["jobs"]
        if not changed:
            # The bulk route passes over what it may not change. This one says why.
            server.post(f"jobs/{job['id']}/{action}/", {})
        targets.say(f"Array {job['id']}: {_DONE[action]} {figures.counted(len(changed), 'task')}.")
        return server.get(f"jobs/{job['id']}/")

    return targets.finish(targets.each(act))


def _change_matching(options: Namespace, action: str, filters: Document) -> int:
    targets = _Targets(options, action)
    changed = _ids_in(_send_matching(options, targets, action, filters), "jobs")
    if options.json:
        terminal.print_json({"jobs": changed})
    elif changed:
        targets.say(f"{_DONE[action].capitalize()} {_listed(changed)}")
    else:
        terminal.note(f"There was no job to {action}.")
    return targets.exit_code


def _send_matching(
    options: Namespace, targets: _Targets, action: str, filters: Document
) -> list[Document]:
    def send(selector: Document) -> Document:
        return targets.server.post(f"jobs/{action}/", {**filters, **selector})

    def act(job: Document, is_array: bool) -> Document:
        return send({"array": job["id"]} if is_array else {"ids": [job["id"]]})

    return targets.each(act) if options.jobs else [send({})]


def _ids_in(answers: list[Document], field: str) -> list[int]:
    return [job_id for answer in answers for job_id in answer[field]]


def _listed(job_ids: list[int]) -> str:
    ids = terminal.shortened(" ".join(map(str, sorted(job_ids))), 200)
    return f"{figures.counted(len(job_ids), 'job')}: {ids}"


def _outcome(action: str, job: Document) -> str:
    if action == "requeue" and job["state"] == "running":
        return "is stopping, and will be queued again"
    if action != "cancel":
        return f"is {_DONE[action] if job['state'] == 'queued' else job['state']}"
    outcomes = {"cancelled": "is cancelled", "running": "is stopping"}
    return outcomes.get(job["state"], f"had already {job['state']}")


def _series(words: list[str], last_joint: str) -> str:
    return f" {last_joint} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _term(field: str, value: Any) -> str:
    if field == "time_limit_s":
        return f"a time limit of {quantities.duration(value)}" if value else "no time limit"
    if field == "begin":
        return f"the begin time {figures.local_time(value)}"
    noun = {"nodelist": "node list", "exclude": "excluded nodes"}.get(field, field)
    return f"no {noun}" if value == "" else f"{noun} {value}"
