"""Turns sbatch's options into a request for the API."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gogh_common.sbatch import gpu_binding, placement, pyxis, times, values, vocabulary
from gogh_common.sbatch.options import Option, SbatchError
from gogh_common.sbatch.resources import GPU_OPTIONS, MEMORY_OPTIONS, Resources, gpus_of

_MOST_PRIORITY = 100
_AS_WRITTEN = {"job-name": "name", "account": "project", "array": "array"}
_MAIL_EVENTS = {
    "NONE": (),
    "BEGIN": ("start",),
    "END": ("end",),
    "FAIL": ("failure",),
    "ALL": ("start", "end", "failure"),
}
# One on the command line, or in a variable, replaces all of its group in the script.
_RIVALS = (MEMORY_OPTIONS, ("cpus-per-task", "cpus-per-gpu"))
# The options that decide each field of the request, the most direct first.
_DECIDED_BY = {
    **{key: (name,) for name, key in _AS_WRITTEN.items()},
    **{name: (name,) for name in ("output", "error", "dependency", "requeue", "begin")},
    **{name: (name,) for name in ("partition", "nodelist", "exclude")},
    **dict.fromkeys(("min_nodes", "max_nodes"), ("nodes", "nodelist", "ntasks")),
    **dict.fromkeys(("warning_signal", "warning_s", "warning_to"), ("signal",)),
    "gpus": ("gpus", "gpus-per-node", "gres", "gpus-per-task", "nodes"),
    "cpus": ("cpus-per-task", "cpus-per-gpu", "mincpus", "ntasks-per-node", "ntasks"),
    "memory_gb": MEMORY_OPTIONS,
    "gpu_memory_gb": ("gres",),
    "whole_nodes": ("exclusive", *MEMORY_OPTIONS),
    "directory": ("chdir",),
    "time_limit_s": ("time",),
    "priority": ("nice",),
    "mail_on": ("mail-type",),
    "image": ("container-image",),
    "mounts": ("container-mounts",),
}


class Directives(NamedTuple):
    """`request` has fields of the API. Its `environment` goes on top of the submitter's own, of
    which nothing else is passed on if `clean_environment`. `sources` names the option behind a
    field, as in "line 2: --account", and `exported` the variables that --export names.
    """

    request: dict[str, Any]
    warnings: list[str]
    clean_environment: bool
    sources: dict[str, str]
    exported: tuple[str, ...]


def translate(
    layers: Sequence[Sequence[Option]], script_text: str, warnings: list[str], is_batch: bool
) -> Directives:
    """Each layer of options overrules those before it."""
    options = _latest(layers)
    where = placement.fields(options)
    resources = Resources(options, placement.listed_nodes(options), takes_all_listed=is_batch)
    moot = vocabulary.moot(resources.request["max_nodes"], resources.shares_out_tasks)
    judged = (vocabulary.judge(option) for name, option in options.items() if name not in moot)
    warnings = [*warnings, *filter(None, judged), *resources.warnings]
    export = values.Export(everything=True, variables={})
    if option := options.get("export"):
        export = option.read(lambda text: values.export(text, os.environ))
    if container := pyxis.read(options, os.environ):
        export = export._replace(variables={**container.variables, **export.variables})
    request = {
        "slurm": True,
        **({"image": container.image, "mounts": container.mounts} if container else {}),
        **{key: options[name].value for name, key in _AS_WRITTEN.items() if name in options},
        **where,
        **resources.request,
        **_files(options, warnings),
        **_time(options, script_text, warnings),
        **_queueing(options),
        **_mail([option for layer in layers for option in layer], warnings),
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
    if behind := [options[name] for name in placement.FEATURE_OPTIONS if name in options]:
        sources["constraint"] = behind[0].place + " and ".join(f"--{one.name}" for one in behind)
    return sources


def _names_a_type(option: Option) -> bool:
    gpus = gpus_of(option)
    return bool(gpus and gpus.type)


def _latest(layers: Sequence[Sequence[Option]]) -> dict[str, Option]:
    options: dict[str, Option] = {}
    for layer in layers:
        given = vocabulary.by_name(layer)
        overruled, gres = _overruled(given), options.get("gres")
        options = {name: one for name, one in options.items() if name not in overruled}
        if gres and "gres" in overruled and (rest := values.gres_but_gpus(gres.value or "")):
            options["gres"] = gres._replace(value=rest)
        options |= given
    return options


def _overruled(given: Mapping[str, Option]) -> set[str]:
    names = {name for group in _RIVALS if given.keys() & group for name in group}
    counts = {name: gpus.number for name, one in given.items() if (gpus := gpus_of(one))}
    if counts and not any(counts.values()):
        return names | {*GPU_OPTIONS, "ntasks-per-gpu"}
    return names.union(GPU_OPTIONS[:3]) if counts.keys() - {"gpus-per-task"} else names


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


def _queueing(options: Mapping[str, Option]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if (option := options.get("dependency")) and option.value:
        # A bare id means afterany.
        fields["dependency"] = re.sub(r"(^|[,?])(?=\d)", r"\1afterany:", option.value.lower())
    if "hold" in options:
        fields["held"] = True
    if option := options.get("nice"):
        fields["priority"] = max(-_MOST_PRIORITY, min(_MOST_PRIORITY, -option.read(values.nice)))
    if (option := options.get("begin")) and (option.value or "").lower() != "now":
        fields["begin"] = option.read(times.moment).isoformat()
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
    if option := options.get("gpu-bind"):
        option.read(gpu_binding.read)
        variables["SLURM_GPU_BIND"] = option.value or ""
    return variables
