"""Writes quantities for people, the same way in a terminal and on a page.

A missing reading is "unknown", never zero.
"""

from __future__ import annotations

import math

UNKNOWN = "unknown"
_ENERGY_UNITS_J = (("MWh", 3.6e9), ("kWh", 3.6e6), ("Wh", 3.6e3))
_TIME_UNITS_S = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def number(value: float | None) -> str:
    """Three significant digits, or all the whole ones."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    if not 1e-6 <= abs(value) < 1e12:
        return f"{value:.3g}"
    decimals = max(0, 2 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def quantity(value: float | None, unit: str) -> str:
    return UNKNOWN if value is None else f"{number(value)} {unit}"


def size(size_gb: float | None) -> str:
    if size_gb is not None and size_gb < 1:
        return quantity(size_gb * 1024, "MB")
    return quantity(size_gb, "GB")


def speed(throughput: float | None, unit: str | None) -> str:
    return quantity(throughput, f"{unit or 'steps'}/s")


def energy(energy_j: float | None) -> str:
    if energy_j is None:
        return UNKNOWN
    fitting = (unit for unit in _ENERGY_UNITS_J if energy_j >= unit[1])
    name, size_j = next(fitting, _ENERGY_UNITS_J[-1])
    return quantity(energy_j / size_j, name)


def duration(duration_s: float | None) -> str:
    """The two largest units, as in "3 h 20 min". Below 10 seconds, it has tenths."""
    if duration_s is None or not math.isfinite(duration_s):
        return UNKNOWN
    if duration_s < 10:
        return f"{max(0, round(duration_s, 1)):g} s"
    left_s = round(duration_s)
    words: list[str] = []
    for name, size_s in _TIME_UNITS_S:
        count, left_s = divmod(left_s, size_s)
        if count or words:
            words.append(f"{count:,} {name}" if count else "")
    return " ".join(words[:2]).strip()
