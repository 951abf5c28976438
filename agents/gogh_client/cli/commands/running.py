"""`gogh run`, `shell` and `attach`: a job that behaves like a local command, input included."""

from __future__ import annotations

import contextlib
import functools
import threading
from argparse import Namespace
from collections import Counter
from collections.abc import Callable

from gogh_client.api import jobs
from gogh_client.api.errors import GoghError, RefusedError
from gogh_client.api.references import label
from gogh_client.api.transport import Document, Transport
from gogh_client.cli import figures, job_request, terminal
from gogh_client.cli.commands import submitting
from gogh_client.cli.commands.following import OUTAGE_RETRY_S, Commentary, LogReader
from gogh_client.cli.errors import CommandError, exit_code
from gogh_client.cli.interruption import Interruption, Leaving
from gogh_client.cli.server import Server
from gogh_client.cli.sessions import choice
from gogh_client.cli.sessions.local_input import LocalInput
from gogh_common import quantities
from gogh_common.shells import START_SHELL


def run(options: Namespace, may_be_terminal: bool = True, is_shell: bool = False) -> int:
    request = job_request.for_job(options)
    server, source = Server(sources=options.sources), LocalInput()
    choice.settle(request, source, server.login, may_be_terminal and not options.json)
    submit = functools.partial(submitting.send, server, request, options.idempotency_key)
    return _in_foreground(server, Interruption(server, is_shell), submit, source, options.json)


def shell(options: Namespace) -> int:
    """A shell is never started a second time, since nobody would be there."""
    if not options.words[options.words[:1] == ["--"] :]:
        options.words, options.name = ["--", "sh", "-c", START_SHELL], options.name or "shell"
    options.stdin, options.interactive = options.stdin or "terminal", True
    options.requeue, options.profile = bool(options.requeue), False
    if any((count or 0) > 1 for count in (options.max_nodes, *(options.min_nodes or ()))):
        # As in a batch job, the first node has the shell, and the others wait for `srun`.
        options.slurm, options.output = True, options.output or ""
    return run(options, is_shell=True)


def attach(options: Namespace) -> int:
    server = Server()
    job = jobs.find(server, options.job)
    if job["state"] not in jobs.LIVE_STATES:
        raise CommandError(f"Job {label(job)} has ended. `gogh logs {label(job)}` has its output.")
    if not job["stdin"]:
        raise CommandError(
            f"Job {label(job)} has no terminal and no input. `gogh exec {label(job)}` opens a "
            f"shell in it, and `gogh logs -f {label(job)}` follows its output."
        )
    interruption = Interruption(server, may_cancel=False)
    return _in_foreground(server, interruption, lambda: job, LocalInput(), options.json)


def _in_foreground(
    server: Server,
    interruption: Interruption,
    get_job: Callable[[], Document],
    source: LocalInput,
    as_json: bool,
) -> int:
    try:
        job = interruption.job = get_job()
        server.retry_s = OUTAGE_RETRY_S
        if job["stdin"] == "pipe":
            feeding = [Transport(server.login, OUTAGE_RETRY_S), job["id"], source, interruption]
            threading.Thread(target=_feed, args=feeding, daemon=True).start()
        if job["stdin"] == "terminal":
            outcome = _attach(server, job, interruption)
        else:
            outcome = _follow_all(server, job, interruption, as_json)
    except Leaving:
        terminal.note(interruption.aftermath())
        return interruption.leave()
    except GoghError as error:
        if interruption.job is None:
            raise
        # Ctrl-C ends the rest of a pipeline too, and must still cancel the job.
        server.retry_s = 0
        with contextlib.suppress(GoghError, Leaving):
            interruption.act()
        terminal.note(f"{error} {interruption.aftermath()}")
        return (interruption.cancelled and interruption.leave()) or exit_code(error)
    if as_json:
        terminal.print_json(outcome)
    if outcome["state"] == "cancelled" and interruption.cancelled:
        return interruption.leave()
    return exit_code_of(outcome)


def exit_code_of(job: Document) -> int:
    """A job that was stopped may have exited with 0, and has not succeeded for that."""
    if job["state"] == "succeeded":
        return 0
    code = job["exit_code"] or 0
    return code if 0 < code < 256 else 1


