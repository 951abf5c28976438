"""The price of a kWh that the site's tariff gives a plan."""

from gogh_web.energy import tariffs
from scheduler.formats.numbers import may_be_one_currency


def site_price(currency: str) -> tuple[float | None, list[str]]:
    """The price, with the PUE, and a note that says where it is from or why there is none."""
    if not (tariff := tariffs.current() or next(iter(tariffs.pending()), None)):
        return None, []
    terms = tariff.terms
    if not may_be_one_currency(terms.currency, currency):
        note = (
            f"Electricity is left out: the site's tariff is in {terms.currency}, and the prices "
            f"are in {currency}. Give the price of a kWh in {currency}."
        )
        return None, [note]
    price = float(terms.mean_price_per_kwh * terms.pue)
    mean = " on average over a week" if terms.bands else ""
    note = (
        f"Electricity costs {price:.6g} {terms.currency} per kWh: the site's tariff of "
        f"{float(terms.mean_price_per_kwh):.6g}{mean}, times its PUE of {tariffs.plain(terms.pue)}."
    )
    if not currency:
        note += f" The prices name no currency, so they are taken to be in {terms.currency}."
    return price, [note]
