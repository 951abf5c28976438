"""Writes quantities for people, the same way in a terminal and on a page.

A missing reading is "unknown", never zero.
"""

from __future__ import annotations

import math

UNKNOWN = "unknown"
KWH_J = 3.6e6
_ENERGY_UNITS_J = (("MWh", 3.6e9), ("kWh", KWH_J), ("Wh", 3.6e3))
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


def energy_unit(energy_j: float) -> tuple[str, float]:
    """The name of the unit that suits this much, and its size in joules."""
    fitting = (unit for unit in _ENERGY_UNITS_J if abs(energy_j) >= unit[1])
    return next(fitting, _ENERGY_UNITS_J[-1])


def energy(energy_j: float | None, like_j: float | None = None) -> str:
    """In the unit that suits `like_j`, which is the largest figure of a table or a sentence."""
    if energy_j is None:
        return UNKNOWN
    name, size_j = energy_unit(like_j or energy_j)
    return quantity(energy_j / size_j, name)


def energy_range(low_j: float, high_j: float, like_j: float | None = None) -> str:
    name, size_j = energy_unit(like_j or max(abs(low_j), abs(high_j)))
    ends = dict.fromkeys(number(end_j / size_j) for end_j in (low_j, high_j))
    return f"{' to '.join(ends)} {name}"


def saving_range(low_j: float, high_j: float, like_j: float | None = None) -> str:
    """As in "2 to 5 kWh less". A negative saving is "more"."""
    if low_j >= 0:
        return f"{energy_range(low_j, high_j, like_j)} less"
    if high_j <= 0:
        return f"{energy_range(abs(high_j), -low_j, like_j)} more"
    like_j = like_j or max(-low_j, high_j)
    return f"{energy(-low_j, like_j)} more to {energy(high_j, like_j)} less"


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