def _attach(server: Server, job: Document, interruption: Interruption) -> Document:
    from gogh_client.cli.sessions import attaching, keyboard  # asyncssh is slow to load

    job_id, commentary = job["id"], Commentary()
    attachment = attaching.Attachment(server, job_id, interruption)

    def on_wait(job: Document) -> None:
        interruption.act()
        commentary.tell(job)
        if attachment.was_interrupted and job["state"] == "queued":  # for a retry
            server.post(f"jobs/{job_id}/cancel/", {})

    try:
        ended = attachment.follow(on_wait)
    except keyboard.DetachedError:
        raise Leaving from None
    except RefusedError as error:
        if attachment.attempt or not interruption.may_cancel:
            raise
        if interruption.is_for_shell:  # which would hold its GPU for nobody
            server.post(f"jobs/{job_id}/cancel/", {})
            interruption.cancelled = True
            raise
        terminal.note(f"{error} The job cannot read this terminal, and its log follows.")
        return _follow_all(server, job, interruption, quiet=False)
    if (ended["attempt"] or 0) > attachment.attempt:  # it was over before it could be reached
        LogReader(server, job_id, terminal.write, attachment.attempt + 1).follow()
    if attachment.was_interrupted and ended["state"] == "cancelled":
        interruption.note_ctrl_c()
    return _close(ended)


def _feed(server: Transport, job_id: int, source: LocalInput, interruption: Interruption) -> None:
    try:
        source.is_wanted = lambda: not interruption.has_come  # what follows is for the shell
        source.read(0)  # an inherited pipe often stays silent, and needs no connection
        from gogh_client.cli.sessions.feeding import Feeder

        Feeder(source).feed(server, job_id)
    except Exception as error:  # or the job would wait for its input for ever
        if threading.main_thread().is_alive():
            interruption.fail(f"The job cannot be given its input. {error}")


def _close(ended: Document) -> Document:
    for warning in ended["warnings"]:
        terminal.note(f"Warning: {warning}")
    terminal.note(_closing_line(ended))
    return ended


def _follow_all(server: Server, job: Document, interruption: Interruption, quiet: bool) -> Document:
    """The job as it ended. An array's tasks are read in turn; the first failure stands for it."""
    write = functools.partial(
        terminal.write, descriptor=terminal.STDERR if quiet else terminal.STDOUT
    )

    def follow(task: Document) -> Document:
        reader = LogReader(server, task["id"], write)
        reader.follow(interruption.act, interruption.pause)
        return _close(reader.job())

    if job["array_id"] is None:
        return follow(job)
    tasks, _ = jobs.tasks_of(server, job["array_id"])
    ended: list[Document] = []
    while len(ended) < len(tasks):
        task = tasks[len(ended)]
        was_cancelled = interruption.cancelled
        never_ran = task["state"] == "cancelled" and not task["started_at"]
        ended.append(task if never_ran else follow(task))
        if interruption.cancelled and not was_cancelled:
            tasks, _ = jobs.tasks_of(server, job["array_id"])
    counts = figures.task_states(Counter(task["state"] for task in ended))
    terminal.note(f"Array {job['array_id']}: {counts}.")
    states = ("cancelled", "failed") if interruption.cancelled else ("failed", "cancelled")
    return next((task for state in states for task in ended if task["state"] == state), ended[0])


def _closing_line(job: Document) -> str:
    outcome = f"Job {label(job)} {job['state']}"
    reason = (
        "" if job["state"] == "succeeded" or job["reason"] == "Cancelled." else f" {job['reason']}"
    )
    if not job["started_at"]:
        return f"{outcome}.{reason}"
    took = quantities.duration(figures.elapsed_s(job))
    speed = figures.job_speed(job)
    energy = figures.energy(job["energy_j"], job["simulated"])
    limit = f" Time limit: {figures.time_limit(job)}." if figures.may_need_extension(job) else ""
    last = jobs.last_attempt(job)
    if not last["gpus"]:
        return f"{outcome} after {took} on {figures.place(last, job['simulated'])}.{reason}{limit}"
    where = f"a simulated {last['gpu_type']}" if job["simulated"] else last["gpu_type"]
    return f"{outcome} after {took} on {where}.{reason}{limit} Speed {speed}, energy {energy}."
