"""Reads typed values, such as durations, sizes and times, for the command line and the form."""

from __future__ import annotations

import contextlib
import math
import re
from argparse import ArgumentTypeError
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone

NO_LIMIT = math.inf

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_UNITS_S = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_WITH_UNITS = "".join(rf"(?:({_NUMBER})\s*{unit}\s*)?" for unit in ("d", "h", "m(?:in)?", "s"))
_CLOCK = r"(?:(\d+)-)?(\d+):([0-5]?\d):([0-5]?\d)"
_DATE = r"\d{4}-\d\d-\d\d"
_UNITS_GB = {"": 1, "m": 1 / 1024, "g": 1, "t": 1024}
_CHOOSE_GPUS = "Choose GPUs by --gpus and --gpu-type."
# The node would overwrite these.
_SET_BY_GOGH = {
    **dict.fromkeys(("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "GOGH_GPUS"), _CHOOSE_GPUS),
    **dict.fromkeys(("GOGH_CPUS", "GOGH_MAX_CPUS"), "Choose it by --cpus."),
    **dict.fromkeys(("GOGH_JOB_ID", "GOGH_ATTEMPT", "GOGH_PORT", "GOGH_REPLICA"), ""),
    "GOGH_CHECKPOINT_DIR": "Choose it by --checkpoint-dir.",
    "GOGH_CHECKPOINT_SIGNAL": "Choose it by --checkpoint-signal.",
}


class BadValueError(ArgumentTypeError):
    """The message says what to type instead. argparse prints it as it is."""


def _number(text: str) -> float:
    """NaN, which is within no bounds, if the text is not a number."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def amount(text: str) -> float:
    if not 0 < _number(text) < math.inf:
        raise BadValueError(f"{text!r} is not a number above 0.")
    return float(text)


def integer(text: str) -> int:
    with contextlib.suppress(ValueError):
        if abs(value := int(re.sub(r"\.0*$", "", text))) < 10**18:
            return value
    raise BadValueError(f"{text!r} is not a whole number.")


def whole_number(text: str) -> int:
    if (value := integer(text)) < 0:
        raise BadValueError(f"{text!r} is not a whole number of 0 or more.")
    return value


def gpu_counts(text: str) -> tuple[int, int | None]:
    """The fewest, and the most if a range is given."""
    match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", text.strip())
    if not match:
        raise BadValueError(f"{text!r} is neither a count such as 4 nor a range such as 2-8.")
    fewest, most = int(match[1]), int(match[2]) if match[2] else None
    if most is not None and most < fewest:
        raise BadValueError(f"{text} runs backwards: write {most}-{fewest}.")
    return fewest, most


def quota(text: str) -> float | None:
    """It may be a fraction, since a shared GPU counts as half."""
    if text.lower() == "none":
        return None
    if not 0 <= _number(text) < math.inf:
        raise BadValueError(f"{text!r} is neither a number of GPUs nor `none`.")
    return float(text)


def nonempty(text: str) -> str:
    """An empty filter, as from a variable that is not set, must not match everything."""
    if not text.strip():
        raise BadValueError("It is empty.")
    return text


def duration_s(text: str) -> float:
    text = text.strip()
    if re.fullmatch(_NUMBER, text) and float(text):
        raise BadValueError(f"{text} needs a unit: write {text}s, {text}m or {text}h.")
    if re.fullmatch(r"\d+:\d+", text):
        raise BadValueError(f"{text} is ambiguous: write {text}:00 or 0:{text} (H:M:S).")
    match = re.fullmatch(_WITH_UNITS, text.lower()) or re.fullmatch(_CLOCK, text)
    counts = match.groups("0") if match else ()
    total_s = sum(float(count) * unit_s for count, unit_s in zip(counts, _UNITS_S.values()))
    if not 0 < total_s < math.inf:
        raise BadValueError(
            f"{text!r} is not a duration above 0, such as 90s, 30m, 2h, 7d or 1:30:00."
        )
    return total_s


def grace_s(text: str) -> float:
    """Unlike a time limit, a grace is counted in seconds everywhere, so it needs no unit."""
    return duration_s(text) if math.isnan(_number(text)) else amount(text)


def drain_s(text: str) -> float:
    return 0.0 if _number(text.strip().removesuffix("s")) == 0 else grace_s(text)


def time_limit_s(text: str) -> float:
    """Slurm's words for no limit are taken too."""
    if text.strip() in ("", "0"):
        raise BadValueError("Give a duration such as 4h, or `none` for no limit.")
    is_lifted = text.strip().lower() in ("none", "unlimited", "infinite")
    return NO_LIMIT if is_lifted else duration_s(text)


def memory_gb(text: str) -> float:
    match = re.fullmatch(r"(.+?)(?:([mgt])(?:i?b)?)?", text.strip().lower())
    size_gb = _number(match[1]) * _UNITS_GB[match[2] or ""] if match else 0
    if not 0 < size_gb < math.inf:
        raise BadValueError(f"{text!r} is not a size above 0, such as 12, 12G or 500M.")
    return size_gb


def speed_floor(text: str) -> dict[str, float]:
    """The API's field for this kind of floor, with its value."""
    if 0 < _number(text) < math.inf:
        return {"min_throughput": float(text)}
    if text.endswith("%") and 0 < _number(text[:-1]) <= 100:
        return {"min_speed_share": float(text[:-1]) / 100}
    raise BadValueError(
        f"{text!r} is neither a speed above 0, such as 12.5, nor a share up to 100%, such as 80%."
    )


def variables(text: str) -> list[tuple[str, str]]:
    """One name with its value, in a list to which more can be added."""
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise BadValueError(f"{text!r} is not of the form NAME=VALUE.")
    if name in _SET_BY_GOGH:
        raise BadValueError(f"GOGH sets {name} itself. {_SET_BY_GOGH[name]}".strip())
    return [(name, value)]


def names(text: str) -> list[str]:
    listed = [name.strip() for name in text.split(",") if name.strip()]
    if not listed:
        raise BadValueError("The name is empty.")
    return listed


def one_of(choices: Sequence[str], text: str) -> str:
    if text not in choices:
        raise BadValueError(f"{text!r} is not one of {', '.join(choices)}.")
    return text


def some_of(choices: Sequence[str], text: str) -> list[str]:
    return [one_of(choices, name) for name in names(text.lower())]


def moment(text: str) -> str:
    """An ISO 8601 time in UTC, from a date, a time (local unless it has a zone) or an age."""
    forms = "a time, such as 2026-03-01, 2026-03-01T14:00 or 7d (ago)"
    return _moment(text, forms, direction=-1).isoformat()


def site_moment(text: str) -> str:
    """Like `moment`, but a date or a time with no zone stays so, and the server gives it one."""
    in_utc = moment(text)
    if re.match(_DATE, text) and not _as_written(text).tzinfo:
        return _as_written(text).isoformat()
    return in_utc


def deadline(text: str) -> str:
    """Like `moment`, but a duration counts from now on."""
    forms = "a duration such as 36h, or a date with a time such as 2026-03-01T14:00"
    # 18:00:00 may be this evening or in 18 hours, and a bare date its start or its end.
    if re.fullmatch(rf"\d+(:\d+)+|{_DATE}", text.strip()):
        raise BadValueError(f"{text} is ambiguous: write {forms}.")
    due = _moment(text, forms, direction=1)
    if due <= datetime.now(timezone.utc):
        raise BadValueError(f"{text} has passed.")
    return due.isoformat()


def begin(text: str) -> str:
    """A time in any of Slurm's forms, or a duration from now. One that has passed is no error."""
    from gogh_common.sbatch import times  # only here, since most commands need none of sbatch

    with contextlib.suppress(ValueError):
        return times.moment(text).astimezone(timezone.utc).isoformat()
    forms = "a duration such as 2h, or a time such as 16:00, now+2hours or 2026-03-01T14:00"
    return _moment(text, forms, direction=1).isoformat()


def _moment(text: str, forms: str, direction: int) -> datetime:
    try:
        if re.match(_DATE, text):
            return _as_written(text).astimezone(timezone.utc)
        offset_s = 0 if text == "now" else duration_s(text)
        return datetime.now(timezone.utc) + timedelta(seconds=direction * offset_s)
    except (BadValueError, ValueError, OverflowError):
        raise BadValueError(f"{text!r} is not {forms}.") from None


def _as_written(text: str) -> datetime:
    return datetime.fromisoformat(text.upper().replace("Z", "+00:00"))


def typed_number(value: float) -> str:
    """Exact, and with no exponent."""
    from decimal import Decimal  # only here, since no `gogh` command needs it

    return format(Decimal(repr(value)).normalize(), "f")


def typed_duration(length_s: float) -> str:
    """Exact, so that `duration_s` reads it back."""
    fitting = (unit for unit, size_s in _UNITS_S.items() if length_s and length_s % size_s == 0)
    unit = next(fitting, "s")
    return typed_number(length_s / _UNITS_S[unit]) + unit
