"""Writes a job request as the `gogh submit` line that makes the same one."""

import shlex
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

_FLAGS = {
    "name": "--name",
    "project": "--project",
    "directory": "--directory",
    "gpu_types": "--gpu-type",
    "gpu_memory_gb": "--gpu-memory",
    "cpus": "--cpus",
    "memory_gb": "--memory",
    "dataset_gb": "--dataset-size",
    "model": "--model",
    "batch_size": "--batch-size",
    "total_work": "--total-work",
    "min_throughput": "--min-speed",
    "deadline": "--deadline",
    "progress_pattern": "--progress-pattern",
    "array": "--array",
    "dependency": "--dependency",
    "priority": "--priority",
    "retries": "--retries",
    "output": "--output",
    "error": "--error",
    "warning_signal": "--warning-signal",
    "warning_s": "--warning-time",
    "mail_on": "--mail-on",
    "checkpoint_directory": "--checkpoint-dir",
    "checkpoint_signal": "--checkpoint-signal",
    "checkpoint_grace_s": "--checkpoint-grace",
    "required_rate": "--rate",
    "max_replicas": "--max-replicas",
    "health_path": "--health-path",
    "drain_s": "--drain",
}
_SWITCHES = {
    ("held", True): "--hold",
    ("requeue", True): "--requeue",
    ("requeue", False): "--no-requeue",
    ("profile", False): "--no-profile",
    ("may_share", True): "--share",
    ("may_share", False): "--no-share",
    ("checkpointable", True): "--checkpointable",
    ("service", True): "--service",
}
_UNITS_S = {"d": 86_400, "h": 3600, "m": 60}


def command_line(request: Mapping[str, Any]) -> str:
    """`request` is the form's, and has passed the request's checks."""
    words = ["gogh", "submit"]
    for flag, value in _options(request):
        # argparse would take a value such as -5x for an option.
        words += [f"{flag}={_quoted(value)}"] if value.startswith("-") else [flag, _quoted(value)]
    words += [flag for (name, value), flag in _SWITCHES.items() if request.get(name) is value]
    # Unlike the command, the form has no directory or environment of its own to pass on.
    if "directory" not in request:
        words.append("--new-directory")
    return " ".join([*words, "--clean-env", "--", *map(_quoted, request["command"])])


def as_typed(duration_s: float) -> str:
    unit = next((unit for unit, size_s in _UNITS_S.items() if duration_s % size_s == 0), "s")
    return f"{_text(duration_s / _UNITS_S.get(unit, 1))}{unit}"


def _options(request: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield from _counts(request)
    for name, flag in _FLAGS.items():
        if request.get(name) == "--":  # which argparse drops. These two come to the same.
            yield flag, "./--" if name in ("output", "error") else " --"
        elif name in request:
            yield flag, _text(request[name])
    if share := request.get("min_speed_share"):
        yield "--min-speed", f"{share * 100:.15g}%"
    if limit_s := request.get("time_limit_s"):
        yield "--time-limit", as_typed(limit_s)
    for name, value in request.get("environment", {}).items():
        yield "--env", f"{name}={value}"


def _counts(request: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    gpus = request.get("gpus", 1)
    if "max_gpus" in request:
        yield "--gpus", f"{gpus}-{request['max_gpus']}"
    elif gpus > 1:
        yield "--gpus", str(gpus)
    if "min_nodes" in request:
        most = f"-{request['max_nodes']}" if "max_nodes" in request else ""
        yield "--nodes", f"{request['min_nodes']}{most}"
    elif "max_nodes" in request:
        yield "--max-nodes", str(request["max_nodes"])


def _text(value: object) -> str:
    if isinstance(value, float):  # sizes and times take no exponent
        return format(Decimal(repr(value)).normalize(), "f")
    return ",".join(value) if isinstance(value, list) else str(value)


def _quoted(word: str) -> str:
    """For bash and zsh. A control character would not survive being copied and pasted."""
    if not word.isprintable():
        return "$'" + "".join(map(_escaped, word)) + "'"
    quoted = shlex.quote(word)
    return f"'{word}'" if quoted.startswith("=") else quoted  # zsh expands =word


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "\\'!":
        return character
    return "".join(f"\\x{byte:02x}" for byte in character.encode())
