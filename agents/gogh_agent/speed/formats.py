"""Recognises the progress lines of tqdm, Lightning, Keras and the Hugging Face Trainer."""

from __future__ import annotations

import re
from enum import IntEnum
from typing import NamedTuple

STEPS = "steps"
LARGEST_NUMBER = 1e18


class Source(IntEnum):
    """Where a reading came from. A higher one wins."""

    SUMMARY = 0
    BAR = 1
    PATTERN = 2
    HOOK = 3


class Reading(NamedTuple):
    """One sighting of a counter, or of a rate where there is no count of what is `done`.

    With both, it sums up a whole pass that was not seen in progress. `aside` marks work that is
    not training, and `after_break` a reading that follows such work.
    """

    source: Source
    label: str = ""
    done: float | None = None
    total: float | None = None
    rate: float | None = None
    unit: str = STEPS
    aside: bool = False
    after_break: bool = False


class Epoch(NamedTuple):
    number: int
    total: int | None


_SCALES = {"k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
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
_KERAS = re.compile(
    r" *(?P<count>\d{1,18})/(?P<total>\d{1,18}|Unknown) +(?:(?P<bar>\[[=>.]+\]|━+)|-? ?\d+s )"
)
_KERAS_STEP_TIME = re.compile(rf"(?<![\d.])({_NUMBER})(s|ms|us)/step")
_TRAINER_SUMMARY = re.compile(
    rf"'train_runtime': '?({_NUMBER}).*'train_steps_per_second': '?({_NUMBER})"
)
_EPOCH = re.compile(r"(?i)\bepoch:? *\[?(\d{1,9})(?![\d%.])(?: *(?:/|of) *(\d{1,9}))?")
_WORD = re.compile(r"[^\W\d_]+")
_ASIDE = re.compile(
    r"(?i)\b(?:val|valid|validat\w+|eval|evaluat\w+|test|testing|sanity|predict\w*|inference"
    r"|warm.?up|warming)\b(?![ /-]?(?:loss|acc|err|ppl|score|f1))(?! *[:=] *\d*\.\d)"
    r"|^\W*(?:download|upload|load|fetch|extract|unpack|generating \w+ split|resolv|sav(?:e|ing)"
    r"|writing|reading|scann|cach|pre-?process|prepar|tokeniz|running tokenizer|index|convert"
    r"|casting|grouping|map\b|filter|finding best)"
)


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


def read_epoch(line: str) -> Epoch | None:
    match = _EPOCH.search(line)
    if match is None:
        return None
    return Epoch(int(match[1]), int(match[2]) if match[2] else None)


def read_line(line: str) -> Reading | None:
    if "'train_runtime'" in line:
        return _read_trainer_summary(line)
    if "/" not in line:
        return None
    if match := _TQDM.search(line):
        above, _, below = match["speed"].partition("/")
        return _read_bar(line, match, unit_name(below if above == "s" else above))
    if match := _RICH.search(line):
        return _read_bar(line, match, STEPS)
    if match := _KERAS.match(line):
        return _read_keras(line, match)
    return None


def _read_bar(line: str, match: re.Match[str], unit: str) -> Reading:
    description = line[: match.start()].partition("%|")[0]
    word = _WORD.search(description)
    return Reading(
        Source.BAR,
        label=word[0].lower() if word else "",
        done=number(match["count"]),
        total=number(match["total"]) or None,
        unit=unit,
        aside=unit in _BYTE_UNITS or _ASIDE.search(description) is not None,
    )


def _read_keras(line: str, match: re.Match[str]) -> Reading | None:
    step_time = _KERAS_STEP_TIME.search(line)
    if step_time is None and "ETA:" not in line:
        return None
    count, total = number(match["count"]), number(match["total"]) or None
    reading = Reading(Source.BAR, "keras", count, total, after_break=" val_" in line)
    if step_time is None:
        return reading
    step_s = float(step_time[1]) * _SECONDS[step_time[2]]
    if match["bar"] is None and count == total and step_s > 0:
        return reading._replace(rate=1 / step_s, after_break=False)
    # Keras draws its downloads with the same bar, a byte to a step.
    return reading._replace(aside=step_s == 0)


def _read_trainer_summary(line: str) -> Reading | None:
    match = _TRAINER_SUMMARY.search(line)
    if match is None or float(match[2]) == 0:
        return None
    steps = float(round(float(match[1]) * float(match[2])))
    return Reading(Source.SUMMARY, done=steps, total=steps, rate=float(match[2]))
