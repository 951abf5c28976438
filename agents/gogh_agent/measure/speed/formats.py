"""What a line can tell of progress, and the lines that are known by their form: progress bars,
Keras's line for an epoch, and the Hugging Face Trainer's summaries.
"""

from __future__ import annotations

import functools
import re
from enum import IntEnum
from typing import NamedTuple

from gogh_agent.measure.speed import vocabulary
from gogh_agent.measure.speed.vocabulary import STEPS, Evidence, Kind

LARGEST_NUMBER = 1e18


class Source(IntEnum):
    """Where a reading came from. A higher one wins."""

    OUTPUT = 1
    PATTERN = 2
    HOOK = 3


class Reading(NamedTuple):
    """One sighting of a counter, or of a rate where there is no count of what is `done`.

    With both, it sums up a whole pass that was not seen in progress. `aside` marks work that is
    not training, and `after_break` a reading that follows such work. `rounding` is 100 for "1.2k".
    Counters that are shown together have the same `line`.
    """

    source: Source
    label: str = ""
    done: float | None = None
    total: float | None = None
    rate: float | None = None
    unit: str = STEPS
    aside: bool = False
    after_break: bool = False
    kind: Kind = Kind.BAR
    evidence: Evidence = Evidence.SURE
    rounding: float = 0.0
    line: int = 0


class Epoch(NamedTuple):
    number: int
    total: int | None


class Summary(NamedTuple):
    is_training: bool
    duration_s: float
    steps: float


_SCALES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "B": 1e9, "T": 1e12}
_STEP_UNITS = {"", "it", "its", "iter", "iters", "iteration", "iterations"}
_STEP_UNITS |= {"batch", "batches", "step", "steps"}
_BYTE_UNITS = {"b", "ib", "kb", "mb", "gb", "kib", "mib", "gib", "byte", "bytes", "file", "files"}
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}

_NUMBER = r"\d{1,18}(?:\.\d{1,18})?"
_SCALED = rf"{_NUMBER}[kMGT]?"
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")
_TQDM = re.compile(
    rf"(?<![\w.])(?P<count>{_SCALED})(?:/(?P<total>{_SCALED}|\?)| ?[^\W\d][\w ]{{0,20}}?)? "
    rf"\[[\d:]+(?:<[\d:?]+)?, +(?:\?|{_SCALED})(?P<speed>[^,\]/]{{0,20}}/[^,\]]{{1,20}})[,\]]"
)
_RICH = re.compile(r"(?<![\w.])(?P<count>\d{1,18})/(?P<total>\d{1,18}|--) +\d+:\d\d:\d\d • ")
_DRAWN = re.compile(
    rf"(?:%\|[^|]{{0,200}}\||[━╸╺─█]{{3}}[ |]|[=>#. -]{{4}}\]) *(?:\d+% +)?"
    rf"(?P<count>{_SCALED})/(?P<total>{_SCALED})(?![\d.,]\d)(?P<bytes> ?[kKMG]?i?B\b)?"
)
_KERAS = re.compile(
    r" *(?P<count>\d{1,18})/(?P<total>\d{1,18}|Unknown) +(?:(?P<bar>\[[=>.]+\]|━+)|-? ?\d+s )"
)
_KERAS_STEP_TIME = re.compile(rf"(?<![\d.])({_NUMBER})(s|ms|us)/step")
_SUMMARY = re.compile(
    r"'(\w{1,40})_runtime': '?([\d.e+]{1,24}).*'\1_steps_per_second': '?([\d.e+]{1,24})"
)
_EPOCH = re.compile(r"(?i)\bepoch:? *\[?(\d{1,9})(?![\d%.])(?: *(?:/|of) *(\d{1,9}))?")
_LEADING_EPOCH = re.compile(r" *(\d{1,9})/(\d{1,9}) .*%.*\d/\d")
_WORD = re.compile(r"[^\W\d_]+")
_DIGITS = re.compile(r"\d+")
_BAR_GLYPHS = re.compile(r"\d+% ?[|━╸╺─█].*|[━╸╺─█].*")


