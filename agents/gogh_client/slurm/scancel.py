"""`scancel`: cancels or signals the jobs that match every id and filter given."""

from __future__ import annotations

from gogh_client.api.errors import RefusedError
from gogh_client.api.jobs import outlive_own_job
from gogh_client.api.transport import Document
from gogh_client.cli import terminal
from gogh_client.cli.errors import UsageError
from gogh_client.cli.server import Server
from gogh_client.slurm import finding, jobs
from gogh_client.slurm.command_line import CommandLine, split
from gogh_client.slurm.connecting import connect
from gogh_client.slurm.finding import JobId
from gogh_client.slurm.jobs import Job

_FILTERS = ("account", "me", "name", "jobname", "nodelist", "partition", "state", "user")
_HONOURED = """
    A/account= b/batch ctld f/full H/hurry me n/name= jobname= w/nodelist= p/partition= Q/quiet
    s/signal= t/state= u/user=
"""
_LACKING = "c/cron i/interactive q/qos= R/reservation= sibling= wckey="


def main(words: list[str]) -> int:
    line = CommandLine(words, _HONOURED, _LACKING)
    ids = [JobId.parse(text) for word in line.words for text in split(word.split()) or [word]]
    if not ids and not any(name in line for name in _FILTERS):
        raise UsageError("No job identification provided")
    # An empty filter, as from a variable that is not set, must not match every job.
    if empty := [
        name for name in _FILTERS if line.text(name, "-").strip(",") == "" and name != "me"
    ]:
        raise UsageError(f"--{empty[0]} needs a value.")
    states = jobs.states_named(line.listed("state")) or set(jobs.STATES)
    users = line.users("user")
    server = connect({"signal": "--signal"})
    found = finding.find(
        server,
        ids,
        **(users if ids or users["user"] else {"mine": "true"}),
        state=["queued", "running"],
        project=line.listed("account"),
        name=line.listed("name", "jobname"),
    )
    chosen = [job for job in finding.placed(found, line) if job.status in states]
    if "verbose" in line:
        for job in chosen:
            terminal.note(f"Terminating job {job.label}")
    to = "all" if "full" in line else "command" if "batch" in line else "steps"
    is_kill = line.text("signal").upper().removeprefix("SIG") in ("KILL", "9")
    if "signal" not in line or (is_kill and to == "steps"):
        refusals = finding.act(server, "cancel", chosen)
    else:
        refusals = _signal(server, chosen, {"signal": line.text("signal"), "to": to})
    problems = {job.label: _cause(error) for job, error in refusals}
    # Slurm passes over an unknown id because it forgets ended jobs. Here that is a mistake.
    unmatched = finding.unmatched(ids, found)
    if unmatched and "quiet" not in line:
        for each in finding.unmatched(unmatched, finding.find(server, unmatched)):
            problems[each.text] = "Invalid job id specified"
    for name, cause in problems.items():
        terminal.note(f"error: Kill job error on job id {name}: {cause}")
    return 1 if problems else 0


def _signal(server: Server, chosen: list[Job], request: Document) -> list[tuple[Job, RefusedError]]:
    """Jobs that wait are passed over, unless none runs."""
    outlive_own_job()
    server.retry_s = 0  # a repeat would send the signal again
    refusals = []
    for job in [job for job in chosen if job.state == "running"] or chosen[:1]:
        try:
            server.post(f"jobs/{job.id}/signal/", request)
        except RefusedError as error:
            refusals.append((job, error))
    return refusals


def _cause(error: RefusedError) -> str:
    return "Access/permission denied" if error.status == 403 else str(error)
