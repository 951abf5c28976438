"""`scontrol hold`, `release`, `requeue` and `update`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

from gogh_client.api.errors import RefusedError
from gogh_client.cli import terminal
from gogh_client.cli.errors import UsageError
from gogh_client.cli.server import Server
from gogh_client.slurm import finding
from gogh_client.slurm.command_line import CommandLine, SlurmError, split
from gogh_client.slurm.connecting import connect
from gogh_client.slurm.finding import JobId
from gogh_client.slurm.jobs import Job
from gogh_common.sbatch import times, values


def _dependency(text: str) -> str:
    return "" if text == "0" else text.lower()


def _begin(text: str) -> str:
    return times.moment(text).isoformat()


# Slurm's name for each thing that can change, its field in the API, and the reader of its value.
_CHANGES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "TimeLimit": ("time_limit_s", values.time_limit_s),
    "Nice": ("priority", lambda text: max(-100, min(100, -values.nice(text)))),
    "Dependency": ("dependency", _dependency),
    "StartTime": ("begin", _begin),
    "EligibleTime": ("begin", _begin),
    "JobName": ("name", str),
    "Name": ("name", str),
    "Partition": ("partition", str),
    "Features": ("constraint", str),
    "ReqNodeList": ("nodelist", str),
    "NodeList": ("nodelist", str),
    "ExcNodeList": ("exclude", str),
}


def act(line: CommandLine, verb: str, words: list[str]) -> int:
    if not words:
        raise UsageError(f"too few arguments for keyword:{verb}")
    server = connect()
    return max(_report(_act_on(server, verb, text), text) for text in split(words) or [""])


def _act_on(server: Server, verb: str, text: str) -> str:
    """What went wrong, if anything."""
    actions = ["requeue", "hold"] if verb == "requeuehold" else [verb.removeprefix("u")]
    found = named(server, text)
    if problem := _obstacle(actions[0], found):
        return problem
    chosen = [job for job in found if (job.state == "queued") != (actions[0] == "requeue")]
    for action in actions:
        if refusals := finding.act(server, action, chosen):
            return _cause(refusals[0][1])
    return ""


def update(line: CommandLine, verb: str, words: list[str]) -> int:
    if words[1:] and words[0].lower() == "job":
        words = [words[1] if "=" in words[1] else f"JobId={words[1]}", *words[2:]]
    ids = [word for word in words if word.lower().startswith(("job=", "jobid="))]
    if not ids:
        raise UsageError(
            "GOGH's `scontrol update` is for jobs, and needs JobId=ID. "
            "For a node, use `gogh drain` or `gogh resume`."
        )
    change, sources, step_s = {}, {}, None
    for word in (word for word in words if word not in ids):
        step = re.fullmatch(r"(time\w*)(?:([+-])=|=([+-]))(.*)", word, re.IGNORECASE)
        name, value = _setting(f"{step[1]}={step[4]}" if step else word)
        field, read = _CHANGES[name]
        try:
            change[field], sources[field] = read(value), name
        except ValueError as problem:
            raise UsageError(f"{word} {problem}") from None
        if step:
            step_s = (change.pop(field) or 0) * int(f"{step[2] or step[3]}1")
    if not sources:
        raise SlurmError("No changes specified")
    server = connect(sources)
    texts = split(word.partition("=")[2] for word in ids) or [""]
    return max(_report(_change(server, text, change, step_s), text) for text in texts)


def named(server: Server, text: str) -> list[Job]:
    """An array's first task has the array's id. When it names its own id, it means only itself."""
    key, equals, value = text.partition("=")
    if equals and key.lower() in ("name", "jobname"):
        return finding.find(server, name=value, mine="true", state=["queued", "running"])
    wanted = JobId.parse(value if equals and key.lower() in ("job", "jobid") else text)
    found = finding.find(server, [wanted])
    if not wanted.tasks and str(wanted.id) == os.environ.get("GOGH_JOB_ID"):
        return [job for job in found if job.id == wanted.id]
    return found


def _setting(word: str) -> tuple[str, str]:
    """Its full name and its value."""
    key, equals, value = word.partition("=")
    for name in _CHANGES:
        if equals and len(key) > 2 and name.lower().startswith(key.lower()):
            return name, value
    raise SlurmError(
        f"Update of this parameter is not supported: {word}. GOGH can change {', '.join(_CHANGES)}."
    )


def _change(server: Server, text: str, change: dict[str, Any], step_s: int | None) -> str:
    """What went wrong, if anything. `step_s` is added to each job's time limit."""
    found = named(server, text)
    if problem := _obstacle("update", found):
        return problem
    live = [job for job in found if job.is_live]
    is_whole = len(found) > 1 and text == str(found[0].array_id) and step_s is None
    for job in live[:1] if is_whole else live:
        own: dict[str, Any] = {"whole_array": True} if is_whole else {}
        if step_s is not None:
            if not job.time_limit_s:
                return "There is no time limit to add to or take from"
            if job.time_limit_s + step_s <= 0:
                return "That would leave no time"
            own = {"time_limit_s": job.time_limit_s + step_s}
        try:
            server.patch(f"jobs/{job.id}/", {**change, **own})
        except RefusedError as error:
            return _cause(error)
    return ""


def _obstacle(action: str, found: list[Job]) -> str:
    states = {job.state for job in found}
    if not found:
        return "Invalid job id specified"
    if action == "requeue":
        return "Job is pending execution" if states == {"queued"} else ""
    if not states & {"queued", "running"}:
        return "Job has already finished"
    is_too_late = action == "hold" and "queued" not in states
    return "Job is no longer pending execution" if is_too_late else ""


def _cause(error: RefusedError) -> str:
    cause = str(error).rstrip(".")
    return f"Access/permission denied ({cause})" if error.status == 403 else cause


def _report(problem: str, text: str) -> int:
    if problem:
        terminal.write(terminal.plain(f"{problem} for job {text}") + "\n", terminal.STDERR)
    return int(bool(problem))
