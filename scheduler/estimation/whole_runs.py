"""A job's time and energy from start to end. Importing it loads no torch.

An earlier run of its command is split into steady steps, start-up and the rest, such as validation.
Each part is carried over to the new setting and the new amount of work.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from scheduler.estimates import Estimate, Range

# How much like runs differ, which counts as one run beside those that were seen.
_USUAL_SCATTER = 0.025
_USUAL_JITTER_S = 0.3
# Student's t for an 80% interval, by the number of runs.
_STUDENT_80 = (3.08, 1.89, 1.64, 1.53, 1.48)
# With no run to go by, the interval leaves room for this much beside the steps.
_UNSEEN_START_S = 30.0
_UNSEEN_SHARE = 0.15
# How far the ratio of two types' speeds may be off, for a job whose speed was never read.
_UNREAD_DOUBT = 1.6
# With no speed, this much of a run may be start-up that looked like work.
_UNREAD_START_SHARE = 0.3
_LEAST_ACTIVE_W = 5.0
# From a change of the power limit to the round that has seen its first speed.
_TRIAL_S = 6.0


class Totals(NamedTuple):
    """Each with its 80% interval."""

    duration_s: Range
    energy_j: Range


@dataclass(frozen=True)
class Place:
    """Where the job would run. `most_power_w` is the power limit, be it the card's default."""

    estimate: Estimate
    gpus: int
    idle_power_w: float
    most_power_w: float | None


@dataclass(frozen=True)
class Run:
    """An earlier run, set against a place. Watts are one GPU's, above idle.

    It spent `steady_s` on steps, at `steady_w`, and `start_s` before them. `active_w` is its mean
    from start to end, or None if that is not known. The new job has `scale` times its work. In the
    place, a step takes `slowdown` times as long, and draws `new_w`.
    """

    duration_s: float
    steady_s: float
    start_s: float
    active_w: float | None
    steady_w: float
    scale: float
    slowdown: Range
    new_w: Range
    had_speed: bool


class _Guess(NamedTuple):
    """One reading of a run. Its time beside the steps is `fixed_s`, or grows with the work."""

    steady_s: float
    fixed_s: float
    slowdown: float
    rest_slowdown: float
    new_w: float


def of_steps(work: float, place: Place) -> Totals:
    """For a command that has not run, so that only its steps can be foreseen."""
    estimate = place.estimate
    longest_s = (1 + _UNSEEN_SHARE) * work / estimate.low + _UNSEEN_START_S
    times_s = work / estimate.throughput, work / estimate.high, longest_s
    # The interval is the duration's. Power is known far better, and rises with speed.
    draw_w = place.gpus * estimate.power_w
    return Totals(Range(*times_s), Range(*(time_s * draw_w for time_s in times_s)))


def of_runs(runs: Sequence[Run], place: Place) -> Totals:
    """The newest run comes first. Of two it alone is believed, since a first run starts cold."""
    expected = [_carry_over(run, _best_guess(run), place) for run in runs]
    others = [_carry_over(runs[0], guess, place) for guess in _other_guesses(runs[0])]
    durations_s, energies_j = zip(*expected, strict=True)
    other_s, other_j = zip(*others, strict=True)
    jitter = _USUAL_JITTER_S / max(durations_s[0], _USUAL_JITTER_S)
    return Totals(_range(durations_s, other_s, jitter), _range(energies_j, other_j, jitter))


def shares_of_work(durations_s: Sequence[Range]) -> list[float]:
    """A job with these durations at several power limits tries each in turn, and keeps the last."""
    shares: list[float] = []
    for duration_s in durations_s[:-1]:
        shares.append(min(1 - sum(shares), _TRIAL_S / max(duration_s.expected, _TRIAL_S)))
    return [*shares, 1 - sum(shares)]


