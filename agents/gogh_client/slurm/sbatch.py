"""`sbatch`: `gogh submit --slurm`, with Slurm's meaning for every option, and Slurm's output.

What only --wait and --test-only need is loaded late, since scripts call this in loops.
"""

from __future__ import annotations

import os
import time
from argparse import Namespace
from pathlib import Path

from gogh_client.api import jobs
from gogh_client.api.errors import RefusedError, UnreachableError
from gogh_client.api.transport import Document
from gogh_client.cli import arguments, job_request, scripts, terminal
from gogh_client.cli.errors import CommandError, UsageError
from gogh_client.cli.server import Server
from gogh_client.slurm import command_line
from gogh_client.slurm.connecting import connect
from gogh_common.sbatch import header, input_variables, vocabulary
from gogh_common.sbatch.options import Option, Word, parse

WAIT_RETRY_S = 3600.0
# These are about the command, and the rest about the job.
_OWN = ("wrap", "wait", "test-only")
_HELP = [
    "Usage: sbatch [OPTIONS] [SCRIPT [ARGUMENT...]]",
    "With no script, it reads one from standard input.",
    "      --wrap=COMMAND  run this with sh, in place of a script",
    "      --parsable      print only the job's id",
    "  -Q, --quiet         do not print it",
    "  -W, --wait          wait for the job, and exit with its code",
    "      --test-only     check the request, and queue nothing",
    "The options about the job are those of #SBATCH lines.",
]


def main(words: list[str]) -> int:
    typed, rest = parse((Word(text, "") for text in words), vocabulary.SBATCH)
    given = {option.name: option.value for option in typed}
    command_line.answer(given, _HELP)
    options = _as_submit(typed, [word.text for word in rest], given.get("wrap"))
    request = job_request.for_job(options)
    if "name" not in options.sources and not rest:
        request["name"] = "wrap" if "wrap" in given else "sbatch"
    scripted, _ = parse((header.read(request.get("script", "")) or [[]])[0], vocabulary.SBATCH)
    asked = {*given, *(option.name for option in (*scripted, *input_variables.read(os.environ)))}
    server = connect(options.sources)
    if "test-only" in asked:
        _check(server, request)
        return 0
    job = _send(server, "jobs/", request)
    for warning in job["warnings"]:
        terminal.note(f"Warning: {warning}")
    if "parsable" in asked:
        terminal.print_lines([str(job["id"])])
    elif "quiet" not in asked:
        terminal.print_lines([f"Submitted batch job {job['id']}"])
    return _wait(server, job["id"]) if "wait" in asked else 0


def _as_submit(typed: list[Option], words: list[str], wrap: str | None) -> Namespace:
    options = arguments.parse(["submit", "--slurm"])
    options.sbatch = command_line.spelled([one for one in typed if one.name not in _OWN])
    if wrap is not None and words:
        raise UsageError("Script arguments not permitted with --wrap option")
    options.wrap, options.heeded = wrap, ("wait", "test-only")
    if wrap is None:
        options.words = [_script(words[0]), *words[1:]] if words else [scripts.STANDARD_INPUT]
    return options


def _script(name: str) -> str:
    """As Slurm does, it looks on PATH too, and reads a pipe such as `<(...)` or /dev/stdin."""
    if name in (scripts.STANDARD_INPUT, "/dev/stdin"):
        return scripts.STANDARD_INPUT
    path = name if os.access(name, os.F_OK) else scripts.on_path(name, os.R_OK)
    if path is None or Path(path).is_dir() or not os.access(path, os.R_OK):
        raise CommandError(f"Unable to open file {name}")
    if Path(path).is_file() and not path.startswith("/dev/fd/"):
        return str(Path(path).absolute())
    os.dup2(os.open(path, os.O_RDONLY), 0)
    return scripts.STANDARD_INPUT


def _send(server: Server, route: str, request: Document) -> Document:
    try:
        return server.post(route, request, jobs.key_header(None))
    except RefusedError as error:
        raise CommandError(f"Batch job submission failed: {error}") from None
    except UnreachableError as error:
        doubt = " The job may have been queued: look with squeue." * error.maybe_delivered
        raise CommandError(f"Batch job submission failed: {error}{doubt}") from None


def _check(server: Server, request: Document) -> None:
    from gogh_client.cli import figures

    job = _send(server, "jobs/check/", request)
    gpus, nodes = figures.counted(job["gpus"], "GPU"), figures.counted(job["min_nodes"], "node")
    partition = job["partition"] or command_line.CLUSTER
    terminal.note(f"Job would be accepted, using {gpus} on {nodes} in partition {partition}")


def _wait(server: Server, job_id: int) -> int:
    """The highest exit code of its tasks. One that was stopped counts as 1."""
    from gogh_client.slurm import finding

    server.retry_s, began_s = WAIT_RETRY_S, time.monotonic()
    ids = [finding.JobId.parse(str(job_id))]
    while finding.find(server, ids, state=jobs.LIVE_STATES):
        waited_s = time.monotonic() - began_s
        time.sleep(jobs.pause_s(waited_s, waited_s))
    return max(job.exit[0] or int(job.state != "succeeded") for job in finding.find(server, ids))
