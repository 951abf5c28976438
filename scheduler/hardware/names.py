"""Reads the names that drivers, shops and people give a card."""

import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, lru_cache

from scheduler.errors import InputError
from scheduler.hardware.specs import CARDS, SPECS, GpuSpec

MAX_GPU_TYPE_LENGTH = 64
MAX_GPUS_OF_A_TYPE = 1_000_000
# For a type that is not in the table of specifications.
_UNKNOWN_IDLE_POWER_W = 30.0

_BRAND_WORDS = {"nvidia", "geforce", "tesla"}
_BRAND = "|".join(sorted(_BRAND_WORDS))


def _words(name: str) -> list[str]:
    return [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in _BRAND_WORDS]


def _lookup_key(name: str) -> str:
    return re.sub(f"^({_BRAND})+", "", "".join(_words(name)))


_BY_KEY = {
    _lookup_key(name): spec for spec, aliases in CARDS.items() for name in (spec.name, *aliases)
}


_TRADEMARK = re.compile(r"[™®©]|\((tm|r)\)", re.IGNORECASE)
_MEMORY = re.compile(r"\b(\d{1,3}) ?(gb|gib|g)\b")
_FORM = re.compile(
    r"(?:\b|(?<=\d))(?:(pci) ?e(?:xpress)?(?: [345] 0| gen ?[345])?(?: x16)?|(sxm)\d?(?: ac)?|(nvl)"
    r"|(max) ?q|(server|workstation) edition)\b"
)
# The name of a card in one of these forms may give another form too, which then counts.
_WEAK_FORMS = {"pci", "workstation"}
# What shops add to a name that does not make it another card.
_SALES_WORDS = re.compile(
    r"\b(gpu|tensor core|graphics|card|accelerator|generation|gen|founders edition|fe|oc|ecc"
    r"|passive|active|(hbm|gddr)\d[ex]?|3e|pny|asus|msi|gigabyte|zotac|evga)\b"
    r"|(?:(?<=pro\d{4})|(?<=pro \d{4})) blackwell"
)


@dataclass(frozen=True, slots=True)
class Description:
    """What a name says of a card. `form` is such as `pci` or `sxm`, or empty if it does not say."""

    model: str
    memories_gb: frozenset[float]
    form: str


def tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", _TRADEMARK.sub(" ", name)).lower().split())


def describe(name: str) -> Description:
    text = " ".join(_words(name))
    memories_gb = frozenset(float(found[1]) for found in _MEMORY.finditer(text))
    forms = {found[found.lastindex or 0] for found in _FORM.finditer(text)}
    model = _SALES_WORDS.sub("", _FORM.sub("", _MEMORY.sub("", text)))
    return Description(_lookup_key(model), memories_gb, max(forms - _WEAK_FORMS or forms or {""}))


@cache
def descriptions_of(spec: GpuSpec) -> list[Description]:
    """One for each of its names, with all that is known of its memory and form."""
    own = [describe(name) for name in (spec.name, *CARDS[spec])]
    form = max(name.form for name in own) or ("sxm" if spec.tdp_w >= 700 else "pci")
    return [Description(name.model, name.memories_gb | {spec.memory_gb}, form) for name in own]


def _is_described(spec: GpuSpec, wanted: Description) -> bool:
    return any(
        own.model == wanted.model
        and wanted.memories_gb <= own.memories_gb
        and wanted.form in ("", own.form)
        for own in descriptions_of(spec)
    )


@lru_cache(maxsize=4096)
def find_spec(name: str) -> GpuSpec | None:
    """The card with this type name, alias, NVML name or shop's name, in any case and spacing."""
    name = tidy(name)
    if spec := _BY_KEY.get(_lookup_key(name)):
        return spec
    wanted = describe(name)
    cards = [spec for spec in SPECS if _is_described(spec, wanted)]
    if len(cards) == 1:
        return cards[0]
    # Among several, only an alias decides: "H100 80GB" says no more than "H100".
    sized = [f"{wanted.model}{memory_gb:g}gb" for memory_gb in wanted.memories_gb]
    usual = (_BY_KEY.get(key) for key in (*sized, wanted.model) if not wanted.form)
    return next((spec for spec in usual if spec in cards), None)


