"""Writes energy, cost and CO2 for bills, to a table's decimal places. Unknown is never zero."""

from datetime import datetime
from decimal import Decimal

from django import template
from django.utils import timezone
from django.utils.html import format_html, format_html_join

from gogh_common.quantities import KWH_J
from gogh_web.energy import tariffs
from gogh_web.energy.figures import Amount
from gogh_web.ui.parts.columns import Columns
from gogh_web.ui.templatetags.quantities import UNKNOWN, fill, kwh, number

register = template.Library()
register.filter("band_times", tariffs.describe_times)
register.filter("exact", lambda number: tariffs.plain(Decimal(str(number))))
register.filter("in_words", tariffs.describe)


@register.filter
def cost(amount: Amount, columns: Columns) -> str:
    """With its currencies. Sums in different ones are never added."""
    sums = (f"{one.amount:z,.{columns.cost_places}f} {one.currency}" for one in amount.costs)
    return " + ".join(sums).replace("-", "−") or UNKNOWN


@register.filter
def own_cost(amount: Amount) -> str:
    """For an amount that stands in no column with others of its size."""
    return cost(amount, Columns.fitting(amount)) if amount.costs else "unpriced"


@register.filter
def checkable_kwh(amount: Amount, columns: Columns) -> str:
    """With enough places that multiplying it out gives the cost that is printed."""
    return f"{amount.energy_j / KWH_J:,.{max(4, columns.kwh_places + 1)}f}"


@register.simple_tag
def figures(amount: Amount, columns: Columns, nothing: str = UNKNOWN) -> str:
    """A row's cells. There is no column for a cost or for CO2 that is unknown throughout."""
    total = columns.total
    cells = [f"{amount.energy_j / KWH_J:,.{columns.kwh_places}f}"]
    if total.costs:
        text = cost(amount, columns) if amount.costs else "unpriced"
        in_heading = f" {total.costs[0].currency}" if len(total.costs) == 1 else ""
        cells.append(text.removesuffix(in_heading))
    if total.co2_kg is not None:
        co2_kg = amount.co2_kg
        cells.append(UNKNOWN if co2_kg is None else f"{co2_kg:,.{columns.co2_places}f}")
    if not amount.energy_mj:
        cells = [nothing, *[""] * (len(cells) - 1)]
    look = "number" if amount.energy_mj else "number muted"
    return format_html_join("", '<td class="{}">{}</td>', ((look, cell) for cell in cells))


@register.simple_tag
def bar(whole_j: float, **uses_j: float) -> str:
    used = {use: energy_j for use, energy_j in uses_j.items() if energy_j}
    parts = format_html_join(
        "",
        '<span style="--colour: var(--{0}); width: {1}" title="{0}: {2}"></span>',
        ((use, fill(energy_j, whole_j), kwh(energy_j)) for use, energy_j in used.items()),
    )
    return format_html('<div class="uses">{}</div>', parts)


@register.filter
def mass(mass_kg: float | None) -> str:
    if mass_kg is None:
        return UNKNOWN
    unit, size_kg = ("t", 1e3) if mass_kg >= 1e4 else ("kg", 1) if mass_kg >= 1 else ("g", 1e-3)
    return f"{number(mass_kg / size_kg)} {unit}"


@register.filter
def unsigned(figure: float) -> float:
    return abs(figure)


@register.filter
def minute(at: datetime) -> str:
    return f"{timezone.localtime(at):%Y-%m-%d %H:%M}"
