"""Decides which of a job's counters is its training."""

from __future__ import annotations

from collections.abc import Iterable

from gogh_agent.measure.speed.counters import BURST_GAP_S
from gogh_agent.measure.speed.formats import Source
from gogh_agent.measure.speed.series import Series
from gogh_agent.measure.speed.vocabulary import STEPS, Evidence, Kind

_TICKS_TO_TAKE_OVER = 3
_TICKS_FOR_A_GUESS = 4
_LONGEST_DOUBT_S = 10.0
_QUICKEST_LIKELY_STEP_S = 0.01
# A counter with no sign of training must run for a third of the job's time, give or take these.
_IDLE_ALLOWANCE_S = 10.0
_START_UP_ALLOWANCE_S = 600.0
_MOST_ACCUMULATED_STEPS = 256
_SLOWER_RATIO = 1.5
_SLOWER_BONUS = 3.0
_CLEAR_LEAD = 1.25


def precedence(series: Series) -> tuple[Source, Kind, bool]:
    """Among counters that are ready at the same moment, the highest is tried first."""
    return series.reading.source, series.reading.kind, series.unit == STEPS


def is_credible(series: Series, started_s: float, now_s: float) -> bool:
    """Whether it can be, or stay, the job's counter. The job started at `started_s`."""
    if series.reading.source > Source.OUTPUT:
        return True
    if not series.counter.is_orderly or (series.is_guess and not series.counter.is_even):
        return False
    if series.evidence > Evidence.NONE:
        return True
    idle_s = now_s - min(series.began_s, started_s + _START_UP_ALLOWANCE_S) - series.busy_s
    return idle_s <= max(2 * series.busy_s, _IDLE_ALLOWANCE_S, 5 * series.current.tick_s)


def has_shown_enough(series: Series) -> bool:
    if series.is_guess:
        return series.ticks >= _TICKS_FOR_A_GUESS and not series.keeps_time
    return series.ticks >= (1 if series.reading.kind is Kind.BAR and not series.is_outer else 2)


def is_in_doubt(series: Series, others: Iterable[Series]) -> bool:
    """Whether to wait a little, rather than pass on a speed that is likely to be withdrawn.

    A very fast bare loop is seldom training. A bare bar under another that is still at 0 is a first
    epoch, or an evaluation before it.
    """
    if series.evidence > Evidence.NONE or series.busy_s > _LONGEST_DOUBT_S:
        return False
    if series.step_s < _QUICKEST_LIKELY_STEP_S and series.unit == STEPS:
        return True
    return any(
        other.reading.kind is Kind.BAR
        and other.reading.total not in (None, series.reading.total)
        and other.current.count == 0
        and other.began_s <= series.began_s
        for other in others
    )


def is_earlier_training(main: Series, rival: Series) -> bool:
    """Whether `main` was a training of its own, which was over when `rival` began."""
    return main.evidence > Evidence.NONE and _came_before(main, rival)


def takes_over(rival: Series, main: Series) -> bool:
    if rival.reading.source != main.reading.source:
        return rival.reading.source > main.reading.source
    if rival.ticks < _TICKS_TO_TAKE_OVER:
        return False
    if _came_before(main, rival):
        return _succeeds(rival, main)
    if rival.is_outer != main.is_outer:
        # Training fills the time of its epochs, unlike an evaluation.
        if main.is_outer:
            return rival.evidence > Evidence.NONE or rival.busy_s >= 0.5 * main.busy_s
        return main.evidence is Evidence.NONE and main.busy_s < 0.3 * rival.busy_s
    if bool(rival.evidence) != bool(main.evidence):
        return bool(rival.evidence)
    if _interrupted(rival, by=main):
        return rival.evidence >= main.evidence or not main.evidence
    if _run_together(rival, main):
        return _is_better_shown(rival, main)
    if main.current.is_midway and not main.is_outer:
        return False
    if {rival.evidence, main.evidence} == {Evidence.LOSS, Evidence.SURE}:
        return rival.evidence is Evidence.SURE
    return _outweighs(rival, main)


def _came_before(first: Series, second: Series) -> bool:
    return first.current.rose_s <= second.began_s


def _succeeds(rival: Series, main: Series) -> bool:
    """Whether what began after the last tick of `main` is the training now."""
    if not main.evidence:
        is_paused = main.current.is_midway and not main.is_outer
        return bool(rival.evidence) or (not is_paused and _outweighs(rival, main))
    silent_s = rival.current.rose_s - main.current.rose_s
    if not main.current.finished and silent_s < 3 * main.current.tick_s:
        return False
    if rival.evidence is Evidence.SURE or rival.evidence > main.evidence:
        return True
    if main.current.is_midway or rival.evidence < min(main.evidence, Evidence.LOSS):
        return False
    return rival.step_s > main.step_s or rival.busy_s >= main.busy_s / 2


def _interrupted(series: Series, by: Series) -> bool:
    """Whether a whole pass of the other lay between two of its steps, as an evaluation does."""
    tick = series.last_spanning
    if tick is None or series.is_outer:
        return False
    return tick.start_s <= by.current.began_s and by.current.rose_s <= tick.end_s


def _run_together(one: Series, other: Series) -> bool:
    began_s = max(one.current.began_s, other.current.began_s)
    return began_s + BURST_GAP_S < min(one.current.rose_s, other.current.rose_s)


def _is_better_shown(rival: Series, main: Series) -> bool:
    """Of two counters of the same work, prefers the better named unless it is far rarer."""
    ranked = rival.reading.kind > main.reading.kind
    if rival.reading.line and rival.reading.line == main.reading.line:
        is_stage = main.reading.kind >= Kind.FRACTION
        return ranked and not (is_stage and rival.step_s > _MOST_ACCUMULATED_STEPS * main.step_s)
    if min(rival.reading.kind, main.reading.kind) < Kind.FRACTION and not main.is_outer:
        return ranked
    if 3 * rival.ticks / rival.busy_s < main.ticks / main.busy_s:
        return False
    is_finer = rival.ticks / rival.busy_s > 4 * main.ticks / main.busy_s
    return (ranked or is_finer) and rival.busy_s >= main.busy_s / 2


def _outweighs(rival: Series, main: Series) -> bool:
    """Training takes most of a job's time, and its steps are slower than those of other loops."""

    def weight(one: Series, other: Series) -> float:
        return one.busy_s * (_SLOWER_BONUS if one.step_s > _SLOWER_RATIO * other.step_s else 1.0)

    return weight(rival, main) > _CLEAR_LEAD * weight(main, rival)