def blended(totals: Sequence[Range], shares: Sequence[float]) -> Range | None:
    """Any trial may turn out best and be kept, so the interval reaches to each."""
    if not totals:
        return None
    expected = [each.expected for each in totals]
    low, high = min(totals[-1].low, *expected), max(totals[-1].high, *expected)
    return Range(fmean(expected, shares), low, high)


def unread_slowdown(ratio: float) -> Range:
    """On another type, by the `ratio` of other workloads. This one may not depend on its GPU."""
    return Range(ratio, min(1.0, ratio / _UNREAD_DOUBT), max(1.0, ratio * _UNREAD_DOUBT))


def _best_guess(run: Run) -> _Guess:
    """The rest is partly validation, which slows as the steps do, and partly the host's work."""
    slowdown, fixed_s = run.slowdown.expected, min(run.start_s, _beside_s(run, run.steady_s))
    return _Guess(run.steady_s, fixed_s, slowdown, math.sqrt(slowdown), run.new_w.expected)


def _other_guesses(run: Run) -> list[_Guess]:
    """Each doubt by itself, at either end."""
    best = _best_guess(run)
    steady_s = run.steady_s * (1 if run.had_speed else 1 - _UNREAD_START_SHARE)
    return [
        best._replace(slowdown=run.slowdown.low),
        best._replace(slowdown=run.slowdown.high),
        best._replace(rest_slowdown=1.0),
        best._replace(rest_slowdown=best.slowdown),
        best._replace(fixed_s=best.fixed_s / 2),
        best._replace(steady_s=steady_s, fixed_s=_beside_s(run, steady_s)),
        best._replace(new_w=run.new_w.low),
        best._replace(new_w=run.new_w.high),
    ]


def _beside_s(run: Run, steady_s: float) -> float:
    return max(0.0, run.duration_s - steady_s)


def _carry_over(run: Run, guess: _Guess, place: Place) -> tuple[float, float]:
    """The duration, and the energy of all the GPUs."""
    beside_s = _beside_s(run, guess.steady_s)
    steps_s = guess.steady_s * run.scale * guess.slowdown
    new_beside_s = guess.fixed_s + (beside_s - guess.fixed_s) * run.scale * guess.rest_slowdown
    beside_j = guess.new_w * new_beside_s
    if run.active_w is not None:
        # The GPU is taken to be as busy beside the steps as it was then.
        then_j = run.active_w * run.duration_s - run.steady_w * guess.steady_s
        stretch = new_beside_s / beside_s if beside_s else 1.0
        draw = max(guess.new_w, _LEAST_ACTIVE_W) / max(run.steady_w, _LEAST_ACTIVE_W)
        beside_j = max(0.0, then_j) * stretch * draw
    duration_s = steps_s + new_beside_s
    energy_j = place.idle_power_w * duration_s + guess.new_w * steps_s + beside_j
    if place.most_power_w:
        energy_j = min(energy_j, place.most_power_w * duration_s)
    return duration_s, place.gpus * energy_j


def _range(by_run: Sequence[float], others: Sequence[float], jitter: float) -> Range:
    """`others` are for the first run. Their doubts and the runs' scatter are independent."""
    count = len(by_run)
    believed = by_run[: count - 1 + count % 2]
    expected = median(believed)
    if min(*by_run, *others) <= 0:
        return Range(expected, 0.0, max(*by_run, *others))
    squares = sum(math.log(value / expected) ** 2 for value in by_run)
    variance = (_USUAL_SCATTER**2 + jitter**2 + squares) / count * (1 + 1 / len(believed))
    scatter = _STUDENT_80[min(count, len(_STUDENT_80)) - 1] * math.sqrt(variance)
    shifts = [math.log(value / by_run[0]) for value in others]
    down = math.hypot(scatter, *(shift for shift in shifts if shift < 0))
    up = math.hypot(scatter, *(shift for shift in shifts if shift > 0))
    return Range(expected, expected * math.exp(-down), expected * math.exp(up))
