"""Sets what the agent reported against independent figures. Each comparison is a list of rows."""

from collections.abc import Iterable, Sequence

from benchmarks.real_gpu_run.trials import Job, Run
from gogh_common.protocol import SpeedSample, SpeedSource

Row = dict[str, str | float | None]


def energy(runs: Sequence[Run]) -> list[Row]:
    return [
        {
            "job": str(run.job),
            "metered, J": (metered_j := _metered_j(run)),
            "integrated power, J": run.card["integrated_j"],
            "counter, J": run.card["counter_j"],
            "error, %": _error_percent(metered_j, run.card["integrated_j"]),
        }
        for run in _alone(runs).values()
    ]


def speed(runs: Sequence[Run]) -> list[Row]:
    """Traffic has no unit in steps, so the unstarved job's gigabytes for a step convert it."""
    alone = _alone(runs)
    full = alone.get(Job(silent=True))
    full_gb_s = _speed(full, SpeedSource.COUNTERS)
    steps_per_gb = full.own["steps_per_s"] / full_gb_s if full and full_gb_s else None
    rows: list[Row] = []
    for job in sorted((job for job in alone if not job.silent), key=_falling_supply):
        logged, silent = alone[job], alone.get(job._replace(silent=True))
        from_log, gb_s = _speed(logged, SpeedSource.OUTPUT), _speed(silent, SpeedSource.COUNTERS)
        from_counters = gb_s * steps_per_gb if gb_s and steps_per_gb else None
        rows.append(
            {
                "job": str(job),
                "own clock, steps/s": logged.own["steps_per_s"],
                "from the log": from_log,
                "log's error, %": _error_percent(from_log, logged.own["steps_per_s"]),
                "silent job's clock": silent.own["steps_per_s"] if silent else None,
                "traffic, GB/s": gb_s,
                "from counters": from_counters,
                "against the log, %": _error_percent(from_counters, from_log),
            }
        )
    return rows


def memory(runs: Sequence[Run]) -> list[Row]:
    """The agent's figure includes CUDA's context, and torch's does not."""
    rows: dict[tuple[str, bool], Row] = {}
    for run in (run for run in runs if not run.failure):
        seen_gb, own_gb = run.report.peak_gpu_memory_gb, run.own.get("peak_reserved_gb")
        row: Row = {
            "job": run.job.model + ", sharing" * bool(run.partner),
            "agent's peak, GB": seen_gb,
            "torch's peak reserved": own_gb,
            "reserved at its end": run.own.get("last_reserved_gb"),
            "peak allocated": run.own.get("peak_allocated_gb"),
            "difference, GB": seen_gb - own_gb if seen_gb and own_gb else None,
        }
        rows.setdefault((run.job.model, bool(run.partner)), row)
    return list(rows.values())


def sharing(runs: Sequence[Run], card_name: str) -> list[Row]:
    """The model is given each job's measured draw alone, as it would be on a live site."""
    alone_w = {job: _mean(run.speed_samples, "power_w") for job, run in _alone(runs).items()}
    together: dict[tuple[Job, ...], list[SpeedSample]] = {}
    for run in runs:
        if run.partner and not run.failure:
            pair = tuple(sorted((run.job, run.partner), key=_falling_supply))
            together.setdefault(pair, []).extend(one for one in run.speed_samples if one.partner)
    rows: list[Row] = []
    for (first, second), speed_samples in together.items():
        first_w, second_w = alone_w.get(first), alone_w.get(second)
        measured_w = _mean(speed_samples, "power_w")
        model_w = _modelled_w(card_name, first_w, second_w) if first_w and second_w else None
        rows.append(
            {
                "jobs": f"{first} + {second}",
                "first alone, W": first_w,
                "second alone, W": second_w,
                "together, W": measured_w,
                "model, W": model_w,
                "model's error, %": _error_percent(model_w, measured_w),
            }
        )
    return rows


def _modelled_w(card_name: str, first_w: float, second_w: float) -> float | None:
    try:
        from scheduler.estimation.data.priors import Place, Priors
        from scheduler.hardware import gpu_type_of
    except ImportError:  # They need numpy, and torch does not.
        return None
    return Priors([]).shared_power_w(Place(gpu_type_of(card_name)), first_w, second_w)


def _alone(runs: Sequence[Run]) -> dict[Job, Run]:
    return {run.job: run for run in runs if not run.partner and not run.failure}


def _falling_supply(job: Job) -> tuple[str, int]:
    return job.model, -job.percent


def _metered_j(run: Run) -> float | None:
    return sum(run.report.energy_mj.values()) / 1000 or None


def _speed(run: Run | None, source: SpeedSource) -> float | None:
    if run is None:
        return None
    kept = (one for one in run.speed_samples if one.series not in run.report.withdrawn_series)
    return _mean((one for one in kept if one.source == source), "throughput")


def _mean(speed_samples: Iterable[SpeedSample], name: str) -> float | None:
    known = [(getattr(one, name), one.duration_s) for one in speed_samples if getattr(one, name)]
    total_s = sum(duration_s for _, duration_s in known)
    return sum(value * duration_s for value, duration_s in known) / total_s if known else None


def _error_percent(value: float | None, reference: float | None) -> float | None:
    return 100 * (value / reference - 1) if value and reference else None