@lru_cache(maxsize=4096)
def similar_spec(name: str) -> GpuSpec | None:
    """The card, or else one of about its speed: for "A100 PCIe", "4090" or "a100-node7".

    Its memory and power may differ, so this is good for a guess at speed and for nothing else.
    """
    words = _words(tidy(name))
    if {"mig", "laptop", "mobile"} & set(words) or re.search(r"\dg\.\d+gb", name.lower()):
        return find_spec(name)
    for count in range(len(words), 0, -1):
        start = " ".join(words[:count])
        for text in (start, f"rtx {start}", f"gtx {start}"):
            wanted = describe(text)
            described = (spec for spec in SPECS if _is_described(spec, wanted))
            if spec := find_spec(text) or next(described, None):
                return spec
    return None


def usual_idle_power_w(gpu_type: str) -> float:
    spec = find_spec(gpu_type)
    return spec.idle_power_w if spec else _UNKNOWN_IDLE_POWER_W


def gpu_type_of(nvml_name: str) -> str:
    """The type name of a real card. The Catalog is keyed by it, so a card's must never change."""
    words = _words(nvml_name)
    # The V100s run at nearly one speed, and the public measurements do not tell them apart.
    if words[:1] == ["v100"]:
        return "v100"
    # Not find_spec: what that learns of shops' names must not rename a card.
    if spec := _BY_KEY.get(_lookup_key(nvml_name)):
        return spec.name
    return _plain_name(words)


def type_named(name: str, known: Collection[str]) -> str:
    """The known type that is this very card, or else the name without its brand."""
    if name.lower() in known:
        return name.lower()
    name = tidy(name)
    ways: tuple[Callable[[str], object], ...] = (_spelling, find_spec)
    for way in ways:
        for candidate in sorted(known):
            if way(name) and way(name) == way(candidate):
                return candidate
    if _is_v100(name):
        for candidate in sorted(known):
            if _is_v100(candidate) and "v100" in (_spelling(name), _spelling(candidate)):
                return candidate
    return _new_type(name)


def _spelling(name: str) -> str:
    """Equal for names that differ only in brand, case and spacing, in any alphabet."""
    return re.sub(rf"{_BRAND}|generation|[^\w+]|_", "", tidy(name))


def _is_v100(name: str) -> bool:
    return describe(tidy(name)).model == "v100"


def _new_type(name: str) -> str:
    if spec := find_spec(name):
        # A short alias such as a100 is kept, since output keeps the input's names.
        aliases = (alias for alias in CARDS[spec] if alias.islower())
        return next((alias for alias in aliases if _spelling(alias) == _spelling(name)), spec.name)
    bare = re.sub(rf"^(({_BRAND})[\W_]*)+", "", name)
    if bare.startswith(("rtx", "gtx")):
        words = re.sub(r"^rtx(?=[a-z])|\d(?=ti|super|ada)|ti(?=super)", r"\g<0> ", bare)
        return _plain_name(_words(words))
    return bare or name


def _plain_name(words: list[str]) -> str:
    name = "-".join(word for word in words if word != "generation")
    name = re.sub(r"\b(rtx|gtx|gt|pro)-(?=\d)", r"\1", name)
    name = re.sub(r"(?<=\d)-ti\b", "ti", name)
    return name[:MAX_GPU_TYPE_LENGTH].rstrip("-") or "unknown"


def parse_cluster(text: str) -> dict[str, int]:
    """Read GPU counts written as `v100=4,k80=4`. Names are kept, in lower case."""
    counts: dict[str, int] = {}
    for part in filter(str.strip, text.split(",")):
        name, _, count = (piece.strip() for piece in part.lower().partition("="))
        if not name or not re.fullmatch(r"[0-9]{1,12}", count):
            raise InputError(f"{part.strip()!r} is not TYPE=COUNT, as in v100=4,k80=4")
        if len(name) > MAX_GPU_TYPE_LENGTH:
            raise InputError(f"a GPU type's name has at most {MAX_GPU_TYPE_LENGTH} characters")
        if not 1 <= int(count) <= MAX_GPUS_OF_A_TYPE:
            raise InputError(f"the count of {name!r} must be from 1 to {MAX_GPUS_OF_A_TYPE:,}")
        if name in counts:
            raise InputError(f"the GPU type {name!r} is given twice")
        counts[name] = int(count)
    if not counts:
        raise InputError("no GPUs are given: write TYPE=COUNT, as in v100=4,k80=4")
    return counts
