"""Describes a simulated node to its agent: the cards, and what workloads really do on them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from scheduler.catalog import Observation, Setting, Workload
from scheduler.simulation.analytical import simulated_spec

FORMAT = 1

# Where the truth has no watts, a card is modelled at this share of its range from idle to limit.
_POWER_SHARE_ALONE = 0.7
_POWER_SHARE_SHARED = 0.85


def describe_node(gpu_counts: Mapping[str, int], truth: Sequence[Observation]) -> dict[str, Any]:
    """The JSON document that a simulated agent reads."""
    rows = _default_rows([row for row in truth if row.setting.gpu_type in gpu_counts])
    return {
        "format": FORMAT,
        "gpus": [
            dict(card)
            for gpu_type, count in gpu_counts.items()
            for card in [_card(gpu_type, rows)] * count
        ],
        "truth": [_truth_entry(row) for row in rows],
    }


def _default_rows(truth: Sequence[Observation]) -> list[Observation]:
    """Per setting, the newest row of those nearest to the default cores and memory."""
    chosen: dict[tuple[object, ...], Observation] = {}
    for row in truth:
        setting = row.setting
        place = (setting.gpu_type, setting.gpus, setting.spread, setting.power_limit_w)
        key = (_name(setting.workload), _name(setting.partner), *place)
        if key not in chosen or _nearness(setting) >= _nearness(chosen[key].setting):
            chosen[key] = row
    return list(chosen.values())


def _name(workload: Workload | None) -> tuple[str, int] | None:
    return (workload.model, workload.batch_size) if workload else None


def _nearness(setting: Setting) -> list[float]:
    limits = (setting.cpus, setting.memory_gb)
    return [math.inf if limit is None else limit for limit in limits]


def _card(gpu_type: str, rows: Sequence[Observation]) -> dict[str, Any]:
    spec = simulated_spec(gpu_type)
    own_rows = [row for row in rows if row.setting.gpu_type == gpu_type]
    # The truth outranks the specification: a card holds what was seen to run on it.
    peaks_gb = [row.gpu_memory_gb or 0 for row in own_rows if row.throughput > 0]
    limits_w = [row.setting.power_limit_w for row in own_rows if row.setting.power_limit_w]
    max_power_w = max([spec.tdp_w, *limits_w, *(row.power_w or 0 for row in own_rows)])
    # A card takes limits only where the truth says what they do.
    has_choice = len({row.setting.power_limit_w for row in own_rows}) > 1
    return {
        "gpu_type": gpu_type,
        "memory_gb": float(max([spec.memory_gb, *peaks_gb])),
        "idle_power_w": float(spec.idle_power_w),
        "max_power_w": float(max_power_w),
        "min_power_limit_w": float(min(limits_w)) if has_choice else None,
    }


def _truth_entry(row: Observation) -> dict[str, Any]:
    setting, partner = row.setting, row.setting.partner
    return {
        "model": setting.workload.model,
        "batch_size": setting.workload.batch_size,
        "gpu_type": setting.gpu_type,
        "gpus": setting.gpus,
        "spread": setting.spread,
        "power_limit_w": setting.power_limit_w,
        "partner_model": partner.model if partner else None,
        "partner_batch_size": partner.batch_size if partner else None,
        "throughput": row.throughput,
        "power_w": _modelled_power_w(row) if row.power_w is None else row.power_w,
        "gpu_memory_gb": row.gpu_memory_gb,
    }


def _modelled_power_w(row: Observation) -> float:
    spec = simulated_spec(row.setting.gpu_type)
    if row.throughput == 0:
        return float(spec.idle_power_w)
    share = _POWER_SHARE_SHARED if row.setting.partner else _POWER_SHARE_ALONE
    power_w = round(spec.idle_power_w + (spec.tdp_w - spec.idle_power_w) * share, 1)
    return min(power_w, row.setting.power_limit_w or power_w)
