"""Reads numbers and amounts of money, written with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from unicodedata import category, normalize

# The decimal marks, by the names that files and options give them.
DECIMAL_MARKS = {"point": ".", "comma": ","}

# Spaces of any width and apostrophes only ever separate thousands.
_SPACER = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
# Digits before an exponent are never grouped, so 1.599E+03 reads one way.
_EXPONENT = r"[eE][+-]?\d+"
_WRITTEN_WITH = {
    ".": re.compile(
        r"[+-]?([1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?" rf"|(\d+(\.\d*)?|\.\d+)({_EXPONENT})?)"
    ),
    ",": re.compile(rf"[+-]?([1-9]\d{{0,2}}(\.\d{{3}})+(,\d*)?|(\d+(,\d*)?|,\d+)({_EXPONENT})?)"),
}
_THOUSANDS_MARK = {".": ",", ",": "."}
# A dash in place of the cents, as in "1.299,-".
_NO_CENTS = re.compile(r"(?<=\d)([.,]) ?[-–—]{1,2}$")
_MULTIPLE = re.compile(r"(?<=\d) ?(k|m|million)$", re.IGNORECASE)
_USUAL_CODES = ("usd", "eur", "gbp", "chf")  # these may be in lower case too
_CURRENCY = re.compile(
    r"(?<![a-zA-Z])(?![KM]\$)[A-Z]{1,2}\$|[$£¥฿\u20a0-\u20c0円元원]"
    # A code, unless the three capitals are a word of a heading, or mean thousands or millions.
    r"|(?<![a-zA-Z])(?:(?!GPU|PER|NET|VAT|TAX|TSD|TYS|MIO|MIL|MLN)[A-Z]{3}"
    rf"|(?i:{'|'.join(_USUAL_CODES)}|euro|kr|zł|kč|ft|lei|fr|rs|rp|rm)\.?)(?![a-zA-Z])"
)
# The currencies that a sign may stand for.
_SIGNS = {
    **{"$": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP", "£": "GBP EGP", "¥": "JPY CNY"},
    **{"us$": "USD", "c$": "CAD", "ca$": "CAD", "a$": "AUD", "au$": "AUD", "nz$": "NZD"},
    **{"s$": "SGD", "hk$": "HKD", "nt$": "TWD", "r$": "BRL", "€": "EUR", "euro": "EUR"},
    **{"円": "JPY", "元": "CNY TWD", "₩": "KRW", "원": "KRW", "₹": "INR", "₽": "RUB", "₺": "TRY"},
    **{"₪": "ILS", "₴": "UAH", "₫": "VND", "฿": "THB", "kr": "SEK NOK DKK ISK", "zł": "PLN"},
    **{"kč": "CZK", "ft": "HUF", "lei": "RON", "fr": "CHF", "rs": "INR PKR LKR NPR"},
    **{"rp": "IDR", "rm": "MYR", "rmb": "CNY"},
}
_PER_HOUR = re.compile(r"(/|\bper\b) ?(gpu[- /]?)?(hour|hr|h|std)\b\.?|\bhourly\b", re.IGNORECASE)
_PER_PIECE = re.compile(r"(/|\bper\b) ?(gpu|card|unit|piece)\b|\beach\b", re.IGNORECASE)


class NumberError(ValueError):
    """The message completes a sentence that begins with the value."""


class AmbiguousNumberError(NumberError):
    """The value depends on the decimal mark, which is not known."""


@dataclass(frozen=True, slots=True)
class MoneyText:
    """A price or its heading, taken apart. `rest` lacks the currencies and any `per hour`."""

    rest: str
    currencies: tuple[str, ...]
    is_hourly: bool


def decimal_mark_of(cells: Iterable[str]) -> str | None:
    """The decimal mark that a file's numbers show. None if they show neither, or both."""
    readings = (_readings(cell) for cell in cells if "," in cell or "." in cell)
    marks = {mark for each in readings if len(each) == 1 for mark in each}
    return marks.pop() if len(marks) == 1 else None


