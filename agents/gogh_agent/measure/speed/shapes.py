"""Finds the numbers in any line that may count progress, by the words beside them.

A line's shape is the line with # for each whole number, ~ for each other number and @ for each date
or time of day. A log has few shapes, so each is studied once.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from gogh_agent.measure.speed import formats, vocabulary
from gogh_agent.measure.speed.formats import Epoch, Reading, Source
from gogh_agent.measure.speed.vocabulary import EPOCHS, STEPS, Evidence, Kind

_MOST_FIELDS = 5
_MOST_NUMBERS = 120

_NUMBER = re.compile(
    r"(?=\d)(?:(\d+(?:-\d\d-|/\d+/)\d+|(?:0\d|1[0-2])[-/][0-3]\d(?= \d\d:\d\d)"
    r"|\d+(?::\d\d(?!\d))+(?:[.,]\d+)?|\d+(?:\.\d+){2,})"
    r"|(?:\d{1,3}(?:[,_]\d{3})+(?!\d)|\d+)(\.\d+)?([eE][-+]?\d+)?([kKMGBT](?![A-Za-z]))?)"
)
_FILLER = re.compile(r"[\s#~@]+")
_SLOT = re.compile(r"[#~]")
_TOTAL = re.compile(r"\]? ?(?:/|of|out of) ?(?:\[?([#~])|\?|--|None|[Uu]nknown|inf)")
_NAME_BEFORE = re.compile(
    r"((?:[A-Za-z]+[ _/.-]){0,3}[A-Za-z]+)(?: ?\([a-z]+\))?\.?[\"']?\]?[ :=|│┃]*[\[(]? ?[\"']?$"
)
_NAME_AFTER = re.compile(r" ?([A-Za-z]+)(?![\w/(-])(?P<has_value>[\"']? ?[:=]? ?[\[(]? ?-?[#~@])?")
_IN_A_WORD = re.compile(r"[A-Za-z_./-]")
_NAME_OF_TOTAL = re.compile(r"(?<=step)s?/(?:max|total).*")
_RATE = re.compile(r"(?i)\b(?:m?s|secs?|seconds|tok|tokens|samples|img|images)/[a-z]+$")
_INDEX_BEFORE_FRACTION = re.compile(r"\]? ?[\[(] ?# ?/")
_FRACTION_BEFORE_FRACTION = re.compile(r"\] ?\[ ?# ?/")


class _Field(NamedTuple):
    """A counter's place among the numbers of a shape, and what its readings have in common."""

    place: int
    total_place: int | None
    reading: Reading


class _Name(NamedTuple):
    words: list[str]
    follows: bool = False


class Findings(NamedTuple):
    readings: list[Reading]
    epoch: Epoch | None = None
    shows_loss: bool = False


def read_line(line: str) -> Findings:
    shape, numbers = _mask(line)
    if not 0 < len(numbers) <= _MOST_NUMBERS:
        return Findings([])
    fields, shows_loss = _study(shape)
    readings, epoch = [], None
    for place, total_place, common in fields:
        text = numbers[place]
        done = formats.number(text)
        total = None if total_place is None else formats.number(numbers[total_place]) or None
        if done is None or (total is not None and done > total):
            continue
        if common.kind is not Kind.EPOCH and abs(done - round(done)) > 1e-3:
            continue
        if common.kind <= Kind.UNNAMED and common.unit == STEPS and text[-1].isalpha():
            continue
        rounding = formats.rounding(text)
        if common.kind is not Kind.EPOCH and rounding <= 1:
            rounding = 0.0
        if common.unit == EPOCHS and not rounding and not common.aside:
            epoch = epoch or Epoch(int(done), int(total) if total else None)
        readings.append(common._replace(done=done, total=total, rounding=rounding))
    return Findings(readings, epoch, shows_loss)


def _mask(line: str) -> tuple[str, list[str]]:
    numbers = []

    def slot(match: re.Match[str]) -> str:
        if match[1]:
            return "@"
        numbers.append(match[0])
        return "~" if (match[2] or match[3]) and not match[4] else "#"

    return _NUMBER.sub(slot, _FILLER.sub(" ", line).strip()), numbers


