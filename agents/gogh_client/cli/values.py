"""Reads the values of options: durations, sizes, floors and moments."""

from __future__ import annotations

import math
import re
from argparse import ArgumentTypeError
from datetime import datetime, timedelta, timezone

from gogh_client.api.references import Reference

STATES = ("queued", "running", "succeeded", "failed", "cancelled")
MAIL_EVENTS = ("start", "end", "failure")

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_UNITS_S = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_WITH_UNITS = "".join(f"(?:({_NUMBER}){unit})?" for unit in _UNITS_S)
_CLOCK = r"(?:(\d+)-)?(\d+):([0-5]?\d):([0-5]?\d)"
_NO_LIMIT = ("none", "unlimited", "infinite")
_UNITS_GB = {"": 1, "m": 1 / 1024, "g": 1, "t": 1024}
_CHOOSE_GPUS = "Choose GPUs by --gpus and --gpu-type."
_SET_BY_GOGH = {
    **dict.fromkeys(("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "GOGH_GPUS"), _CHOOSE_GPUS),
    **dict.fromkeys(("GOGH_CPUS", "GOGH_MAX_CPUS"), "Choose it by --cpus."),
    **dict.fromkeys(("GOGH_JOB_ID", "GOGH_ATTEMPT", "GOGH_PORT", "GOGH_REPLICA"), ""),
    "GOGH_CHECKPOINT_DIR": "Choose it by --checkpoint-dir.",
    "GOGH_CHECKPOINT_SIGNAL": "Choose it by --checkpoint-signal.",
}


def amount(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number above 0.")


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more.")
    return int(text)


def gpu_counts(text: str) -> tuple[int, int | None]:
    """The fewest, and the most if a range is given."""
    match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", text.strip())
    if not match:
        raise ArgumentTypeError(f"{text!r} is neither a count such as 4 nor a range such as 2-8.")
    fewest, most = int(match[1]), int(match[2]) if match[2] else None
    if most is not None and most < fewest:
        raise ArgumentTypeError(f"{text} runs backwards: write {most}-{fewest}.")
    return fewest, most


def integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        raise ArgumentTypeError(f"{text!r} is not a whole number.")
    return int(text)


def quota(text: str) -> float | None:
    """It may be a fraction, since a shared GPU counts as half."""
    if text.lower() == "none":
        return None
    if not re.fullmatch(_NUMBER, text) or math.isinf(float(text)):
        raise ArgumentTypeError(f"{text!r} is neither a number of GPUs nor `none`.")
    return float(text)


def job(text: str) -> Reference:
    try:
        return Reference.parse(text)
    except ValueError as error:
        raise ArgumentTypeError(f"{error} `gogh ls` shows them.") from None


def nonempty(text: str) -> str:
    """An empty filter, as from a variable that is not set, must not match everything."""
    if not text.strip():
        raise ArgumentTypeError("It is empty.")
    return text


def duration_s(text: str) -> float:
    text = text.strip()
    if re.fullmatch(_NUMBER, text) and float(text):
        raise ArgumentTypeError(f"{text} needs a unit: write {text}s, {text}m or {text}h.")
    if re.fullmatch(r"\d+:\d+", text):
        raise ArgumentTypeError(f"{text} is ambiguous: write {text}:00 or 0:{text} (H:M:S).")
    match = re.fullmatch(_WITH_UNITS, text.lower()) or re.fullmatch(_CLOCK, text)
    counts = match.groups("0") if match else ()
    total_s = sum(float(count) * unit_s for count, unit_s in zip(counts, _UNITS_S.values()))
    if not 0 < total_s < math.inf:
        raise ArgumentTypeError(
            f"{text!r} is not a duration above 0, such as 90s, 30m, 2h, 7d or 1:30:00."
        )
    return total_s


def grace_s(text: str) -> float:
    """Unlike a time limit, a grace is counted in seconds everywhere, so it needs no unit."""
    return amount(text) if re.fullmatch(_NUMBER, text) else duration_s(text)


def drain_s(text: str) -> float:
    return 0.0 if text.strip() in ("0", "0s") else grace_s(text)


def time_limit_s(text: str) -> float | None:
    """Slurm's words for no limit are taken too."""
    if text.strip() in ("", "0"):
        raise ArgumentTypeError("Give a duration such as 4h, or `none` for no limit.")
    return None if text.strip().lower() in _NO_LIMIT else duration_s(text)


def memory_gb(text: str) -> float:
    match = re.fullmatch(rf"({_NUMBER}) ?(?:([mgt])(?:i?b)?)?", text.strip().lower())
    size_gb = float(match[1]) * _UNITS_GB[match[2] or ""] if match else 0
    if not 0 < size_gb < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a size above 0, such as 12, 12G or 500M.")
    return size_gb


def speed_floor(text: str) -> dict[str, float]:
    """The API's field for this kind of floor, with its value."""
    try:
        if not text.endswith("%"):
            return {"min_throughput": amount(text)}
        if (percent := amount(text[:-1])) <= 100:
            return {"min_speed_share": percent / 100}
    except ArgumentTypeError:
        pass
    raise ArgumentTypeError(
        f"{text!r} is neither a speed above 0, such as 12.5, nor a share up to 100%, such as 80%."
    )


def variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE.")
    if name in _SET_BY_GOGH:
        raise ArgumentTypeError(f"GOGH sets {name} itself. {_SET_BY_GOGH[name]}".strip())
    return name, value


def names(text: str) -> list[str]:
    listed = [name.strip() for name in text.split(",") if name.strip()]
    if not listed:
        raise ArgumentTypeError("The name is empty.")
    return listed


def states(text: str) -> list[str]:
    return _among(STATES, text)


def mail_events(text: str) -> list[str]:
    return _among(MAIL_EVENTS, text)


def _among(choices: tuple[str, ...], text: str) -> list[str]:
    listed = names(text.lower())
    for name in listed:
        if name not in choices:
            raise ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}.")
    return listed


def moment(text: str) -> str:
    """An ISO 8601 time in UTC, from a date, a time (local unless it has a zone) or an age."""
    try:
        return _moment(text, direction=-1).isoformat()
    except (ArgumentTypeError, ValueError, OverflowError):
        raise ArgumentTypeError(
            f"{text!r} is not a time, such as 2026-03-01, 2026-03-01T14:00 or 7d (ago)."
        ) from None


def site_moment(text: str) -> str:
    """Like `moment`, but a date or a time with no zone stays so, and the server gives it one."""
    in_utc = moment(text)
    if re.match(r"\d{4}-\d\d-\d\d", text):
        written = datetime.fromisoformat(text.upper().replace("Z", "+00:00"))
        return in_utc if written.tzinfo else written.isoformat()
    return in_utc


def deadline(text: str) -> str:
    """Like `moment`, but a duration counts from now on."""
    forms = "a duration such as 36h, or a date with a time such as 2026-03-01T14:00"
    # 18:00:00 may be this evening or in 18 hours, and a bare date its start or its end.
    if re.fullmatch(r"\d+(:\d+)+|\d{4}-\d\d-\d\d", text.strip()):
        raise ArgumentTypeError(f"{text} is ambiguous: write {forms}.")
    try:
        due = _moment(text, direction=1)
    except (ArgumentTypeError, ValueError, OverflowError):
        raise ArgumentTypeError(f"{text!r} is not {forms}.") from None
    if due <= datetime.now(timezone.utc):
        raise ArgumentTypeError(f"{text} has passed.")
    return due.isoformat()


def _moment(text: str, direction: int) -> datetime:
    if re.match(r"\d{4}-\d\d-\d\d", text):
        return datetime.fromisoformat(text.upper().replace("Z", "+00:00")).astimezone(timezone.utc)
    offset_s = 0 if text == "now" else duration_s(text)
    return datetime.now(timezone.utc) + timedelta(seconds=direction * offset_s)
