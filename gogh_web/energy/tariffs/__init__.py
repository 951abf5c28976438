"""The site's tariffs: their terms, when each holds, and corrections of the past.

Callers check that the actor is an admin. No actor means `gogh-server`.
"""

from gogh_web.energy.pricing import Band
from gogh_web.energy.tariffs.terms import TariffError, Terms, describe, describe_times, plain
from gogh_web.energy.tariffs.timeline import (
    DatedTariff,
    add,
    current,
    during,
    history,
    pending,
    start_shown,
    withdraw,
)

__all__ = [
    "Band",
    "DatedTariff",
    "TariffError",
    "Terms",
    "add",
    "current",
    "describe",
    "describe_times",
    "during",
    "history",
    "pending",
    "plain",
    "start_shown",
    "withdraw",
]