def parse_number(text: str, decimal_mark: str | None, *, whole: bool = False) -> float:
    """A finite number of at least 0. `decimal_mark` settles a text that reads both ways."""
    readings = _readings(text)
    if not readings:
        raise NumberError("is not a number")
    if whole:
        readings = {mark: value for mark, value in readings.items() if value.is_integer()}
        if not readings:
            raise NumberError("is not a whole number")
    low, high = min(readings.values()), max(readings.values())
    if low < 0:
        raise NumberError("is negative")
    if math.isinf(high):
        raise NumberError("is too large")
    if low == high:
        return abs(low)
    if decimal_mark is None:
        plain = f"{low:.12g}" if low.is_integer() else f"{low:.4f}"
        raise AmbiguousNumberError(
            f"could be {low:.12g} or {high:.12g}: write {plain} or {high:.12g}"
        )
    return readings[decimal_mark]


def parse_typed(text: str, least: float = 0, most: float = math.inf) -> float:
    """A number from a form or an option. `5.000` reads both ways, unless the bounds rule one out.

    The bounds are those of a likely value, and refuse nothing.
    """
    likely = [mark for mark, value in _readings(text.strip()).items() if least <= value <= most]
    return parse_number(text.strip(), likely[0] if len(likely) == 1 else None)


def typed_form(value: float) -> str:
    """What a field shows, so that it reads back one way: 200, and 1.1250 for 1.125."""
    text = f"{value:.15g}"
    return f"{text}0" if is_ambiguous(text) else text


def may_be_one_currency(first: str, second: str) -> bool:
    """Of two signs or codes: `$` may be USD or CAD, but not `€`. An empty one may be any."""
    ours, theirs = ({*_SIGNS.get(name.lower(), name.upper()).split()} for name in (first, second))
    return not (ours and theirs) or bool(ours & theirs)


def is_ambiguous(text: str) -> bool:
    """Whether the value depends on the decimal mark, as that of 1.599 does."""
    return len({*_readings(text).values()}) > 1


def split_money(text: str) -> MoneyText:
    """Take apart a cell such as `$2.49/h` or `1.299,- €`, or a heading such as `Price (EUR)`."""
    text, hours = _PER_HOUR.subn(" ", _plain_forms(text).removeprefix("'"))
    text = _PER_PIECE.sub(" ", text)
    names = (name.removesuffix(".") for name in _CURRENCY.findall(text))
    currencies = tuple(name.upper() if name.lower() in _USUAL_CODES else name for name in names)
    # The ¤ keeps a currency in mid-number, as in 1€599, from passing for a thousands space.
    rest = re.sub(r"^([-+−]) ?¤ ?", r"\1", _CURRENCY.sub("¤", text).strip("¤ "))
    return MoneyText(_NO_CENTS.sub(r"\g<1>00", rest), currencies, hours > 0)


def parse_money(text: str) -> float:
    """An amount as a person types it: `50,000`, `€50.000,00`, `$50 000`, `50k` or `2.5`."""
    money = split_money(text)
    digits = money.rest
    if multiple := _MULTIPLE.search(digits):
        exponent = "e3" if multiple[1].lower() == "k" else "e6"
        factor = parse_number(digits[: multiple.start()], None)
        return parse_number(f"{factor:f}{exponent}", None)
    if money.is_hourly:
        return parse_number(digits, None)
    if digits.endswith(".000") and {"€", "EUR"} & {*money.currencies}:
        return parse_number(digits, ",")
    return parse_number(digits, "." if "," in digits else None)


def format_number(value: float | None) -> str:
    """The shortest text that reads back as the same number; empty for None."""
    return "" if value is None else repr(float(value)).removesuffix(".0")


def _plain_forms(text: str) -> str:
    """Full-width digits and signs as plain ones. Raised digits stay, or 10³ would become 103."""
    if text.isascii() or any(category(character) == "No" for character in text):
        return text
    return normalize("NFKC", text)


def _readings(text: str) -> dict[str, float]:
    """The text's value under each decimal mark that it can have been written with."""
    text = _plain_forms(text).removeprefix("'").replace("−", "-")
    text = _SPACER.sub("", text)
    return {
        mark: float(text.replace(_THOUSANDS_MARK[mark], "").replace(mark, "."))
        for mark, pattern in _WRITTEN_WITH.items()
        if pattern.fullmatch(text)
    }
