"""`squeue`: the jobs that wait or run."""

from __future__ import annotations

import time

from gogh_client.slurm import finding, formats, jobs
from gogh_client.slurm.command_line import CommandLine, SlurmError, split
from gogh_client.slurm.connecting import connect
from gogh_client.slurm.finding import JobId
from gogh_client.slurm.formats import Heading
from gogh_client.slurm.job_fields import FIELDS, Style

# Slurm's MinJobAge. Scripts wait for a job by calling squeue until it no longer knows the id.
REMEMBERED_S = 300

_HONOURED = """
    A/account= a/all r/array expand-patterns o/format= O/Format= helpformat helpFormat hide j/jobs=
    l/long local me n/name= h/noheader w/nodelist= only-job-state p/partition= S/sort= start
    t/states= u/user=
"""
_LACKING = """
    array-unique federation i/iterate= json? L/licenses= noconvert P/priority q/qos= R/reservation=
    sibling s/steps? yaml?
"""
_VARIABLES = {
    **formats.VARIABLES,
    **{"ACCOUNT": "account", "ARRAY": "array", "NAMES": "name", "PARTITION": "partition"},
    **{"STATES": "states", "USERS": "user"},
}
_DEFAULT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
_STYLE = Style("(null)", "N/A", formats.short_span)
_FIELDS = {heading: field for field in FIELDS for heading in Heading.all_in(field.squeue)}


def main(words: list[str]) -> None:
    variables = {f"SQUEUE_{name}": option for name, option in _VARIABLES.items()}
    line = CommandLine(words, _HONOURED, _LACKING, variables)
    if "helpformat" in line or "helpFormat" in line:
        formats.print_fields(_FIELDS)
        return
    line.refuse_words()
    default = _START if "start" in line else _LONG if "long" in line else _DEFAULT
    layout = formats.Layout.read(line, default, _FIELDS)
    ids = [JobId.parse(text) for text in line.listed("jobs")]
    shown = _matching(line, ids) if ids or "jobs" not in line else []
    if "array" not in line and not any(each.tasks for each in ids):
        shown = jobs.fold(shown)
    values = {heading: field.read for heading, field in _FIELDS.items()}
    values[formats.named("i", _FIELDS, by_letter=True)] = lambda job: job.id
    formats.sort(shown, split([line.text("sort", "S" if "start" in line else "P,t,-p")]), values)
    if "long" in line and "noheader" not in line:
        formats.print_date()
    layout.print(lambda heading: _STYLE.cells(_FIELDS[heading], shown), "noheader" not in line)


def _matching(line: CommandLine, ids: list[JobId]) -> list[jobs.Job]:
    usual = {"PENDING"} if "start" in line else set(jobs.LIVE_STATES)
    states = jobs.states_named(line.listed("states")) or usual
    recent: dict[str, object] = {"since": finding.timestamp(time.time() - REMEMBERED_S)}
    are_live = states <= set(jobs.LIVE_STATES)
    query = {
        **({"state": jobs.live_states_in_gogh(states)} if are_live else recent),
        **line.users("user"),
        "project": line.listed("account"),
        "name": line.listed("name"),
    }
    server = connect()
    found = finding.find(server, ids, **query)
    if len(ids) == 1 and not found and not finding.find(server, ids, **recent):
        raise SlurmError("slurm_load_jobs error: Invalid job id specified")
    return [job for job in finding.placed(found, line) if job.status in states]