@functools.lru_cache(maxsize=64)
def _study(shape: str) -> tuple[list[_Field], bool]:
    evidence = vocabulary.evidence_in(shape)
    fields: dict[str, _Field] = {}
    taken_until = 0
    for place, slot in enumerate(_SLOT.finditer(shape)):
        if slot.start() < taken_until:
            continue
        total = _TOTAL.match(shape, slot.end())
        head, tail = shape[: slot.start()], shape[(total or slot).end() :]
        name = _name(head[taken_until:], tail, is_whole=slot[0] == "#")
        taken_until = (total or slot).end() + (len(name.words[0]) + 1 if name.follows else 0)
        meaning = _meaning(shape, head, tail, name, bool(total), evidence)
        if meaning is None or (slot[0] == "~" and not vocabulary.counter_named(name.words)):
            continue
        if meaning[0] < Kind.BATCH and len(fields) >= 2 * _MOST_FIELDS:
            continue
        reading = _reading(shape, head, tail, name, *meaning, evidence)
        total_place = place + 1 if total and total[1] else None
        fields.setdefault(reading.label, _Field(place, total_place, reading))
        if total_place and reading.kind >= Kind.BATCH:
            # In "Batch 3/1200" the first may be the epoch, and the second the counter.
            second = reading._replace(label=f"{reading.label} /", kind=Kind.UNNAMED)
            fields.setdefault(second.label, _Field(total_place, None, second))
    best = sorted(fields.values(), key=lambda field: -field.reading.kind)
    epochs = [field for field in best[_MOST_FIELDS:] if field.reading.kind is Kind.EPOCH]
    # "Epoch 3 | validation 10/50" is all about the validation.
    asides = [field for field in best if field.reading.aside]
    if asides and (asides[0] is best[0] or best[0].reading.kind <= Kind.UNNAMED):
        return asides[:1], False
    counters = [field for field in best[:_MOST_FIELDS] + epochs[:1] if not field.reading.aside]
    return counters, vocabulary.shows_training_loss(shape)


def _name(head: str, tail: str, is_whole: bool) -> _Name:
    """The words before a number, as in "step 5", or the one after it, as in "5 steps"."""
    before = _NAME_BEFORE.search(head[-60:])
    words = vocabulary.words_of(_NAME_OF_TOTAL.sub("", before[1])) if before else []
    if before and _RATE.search(before[1]):
        words = ["rate"]
    after = _NAME_AFTER.match(tail)
    if after is None or head[-1:].isalpha():
        return _Name(words)
    word = after[1].lower()
    is_attached = not tail.startswith(" ")
    if vocabulary.counter_named([word]):
        is_named = vocabulary.counter_named(words) or vocabulary.is_no_progress(words[-1:])
        is_free = not after["has_value"] or (is_whole and word.endswith("s") and not words)
        follows = is_attached or (is_free and not is_named)
    elif vocabulary.counter_named(words):
        follows = is_attached and vocabulary.is_no_progress([word])
    else:
        follows = is_attached or (not after["has_value"] and tail[after.end() :][:1] != ":")
        follows = follows and (not words or vocabulary.is_no_progress([word]))
    return _Name([word], follows=True) if follows else _Name(words)


def _meaning(
    shape: str, head: str, tail: str, name: _Name, is_fraction: bool, evidence: Evidence
) -> tuple[Kind, str] | None:
    """What a number would count, or None if it cannot be a counter."""
    if tail.lstrip().startswith("%") or vocabulary.is_no_progress(name.words):
        return None
    named = vocabulary.counter_named(name.words)
    if evidence is Evidence.NONE and vocabulary.is_about_requests(shape):
        return None
    if named:
        return named
    if evidence is Evidence.NONE and vocabulary.is_about_bytes(shape):
        return None
    if _IN_A_WORD.match(head[-1:]) or tail.startswith(("/", "_")):
        return None
    if (_FRACTION_BEFORE_FRACTION if is_fraction else _INDEX_BEFORE_FRACTION).match(tail):
        return (Kind.EPOCH, EPOCHS) if evidence else None
    if is_fraction:
        return Kind.FRACTION, STEPS
    if "~" not in shape or name.words[-1:] == ["progress"]:
        return None
    if not name.words or (head.rstrip().endswith("[") and tail.startswith("]")):
        return Kind.UNNAMED, STEPS
    return (Kind.UNKNOWN_WORD, STEPS) if evidence else None


def _reading(
    shape: str, head: str, tail: str, name: _Name, kind: Kind, unit: str, evidence: Evidence
) -> Reading:
    is_named_step = Kind.ITERATION <= kind <= Kind.UPDATE
    if evidence is Evidence.NONE:
        # Such a counter is one only if the whole line recurs, unlike "Step 2/5: Build the index".
        label = f"{len(head)} {shape}"
        if (is_named_step or unit == "timesteps") and not vocabulary.mentions_evaluation(shape):
            evidence = Evidence.NAME
    elif kind in (Kind.FRACTION, Kind.UNNAMED):
        label = f"{head.count('#')} {vocabulary.words_of(head)[-1:]} {kind.name}"
    else:
        label = f"{name.words[-1:]} {kind.name} {unit}"
        if is_named_step and vocabulary.shows_training_loss(shape):
            evidence = Evidence.SURE
    aside = vocabulary.is_aside(head + "#", tail)
    return Reading(
        Source.OUTPUT, label, unit=unit, aside=aside, kind=kind, evidence=evidence, line=hash(shape)
    )