def without_escapes(line: str) -> str:
    return _ESCAPE.sub("", line)


def unit_name(text: str) -> str:
    name = text.strip().lower()
    return STEPS if name in _STEP_UNITS else name


def number(text: str | None) -> float | None:
    """The value of "1,200" or "1.2k"; None unless it is a number of sane size, 0 or more."""
    text = (text or "").strip().replace(",", "")
    scale = _SCALES.get(text[-1:])
    try:
        value = float(text[:-1]) * scale if scale else float(text)
    except ValueError:
        return None
    return value if 0 <= value < LARGEST_NUMBER else None


def rounding(text: str) -> float:
    """What the last digit of a number is worth, or 0 if it is exact."""
    if text.isdigit():
        return 0.0
    digits, _, exponent = text.lower().partition("e")
    scale = _SCALES.get(text[-1]) or number(f"1e{exponent or 0}") or 1.0
    decimals = len(digits.partition(".")[2].rstrip("kmgbt"))
    return scale * 10.0**-decimals if decimals or scale > 1 else 0.0


def read_epoch(line: str) -> Epoch | None:
    match = _EPOCH.search(line) or _LEADING_EPOCH.match(line)
    if match is None:
        return None
    return Epoch(int(match[1]), int(match[2]) if match[2] else None)


def read_summary(line: str) -> Summary | None:
    match = _SUMMARY.search(line) if "_runtime'" in line else None
    if match is None:
        return None
    duration_s, rate = number(match[2]), number(match[3])
    return (
        Summary(match[1] == "train", duration_s, duration_s * rate) if duration_s and rate else None
    )


def read_line(line: str) -> Reading | None:
    """The line's progress bar."""
    if "/" not in line:
        return None
    if match := _TQDM.search(line):
        above, _, below = match["speed"].partition("/")
        return _read_bar(line, match, unit_name(below if above == "s" else above))
    if match := _RICH.search(line):
        return _read_bar(line, match, STEPS)
    if (match := _KERAS.match(line)) and (reading := _read_keras(line, match)):
        return reading
    if match := _DRAWN.search(line):
        return _read_bar(line, match, "bytes" if match["bytes"] else STEPS)
    return None


def bar_reading(description: str, done: float | None, total: float | None, tail: str) -> Reading:
    label, aside, evidence = _judge(_DIGITS.sub("0", description), _DIGITS.sub("0", tail))
    return Reading(Source.OUTPUT, label, done, total or None, aside=aside, evidence=evidence)


@functools.lru_cache(maxsize=32)
def _judge(description: str, tail: str) -> tuple[str, bool, Evidence]:
    word = _WORD.search(description)
    evidence = vocabulary.evidence_in(f"{description} {tail}")
    return word[0].lower() if word else "", vocabulary.is_aside(description), evidence


def _read_bar(line: str, match: re.Match[str], unit: str) -> Reading:
    description = _BAR_GLYPHS.sub("", line[: match.start("count")])
    done, total = number(match["count"]), number(match["total"])
    reading = bar_reading(description, done, total, line[match.end() :])
    if _LEADING_EPOCH.match(line):
        reading = reading._replace(evidence=max(reading.evidence, Evidence.LOSS))
    aside = reading.aside or unit in _BYTE_UNITS
    return reading._replace(unit=unit, aside=aside, rounding=rounding(match["count"]))


def _read_keras(line: str, match: re.Match[str]) -> Reading | None:
    step_time = _KERAS_STEP_TIME.search(line)
    if step_time is None and "ETA:" not in line:
        return None
    count, total = number(match["count"]), number(match["total"]) or None
    evidence = Evidence.LOSS if "loss" in line else Evidence.NONE
    reading = Reading(
        Source.OUTPUT, "keras", count, total, after_break=" val_" in line, evidence=evidence
    )
    if step_time is None:
        return reading
    step_s = float(step_time[1]) * _SECONDS[step_time[2]]
    if match["bar"] is None and count == total and step_s > 0:
        return reading._replace(rate=1 / step_s, after_break=False)
    # Keras draws its downloads with the same bar, a byte to a step.
    return reading._replace(aside=step_s == 0)
