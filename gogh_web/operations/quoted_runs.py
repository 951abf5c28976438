"""Sets an earlier run against the place where a job would run: its speed and its draw there."""

from gogh_web.allocation.prospects import Prospect, Prospects
from gogh_web.catalog.earlier_runs import EarlierRun
from scheduler.catalog import Source
from scheduler.estimates import Range
from scheduler.estimation.whole_runs import Run, unread_slowdown

_UNCHANGED = Range(1.0, 1.0, 1.0)


def set_against(run: EarlierRun, prospect: Prospect, found: Prospects) -> Run:
    estimate = prospect.estimate
    active_w = None if run.mean_power_w is None else max(0.0, run.mean_power_w - run.idle_power_w)
    is_comparable = run.unit == estimate.unit and estimate.source not in (Source.P1, Source.PRIOR)
    if run.throughput and run.work and is_comparable:
        had_speed, steady_s = True, run.work / run.throughput
        steady_w = run.steady_power_w and max(0.0, run.steady_power_w - run.idle_power_w)
        slowdown, new_w = _by_speed(run, run.throughput, steady_w, prospect)
        active_w = None if steady_w is None else active_w
    else:
        had_speed, steady_s = False, max(0.0, run.duration_s - run.start_s)
        steady_w = active_w
        slowdown, new_w = _by_other_workloads(run, active_w, prospect, found)
    # A workload is profiled once, so the next run loses no time to that.
    lost_s = min(run.probe_loss_s, max(0.0, run.duration_s - steady_s)) * found.is_profiled
    return Run(
        duration_s=run.duration_s - lost_s,
        steady_s=steady_s,
        start_s=run.start_s,
        active_w=active_w,
        steady_w=steady_w or 0.0,
        scale=run.scale,
        slowdown=slowdown,
        new_w=new_w,
        had_speed=had_speed,
    )


def _by_speed(
    run: EarlierRun, throughput: float, steady_w: float | None, prospect: Prospect
) -> tuple[Range, Range]:
    """In the very setting, a whole run's means are better than the Catalog's last few rows."""
    estimate = prospect.estimate
    is_there = _is_on(run, prospect) and run.limits_w == {prospect.power_limit_w}
    if is_there and steady_w is not None and not (prospect.depends_on_host or prospect.shares_gpu):
        return _UNCHANGED, Range(steady_w, steady_w, steady_w)
    speeds = estimate.throughput, estimate.high, estimate.low
    expected, low, high = (throughput / speed for speed in speeds)
    if not (_is_on(run, prospect) or estimate.source.is_observed):
        # Its speed may not depend on its GPU at all, which only a run there would show.
        low, high = min(low, 1.0), max(high, 1.0)
    return Range(expected, low, high), _active_w(prospect)


def _by_other_workloads(
    run: EarlierRun, active_w: float | None, prospect: Prospect, found: Prospects
) -> tuple[Range, Range]:
    """With no speed of its own, only the ratios between two types' estimates mean anything."""
    guessed_w = _active_w(prospect)
    if _is_on(run, prospect):
        return _UNCHANGED, guessed_w if active_w is None else Range(active_w, active_w, active_w)
    then, now = found.unlimited.get(run.gpu_type), found.unlimited[prospect.gpu_type]
    ratio = then.throughput / now.throughput if then and then.throughput and now.throughput else 1.0
    slowdown = unread_slowdown(ratio * run.gpus / prospect.gpus) if run.used_gpu else _UNCHANGED
    if active_w is None or then is None or then.power_w <= run.idle_power_w:
        return slowdown, guessed_w
    share = active_w / (then.power_w - run.idle_power_w)
    return slowdown, Range(
        share * guessed_w.expected, share * guessed_w.low, share * guessed_w.high
    )


def _is_on(run: EarlierRun, prospect: Prospect) -> bool:
    return (run.gpu_type, run.gpus) == (prospect.gpu_type, prospect.gpus)


def _active_w(prospect: Prospect) -> Range:
    estimate = prospect.estimate
    powers_w = estimate.power_w, estimate.power_low_w, estimate.power_high_w
    return Range(*(max(0.0, power_w - prospect.idle_power_w) for power_w in powers_w))
