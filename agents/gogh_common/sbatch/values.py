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
# Sites' usual names for two amounts that --gres may ask for beside GPUs.
_GPU_MEMORY = re.compile(r"gpu_?mem(ory)?|vram", re.IGNORECASE)
_SCRATCH = re.compile(r"(l|local_?)?(scratch|tmp|disk)(space)?|nvme|ssd", re.IGNORECASE)


class Gpus(NamedTuple):
    """An empty `type` is any."""

    number: int
    type: str = ""


class Gres(NamedTuple):
    """`gpus` is None if the list says nothing of them."""

    gpus: Gpus | None = None
    gpu_memory_mb: int = 0
    scratch_mb: int = 0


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


def gres(text: str) -> Gres:
    """A list such as `gpu:a100:2,lscratch:50`."""
    if text.lower() == "none":
        return Gres(Gpus(0))
    found, of_gpus = Gres(), []
    for entry in text.split(","):
        name, colon, amount = re.sub(r"^gres[:/]", "", entry).partition(":")
        if name == "gpu":
            of_gpus.append(amount if colon else "1")
        elif _GPU_MEMORY.fullmatch(name):
            found = found._replace(gpu_memory_mb=_gres_mb(amount))
        elif _SCRATCH.fullmatch(name):
            found = found._replace(scratch_mb=_gres_mb(amount))
        elif name in ("mps", "shard"):
            raise ValueError(
                "is not supported: ask for a whole GPU, and add --share to gogh submit."
            )
        elif re.fullmatch(r"[A-Za-z][\w.-]*", name) and not re.fullmatch(r"(?i)gpus?\d*", name):
            raise ValueError(
                f"is not supported: GOGH does not count {name!r}. "
                "Choose the nodes that have it with --constraint."
            )
        else:
            raise ValueError(f"must be gpu, gpu:COUNT or gpu:TYPE:COUNT.{_unexpanded(text)}")
    return found._replace(gpus=gpus(",".join(of_gpus))) if of_gpus else found


def gres_but_gpus(text: str) -> str:
    of_gpus = re.compile(r"(?i:none)|(gres[:/])?gpu(:.*)?")
    return ",".join(entry for entry in text.split(",") if not of_gpus.fullmatch(entry))


def _gres_mb(amount: str) -> int:
    """Sites count a bare number in GB, or in MB if it is too large for that."""
    is_in_gb = re.fullmatch("[0-9]{1,4}", amount) and int(amount) <= 4000
    return memory_mb(f"{amount}G" if is_in_gb else amount)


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
