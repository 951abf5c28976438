"""Which terms are allowed but look like a slip, such as a price of 21 for 0.21."""

from decimal import Decimal

from gogh_web.energy.tariffs.terms import Terms, plain

# Nearly every site pays from 0.01 to 1.5 euros for a kWh.
LOWEST_EUR, HIGHEST_EUR = Decimal("0.01"), Decimal("1.5")
LARGEST_CHANGE = 5
# Below this, a carbon intensity was probably given in kilograms.
LOWEST_CARBON_G = 5

# Roughly how much of a currency a euro buys, from a language model's memory. A figure that is
# wrong by half changes little, and none is ever used to convert money.
_PER_EURO = {
    currency: Decimal(units)
    for units, currencies in {
        "0.4": "BHD KWD OMR",
        "1": "CHF EUR GBP JOD USD",
        "1.7": "AUD AZN BAM BGN CAD NZD SGD",
        "4": "AED BYN GEL ILS MYR PEN PLN QAR RON SAR TND",
        "7": "BRL CNY DKK HKD",
        "11": "MAD NOK SEK",
        "22": "CZK MDL MXN ZAR",
        "40": "THB TRY TWD UAH UYU",
        "60": "EGP MKD PHP",
        "100": "ALL INR RSD RUB",
        "160": "BDT DZD ISK JPY KES NPR",
        "400": "AMD HUF LKR PKR",
        "550": "CRC KZT XAF XOF",
        "1400": "ARS CLP IQD KRW NGN",
        "4000": "COP MNT TZS UGX",
        "8000": "PYG",
        "16000": "IDR UZS",
        "28000": "VND",
    }.items()
    for currency in currencies.split()
}


def doubts(terms: Terms, earlier: Terms | None = None) -> list[str]:
    """A sentence for each. `earlier` are the terms that these follow. Free energy is no slip."""
    currency = terms.currency.upper()
    found = [_about_price(price, currency) for price in sorted(terms.prices) if price]
    if earlier and earlier.currency == currency and not any(found):
        found.append(_about_change(terms.price_per_kwh, earlier.price_per_kwh, currency))
    if (carbon_g := terms.carbon_g_per_kwh) and carbon_g < LOWEST_CARBON_G:
        found.append(
            f"{plain(carbon_g)} g of CO2 per kWh is unusually low. "
            f"Did you mean {plain(carbon_g * 1000)} g?"
        )
    return [doubt for doubt in found if doubt]


def _about_price(price: Decimal, currency: str) -> str:
    if currency not in _PER_EURO:
        return ""
    lowest, highest = LOWEST_EUR * _PER_EURO[currency], HIGHEST_EUR * _PER_EURO[currency]
    if lowest <= price <= highest:
        return ""
    sentence = (
        f"{plain(price)} {currency} per kWh is unusually {'low' if price < lowest else 'high'}."
    )
    # Cents for a price, the price of a MWh, or a thousands mark taken for a decimal one.
    for meant in (price / 100, price / 1000, price / 10, price * 100, price * 1000):
        if 5 * lowest <= meant <= highest:
            return f"{sentence} Did you mean {plain(meant)}?"
    return sentence


def _about_change(price: Decimal, earlier: Decimal, currency: str) -> str:
    if not price or not earlier or _about_price(earlier, currency):
        return ""
    if max(price / earlier, earlier / price) < LARGEST_CHANGE:
        return ""
    return f"{plain(price)} {currency} per kWh is far from the present {plain(earlier)} {currency}."
