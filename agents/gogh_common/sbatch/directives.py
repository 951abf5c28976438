"""Turns sbatch's options into a request for the API."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gogh_common.sbatch import values, vocabulary
from gogh_common.sbatch.options import Option, SbatchError
from gogh_common.sbatch.resources import GPU_OPTIONS, MEMORY_OPTIONS, Resources

_MOST_PRIORITY = 100
_AS_WRITTEN = {"job-name": "name", "account": "project", "array": "array"}
_MAIL_EVENTS = {
    "NONE": (),
    "BEGIN": ("start",),
    "END": ("end",),
    "FAIL": ("failure",),
    "ALL": ("start", "end", "failure"),
}
# One on the command line replaces all of its group in the script.
_RIVALS = (GPU_OPTIONS[:3], MEMORY_OPTIONS, ("cpus-per-task", "cpus-per-gpu"))
# The options that decide each field of the request, the most direct first.
_DECIDED_BY = {
    **{key: (name,) for name, key in _AS_WRITTEN.items()},
    **{name: (name,) for name in ("output", "error", "dependency", "requeue")},
    **dict.fromkeys(("min_nodes", "max_nodes"), ("nodes", "ntasks")),
    **dict.fromkeys(("warning_signal", "warning_s", "warning_to"), ("signal",)),
    "gpus": ("gpus", "gpus-per-node", "gres", "gpus-per-task", "nodes"),
    "cpus": ("cpus-per-task", "cpus-per-gpu", "mincpus", "ntasks-per-node", "ntasks"),
    "memory_gb": MEMORY_OPTIONS,
    "directory": ("chdir",),
    "time_limit_s": ("time",),
    "priority": ("nice",),
    "mail_on": ("mail-type",),
}


@dataclass(frozen=True)
class Directives:
    """`request` has fields of the API. Its `environment` goes on top of the submitter's own, of
    which nothing else is passed on if `clean_environment`. `sources` names the option behind a
    field, as in "line 2: --account", and `exported` the variables that --export names.
    """

    request: dict[str, Any]
    warnings: list[str]
    clean_environment: bool = False
    sources: dict[str, str] = field(default_factory=dict)
    exported: tuple[str, ...] = ()


def translate(
    scripted: Sequence[Option], extra: Sequence[Option], script_text: str, warnings: list[str]
) -> Directives:
    options = _latest(scripted, extra)
    warnings = [*warnings, *filter(None, map(vocabulary.judge, options.values()))]
    resources = Resources(options)
    warnings += resources.warnings
    export = values.Export(everything=True, variables={})
    if option := options.get("export"):
        export = option.read(lambda text: values.export(text, os.environ))
    request = {
        "slurm": True,
        **{key: options[name].value for name, key in _AS_WRITTEN.items() if name in options},
        **resources.request,
        **_files(options, warnings),
        **_time(options, script_text, warnings),
        **_queueing(options, warnings),
        **_mail([*scripted, *extra], warnings),
        "environment": {**export.variables, **resources.variables, **_variables(options)},
    }
    clean, exported = not export.everything, tuple(export.variables)
    return Directives(request, warnings, clean, _sources(options), exported)


def default_output(is_array: bool) -> str:
    return "slurm-%A_%a.out" if is_array else "slurm-%j.out"


def _sources(options: Mapping[str, Option]) -> dict[str, str]:
    typed = [name for name in GPU_OPTIONS if name in options and _names_a_type(options[name])]
    sources = {}
    for key, names in {**_DECIDED_BY, "gpu_types": typed}.items():
        if option := next((options[name] for name in names if name in options), None):
            sources[key] = f"{option.place}--{option.name}"
    return sources


def _names_a_type(option: Option) -> bool:
    gpus = option.read(values.gres)[0] if option.name == "gres" else option.read(values.gpus)
    return bool(gpus.type)


def _latest(scripted: Sequence[Option], extra: Sequence[Option]) -> dict[str, Option]:
    overruled = {
        name for group in _RIVALS for name in group if any(one.name in group for one in extra)
    }
    options: dict[str, Option] = {}
    for option in (*(one for one in scripted if one.name not in overruled), *extra):
        name = vocabulary.SYNONYMS.get(option.name, option.name)
        options["requeue" if name == "no-requeue" else name] = option
    return options


def _working_directory() -> Path:
    try:
        return Path.cwd()
    except OSError:
        raise SbatchError("The current directory is gone.") from None


def _files(options: Mapping[str, Option], warnings: list[str]) -> dict[str, Any]:
    fields = {"output": default_output("array" in options)}
    for name in ("output", "error", "chdir"):
        if option := options.get(name):
            path = option.value or ""
            if not path:
                raise option.error("needs a path.")
            if "$" in path or path.startswith("~"):
                warnings.append(f"{option} is taken as written: as in Slurm, no shell expands it.")
                path = f"./{path}" if path.startswith("~") else path
            if name == "chdir":
                fields["directory"] = str(_working_directory() / path)
            else:
                fields[name] = os.devnull if path.lower() == "none" else path
    return fields


def _time(options: Mapping[str, Option], script_text: str, warnings: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    limit_s = options["time"].read(values.time_limit_s) if "time" in options else None
    if limit_s:
        fields["time_limit_s"] = limit_s
    if option := options.get("signal"):
        name, before_s, to_batch_shell = option.read(values.signal_request)
        if not limit_s:
            warnings.append(f"{option} is ignored: the script sets no --time.")
            return fields
        if before_s >= limit_s:
            before_s = limit_s // 2
            warnings.append(f"{option} would come at the job's start, so it comes half way.")
        audience = "command" if to_batch_shell else "steps"
        fields.update(warning_signal=name, warning_s=before_s, warning_to=audience)
        if not to_batch_shell and not re.search(r"\bsrun\b", script_text):
            warnings.append(
                f"{option} reaches only what srun starts, as in Slurm, and the script has no srun. "
                "Put B: before the signal for the script itself."
            )
    return fields


def _queueing(options: Mapping[str, Option], warnings: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if (option := options.get("dependency")) and option.value:
        # A bare id means afterany.
        fields["dependency"] = re.sub(r"(^|[,?])(?=\d)", r"\1afterany:", option.value.lower())
    if "hold" in options:
        fields["held"] = True
    if option := options.get("nice"):
        fields["priority"] = max(-_MOST_PRIORITY, min(_MOST_PRIORITY, -option.read(values.nice)))
    if option := options.get("exclusive"):
        warnings.append(f"{option} keeps other jobs off this job's GPUs, but not off its nodes.")
        fields["may_share"] = False
    if option := options.get("requeue"):
        fields["requeue"] = option.name == "requeue"
    return fields


def _mail(options: Sequence[Option], warnings: list[str]) -> dict[str, Any]:
    """Unlike other options, several of these add up."""
    events: set[str] = set()
    for option in options:
        if option.name == "mail-type":
            for word in (option.value or "").upper().split(","):
                if word not in _MAIL_EVENTS:
                    warnings.append(
                        f"{option.place}{word!r} of --mail-type is ignored: "
                        "mail is sent on BEGIN, END and FAIL."
                    )
                events.update(_MAIL_EVENTS.get(word, ()))
    return {"mail_on": [one for one in _MAIL_EVENTS["ALL"] if one in events]} if events else {}


def _variables(options: Mapping[str, Option]) -> dict[str, str]:
    variables = {
        "SLURM_SUBMIT_DIR": str(_working_directory()),
        "SLURM_SUBMIT_HOST": os.uname().nodename,
    }
    if option := options.get("array"):
        step = re.fullmatch(r"\d+-\d+:(\d+)(%\d+)?", option.value or "")
        variables["SLURM_ARRAY_TASK_STEP"] = step[1] if step else "1"
    if (option := options.get("dependency")) and option.value:
        variables["SLURM_JOB_DEPENDENCY"] = option.value
    if (option := options.get("open-mode")) and option.read(values.appends):
        variables["SLURM_OPEN_MODE"] = "a"
    if "gpu-bind" in options:
        variables["SLURM_GPU_BIND"] = "none"
    return variables
