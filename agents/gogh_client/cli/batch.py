"""Reads a script's #SBATCH lines, and sbatch's options on the command line, into a request."""

from __future__ import annotations

import itertools
import math
import os
import re
from argparse import Namespace

from gogh_client.api.transport import Document
from gogh_client.cli import terminal
from gogh_client.cli.errors import UsageError
from gogh_client.cli.scripts import Script
from gogh_common.job_options import values

# Our flags with these names are read as sbatch's, where a job has any of those.
PLACEMENT = ("partition", "constraint", "nodelist", "exclude")


def request(options: Namespace, script: Script | None) -> tuple[Document, bool, dict[str, str]]:
    """Its fields, if either is there; whether its environment is to be clean; their sources."""
    text = script.head if script else ""
    asked = options.slurm or options.wrap is not None
    if not (asked or options.sbatch or (script and _has_directives(script))):
        return {}, False, {}
    is_batch = bool(asked or script)
    from gogh_common import sbatch

    extra = [*(options.sbatch or []), *_shared_options(options)]
    if options.whole_nodes and script:
        extra.append("--exclusive")  # which changes how its lines count memory and cores
    try:
        # --parsable changes nothing, but makes a batch script of one with no directives.
        directives = sbatch.read(
            text,
            ["--parsable", *extra],
            os.environ if is_batch else {},
            is_batch=is_batch,
            heeded=options.heeded,
        )
    except sbatch.SbatchError as error:
        raise UsageError(f"{_placed(script, str(error))}{_hint(str(error))}") from None
    assert directives is not None
    fields, warnings = directives.request, directives.warnings
    if script:
        fields = {"name": script.path.name, **fields}
    elif not is_batch:
        fields = _for_a_plain_command(fields, options.sbatch)
    if fields.get("slurm"):
        fields["stop_grace_s"] = sbatch.KILL_WAIT_S
    fields["explicit_variables"] = fields["environment"].keys() & directives.exported
    if options.cpus:
        fields["environment"].update(_core_variables(fields, options.cpus))
    for warning in warnings:
        terminal.note(f"Warning: {_placed(script, warning)}")
    sources = {field: _placed(script, source) for field, source in directives.sources.items()}
    return fields, directives.clean_environment, sources


def _for_a_plain_command(fields: Document, typed: list[str]) -> Document:
    """Spelling its name as --job-name must not change how a command is started."""
    variables = fields["environment"]
    if variables.keys() & {"SLURM_NTASKS", "SLURM_GPU_BIND"} or fields.get("warning_to") == "steps":
        raise UsageError(
            "Tasks, --gpu-bind, and --signal without B: are for srun. "
            "Give a script, or add --slurm."
        )
    if "SLURM_OPEN_MODE" in variables:
        raise UsageError("--open-mode=append is for batch scripts. Give a script, or add --slurm.")
    dropped = {"slurm"} if fields["min_nodes"] > 1 else {"slurm", "min_nodes"}
    if "-o" not in typed:
        dropped.add("output")
    return {
        **{name: value for name, value in fields.items() if name not in dropped},
        "environment": {
            name: value
            for name, value in variables.items()
            if not name.startswith(("SLURM_", "GOGH_SLURM_"))
        },
    }


def _core_variables(fields: Document, cpus: int) -> dict[str, str]:
    """Scripts size their pools of workers by these, so they follow --cpus, which is for a node."""
    variables, nodes = fields["environment"], fields.get("min_nodes", 1)
    sharers = {
        "SLURM_CPUS_PER_TASK": int(variables.get("SLURM_NTASKS", 1)),
        "SLURM_CPUS_PER_GPU": fields.get("gpus") or nodes,
    }
    return {
        name: str(max(1, cpus // math.ceil(count / nodes)))
        for name, count in sharers.items()
        if name in variables
    }


def _has_directives(script: Script) -> bool:
    lines = script.head.split("\n")
    if script.path.suffix == ".py":
        # Further down they are text, in a program that writes batch scripts.
        lines = list(itertools.takewhile(lambda line: line.strip()[:1] in ("", "#"), lines))
    return any(re.match(r"#SBATCH|\s+#SBATCH\s+-|#SLURM\s+-", line) for line in lines)


def _placed(script: Script | None, message: str) -> str:
    return f"{script.path.name}, {message}" if script and message.startswith("line ") else message


def _shared_options(options: Namespace) -> list[str]:
    """Those of ours that sbatch has too, and that its other options are counted by."""
    given = {name: getattr(options, name) for name in ("array", "dependency", *PLACEMENT)}
    words = [f"--{name}={value}" for name, value in given.items() if value is not None]
    if options.time_limit_s:
        is_lifted = options.time_limit_s == values.NO_LIMIT
        words.append("--time=0" if is_lifted else f"--time=0:{math.ceil(options.time_limit_s)}")
    if options.gpus:
        words.append(f"--gpus={options.gpus[0]}")
    if options.min_nodes:
        words.append(
            "--nodes=" + "-".join(str(end) for end in options.min_nodes if end is not None)
        )
    return words


def _hint(problem: str) -> str:
    if re.match(r"--time=\S*[dhms] ", problem):
        return " For a time with units, did you mean --time-limit?"
    return ""
