"""`srun` outside a job, where it starts one, and `srun --pty` anywhere."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from gogh_client.cli import arguments
from gogh_client.cli.commands import running
from gogh_client.cli.errors import CommandError, UsageError
from gogh_client.slurm import command_line, foreground
from gogh_common.sbatch.options import Option, Vocabulary, Word, parse

# These are about the step, and the rest about the job that is made for it.
_OF_THE_STEP = """
    l/label u/unbuffered o/output= e/error= i/input= open-mode= K/kill-on-bad-exit? W/wait= mpi=
    cpu-bind= cpu_bind= overlap exact whole r/relative= X/disable-status quit-on-interrupt
"""
_SRUN = foreground.vocabulary_with(f"{_OF_THE_STEP} pty? jobid=")
_HELP = [
    "Usage: srun [OPTIONS] COMMAND [ARGUMENT...]",
    "Outside a job, it starts one and runs the command's tasks there.",
    "      --pty       run one task, on a terminal",
    "      --jobid=ID  run one task inside this running job",
    "The options about the job are those of #SBATCH lines.",
]
_STEPS = Path(__file__).resolve().parents[2] / "gogh_agent" / "slurm" / "__main__.py"


def main(words: list[str]) -> int:
    typed, rest = parse((Word(text, "") for text in words), _SRUN)
    given = {option.name: option for option in typed}
    command_line.answer(given, _HELP)
    if not (command := [word.text for word in rest]):
        raise UsageError("No command is given.")
    own_id = os.environ.get("SLURM_JOB_ID") if "GOGH_SLURM_PYTHON" in os.environ else None
    job_id = given["jobid"].value if "jobid" in given else own_id
    if own_id and "pty" not in given:  # --pty was a word of the command
        _become([os.environ["GOGH_SLURM_PYTHON"], "-I", "-S", str(_STEPS), "srun", *words])
    if job_id:
        _check_one_task(given)
    if job_id and job_id == own_id:
        _become(command)
    foreground.find_asyncssh()
    if job_id:
        from gogh_client.cli.commands import executing

        return executing.execute(arguments.parse(["exec", job_id, "--", *command]))
    step = [option for option in typed if option.name in Vocabulary(_OF_THE_STEP)]
    job = [option for option in typed if option not in step and option.name != "pty"]
    # Through a shell, since the node puts its own srun on the PATH only as the job starts.
    as_step = shlex.join(["exec", "srun", *command_line.spelled(step), "--", *command])
    words = command if "pty" in given else ["bash", "-c", as_step]
    options = foreground.as_gogh(job, words, "SLURM_")
    if "job-name" not in given:
        options.name = Path(command[0]).name
    if "pty" in given:
        return running.shell(options)
    return running.run(options, may_be_terminal=False)


def _check_one_task(given: dict[str, Option]) -> None:
    """In a running job, the command has all that the job has on that node."""
    for name, option in given.items():
        is_several = name in ("ntasks", "nodes") and option.value != "1"
        if is_several or name in ("nodelist", "relative") or name.startswith("container-"):
            raise option.error(
                "is not supported here: the command runs once, on the job's first node. "
                "For another node, use `gogh exec --rank N ID`."
            )


def _become(command: list[str]) -> None:
    import signal

    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and the command would inherit it
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise CommandError(f"Cannot start {command[0]}: {error.strerror}.") from None
