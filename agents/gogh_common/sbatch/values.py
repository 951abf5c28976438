"""Slurm's ways to write a value. An error completes a sentence that begins with the option."""

from __future__ import annotations

import math
import re
import signal
from collections.abc import Mapping
from typing import NamedTuple

_NUMBER = "[0-9]{1,9}"
_GPU_TYPE = r"[\w.-]{0,63}[A-Za-z][\w.-]{0,63}"
_MB_PER_UNIT = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2}
_SIGNAL_LEAD_S = 60


class Gpus(NamedTuple):
    """An empty `type` is any."""

    number: int
    type: str = ""


class SignalRequest(NamedTuple):
    name: str
    before_s: int
    to_batch_shell: bool


class Export(NamedTuple):
    """Whether all of the environment is passed on, and what is passed on in any case."""

    everything: bool
    variables: dict[str, str]


def count(text: str) -> int:
    if not re.fullmatch(_NUMBER, text) or not int(text):
        raise ValueError(f"must be a whole number above 0.{_unexpanded(text)}")
    return int(text)


def node_range(text: str) -> tuple[int, int]:
    fewest, dash, most = text.partition("-")
    bounds = count(fewest), count(most if dash else fewest)
    if bounds[0] > bounds[1]:
        raise ValueError("must give the smaller number first.")
    return bounds


def time_limit_s(text: str) -> int | None:
    """Slurm counts whole minutes, and rounds up. None is no limit."""
    if text.lower() in ("-1", "infinite", "unlimited"):
        return None
    found = re.fullmatch(rf"(?:({_NUMBER})-)?({_NUMBER}(?::{_NUMBER}){{0,2}})", text)
    if not found:
        raise ValueError(f"must be M, M:S, H:M:S, D-H, D-H:M or D-H:M:S.{_unexpanded(text)}")
    parts = [int(part) for part in found[2].split(":")]
    units_s = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    total_s = 86400 * int(found[1] or 0) + sum(part * unit for part, unit in zip(parts, units_s))
    return 60 * math.ceil(total_s / 60) or None


def memory_mb(text: str) -> int:
    found = re.fullmatch(rf"({_NUMBER})(?:([KMGT])B?)?", text.upper())
    if not found:
        raise ValueError(f"must be a whole number of MiB, or of K, M, G or T.{_unexpanded(text)}")
    return math.ceil(int(found[1]) * _MB_PER_UNIT[found[2] or ""])


def gpus(text: str) -> Gpus:
    """As in `2`, `a100:2` or `a100`."""
    if "," in text:
        raise ValueError("is not supported: a job's GPUs are all of one type.")
    found = re.fullmatch(rf"({_NUMBER})|({_GPU_TYPE}|[0-9]+(?=:))(?::({_NUMBER}))?", text)
    if not found:
        raise ValueError(f"must give GPUs as COUNT or TYPE:COUNT.{_unexpanded(text)}")
    return Gpus(int(found[1] or found[3] or 1), (found[2] or "").lower())


def gres(text: str) -> tuple[Gpus, list[str]]:
    """The GPUs of a list such as `gpu:a100:2,lscratch:50`, and its other entries."""
    entries = [re.sub(r"^gres[:/]", "", entry) for entry in text.split(",")]
    ours = [entry for entry in entries if entry.partition(":")[0] == "gpu"]
    others = [one for one in entries if one.partition(":")[0] != "gpu" and one.lower() != "none"]
    for name in (entry.partition(":")[0] for entry in others):
        if name in ("mps", "shard"):
            raise ValueError(
                "is not supported: ask for a whole GPU, and add --share to gogh submit."
            )
        if not re.fullmatch(r"[A-Za-z][\w.-]*", name) or re.fullmatch(r"(?i)gpus?\d*", name):
            raise ValueError(f"must be gpu, gpu:COUNT or gpu:TYPE:COUNT.{_unexpanded(text)}")
    if not ours:
        return Gpus(0), others
    return gpus(",".join(entry[4:] if ":" in entry else "1" for entry in ours)), others


def signal_request(text: str) -> SignalRequest:
    found = re.fullmatch(rf"(?:([RB]{{1,2}}):)?(?:SIG)?(\w{{1,9}})(?:@({_NUMBER}))?", text.upper())
    if not found:
        raise ValueError("must be [B:]SIGNAL[@SECONDS], as in B:USR1@120.")
    try:
        number = int(found[2]) if found[2].isdigit() else signal.Signals[f"SIG{found[2]}"]
        name = signal.Signals(number).name.removeprefix("SIG")
    except (KeyError, ValueError):
        raise ValueError("names no signal.") from None
    return SignalRequest(name, int(found[3] or _SIGNAL_LEAD_S), "B" in (found[1] or ""))


def appends(text: str) -> bool:
    if text[:1].lower() not in ("a", "t"):
        raise ValueError("must be append or truncate.")
    return text[:1].lower() == "a"


def nice(text: str) -> int:
    if text and not re.fullmatch(f"[+-]?{_NUMBER}", text):
        raise ValueError("must be a whole number.")
    return int(text or 100)


def export(text: str, environment: Mapping[str, str]) -> Export:
    entries = re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*'|["'])+""", text)
    words = {entry.upper() for entry in entries}
    if not entries:
        raise ValueError("must be ALL, NONE or a list of variables, as in ALL,SEED=1.")
    variables = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if equals and name:
            variables[name] = value
        elif name in environment:
            variables[name] = environment[name]
    return Export("ALL" in words, variables)


def _unexpanded(text: str) -> str:
    return " Variables are not expanded in #SBATCH lines." if "$" in text else ""
