"""What GOGH knows about GPUs before it has measured any: specifications and type names.

The figures are model-compiled from secondary sources and were not checked on the cards. They only
seed estimates: a node's own readings and the Catalog override them. Idle power is modelled, since
vendors publish none.
"""

import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache

from scheduler.errors import InputError

MAX_GPU_TYPE_LENGTH = 64
MAX_GPUS_OF_A_TYPE = 1_000_000
# For a type that is not in the table of specifications.
_UNKNOWN_IDLE_POWER_W = 30.0


@dataclass(frozen=True, slots=True)
class GpuSpec:
    """One model of card. `idle_power_w` is modelled; tensor throughput is dense, not sparse."""

    name: str
    memory_gb: float
    tdp_w: float
    idle_power_w: float
    fp32_tflops: float
    fp16_tensor_tflops: float | None
    mem_bandwidth_gb_s: float
    boost_clock_mhz: float | None = None


# Each card with the other names that it goes by, NVML's first.
_CARDS: dict[GpuSpec, tuple[str, ...]] = {
    # Data centre. A K80 board shows as two GPUs, and this is one of them.
    GpuSpec("k80", 12, 150, 28, 4.37, None, 240, 875): (),
    GpuSpec("p4", 8, 75, 8, 5.5, None, 192, 1114): (),
    GpuSpec("p40", 24, 250, 15, 11.76, None, 346, 1531): (),
    GpuSpec("p100", 16, 250, 28, 9.3, None, 732, 1303): ("P100-PCIE-16GB", "p100-pcie"),
    GpuSpec("v100", 16, 250, 30, 14.1, 112, 900, 1380): ("V100-PCIE-16GB", "v100-pcie"),
    GpuSpec("v100-pcie-32gb", 32, 250, 30, 14.1, 112, 900, 1380): ("v100-32gb",),
    GpuSpec("v100-sxm2-16gb", 16, 300, 40, 15.7, 125, 900, 1530): ("v100-sxm2",),
    GpuSpec("v100-sxm2-32gb", 32, 300, 40, 15.7, 125, 900, 1530): (),
    GpuSpec("t4", 16, 70, 10, 8.1, 65, 320, 1590): (),
    GpuSpec("a10", 24, 150, 18, 31.2, 125, 600, 1695): (),
    GpuSpec("a30", 24, 165, 28, 10.3, 165, 933, 1440): (),
    GpuSpec("a40", 48, 300, 30, 37.4, 149.7, 696, 1740): (),
    GpuSpec("a100-pcie-40gb", 40, 250, 35, 19.5, 312, 1555, 1410): (),
    GpuSpec("a100-pcie-80gb", 80, 300, 45, 19.5, 312, 1935, 1410): ("A100 80GB PCIe",),
    GpuSpec("a100-sxm4-40gb", 40, 400, 55, 19.5, 312, 1555, 1410): ("a100", "a100-40gb"),
    GpuSpec("a100-sxm4-80gb", 80, 400, 65, 19.5, 312, 2039, 1410): ("a100-80gb",),
    GpuSpec("l4", 24, 72, 15, 30.3, 121, 300, 2040): (),
    GpuSpec("l40", 48, 300, 35, 90.5, 181, 864, 2490): (),
    GpuSpec("l40s", 48, 350, 35, 91.6, 362, 864, 2520): (),
    GpuSpec("h100-pcie", 80, 350, 50, 51.2, 756, 2039, 1755): (),
    GpuSpec("h100-sxm", 80, 700, 70, 67, 989, 3350, 1980): ("H100 80GB HBM3", "h100"),
    GpuSpec("h100-nvl", 94, 400, 60, 60, 835.5, 3900, 1785): (),
    GpuSpec("h200", 141, 700, 75, 67, 989, 4800, 1980): ("h200-sxm",),
    GpuSpec("h200-nvl", 141, 600, 70, 60.3, 835.5, 4800, 1785): (),
    GpuSpec("b200", 180, 1000, 140, 80, 2250, 8000, 1965): (),
    # Workstation
    GpuSpec("quadro-rtx5000", 16, 230, 15, 11.2, 89.2, 448, 1815): (),
    GpuSpec("rtx6000", 24, 260, 20, 16.3, 130.5, 672, 1770): ("Quadro RTX 6000",),
    GpuSpec("quadro-rtx8000", 48, 260, 20, 16.3, 130.5, 672, 1770): ("rtx8000",),
    GpuSpec("rtx-a4000", 16, 140, 15, 19.2, 76.7, 448, 1560): ("a4000",),
    GpuSpec("rtx-a4500", 20, 200, 18, 23.7, 94.6, 640, 1650): ("a4500",),
    GpuSpec("rtx-a5000", 24, 230, 18, 27.8, 111.1, 768, 1695): ("a5000",),
    GpuSpec("rtx-a6000", 48, 300, 22, 38.7, 154.8, 768, 1800): ("a6000",),
    GpuSpec("rtx4000-ada", 20, 130, 12, 26.7, 106.9, 360, 2175): (),
    GpuSpec("rtx5000-ada", 32, 250, 20, 65.3, 261.1, 576, 2550): (),
    GpuSpec("rtx6000-ada", 48, 300, 25, 91.1, 364, 960, 2505): ("RTX 6000 Ada Generation",),
    GpuSpec("rtx-pro6000-maxq", 96, 300, 20, 110.1, 439, 1792, 2280): (
        "RTX PRO 6000 Blackwell Max-Q Workstation Edition",
    ),
    # Desktop
    GpuSpec("gtx1080ti", 11, 250, 12, 11.34, None, 484, 1582): (),
    GpuSpec("titan-xp", 12, 250, 12, 12.15, None, 548, 1582): (),
    GpuSpec("titan-v", 12, 250, 25, 14.9, 110, 653, 1455): (),
    GpuSpec("titan-rtx", 24, 280, 15, 16.3, 130.5, 672, 1770): (),
    GpuSpec("rtx2080ti", 11, 250, 15, 13.45, 107.6, 616, 1545): (),
    GpuSpec("rtx3070", 8, 220, 15, 20.3, 81.3, 448, 1725): (),
    GpuSpec("rtx3080", 10, 320, 20, 29.8, 119, 760, 1710): (),
    GpuSpec("rtx3080ti", 12, 350, 25, 34.1, 136.4, 912, 1665): (),
    GpuSpec("rtx3090", 24, 350, 25, 35.6, 142.7, 936, 1695): (),
    GpuSpec("rtx3090ti", 24, 450, 25, 40, 160, 1008, 1860): (),
    GpuSpec("rtx4070ti", 12, 285, 12, 40.1, 160.4, 504, 2610): (),
    GpuSpec("rtx4080", 16, 320, 15, 48.7, 195, 717, 2505): (),
    GpuSpec("rtx4090", 24, 450, 20, 82.6, 330, 1008, 2520): (),
    GpuSpec("rtx5080", 16, 360, 18, 56.3, 225.1, 960, 2617): (),
    GpuSpec("rtx5090", 32, 575, 30, 104.8, 419, 1792, 2407): (),
}

SPECS: tuple[GpuSpec, ...] = tuple(_CARDS)

# Cards that are not in the table, by how their names begin, and one that runs at about their speed.
_STAND_INS = {
    "a10g": "a10",
    "a800": "a100-80gb",
    "gh200": "h200",
    "h800": "h100",
    "rtxpro6000": "rtx-pro6000-maxq",
    "v100s": "v100-sxm2",
}

_BRAND_WORDS = {"nvidia", "geforce", "tesla"}
_BRAND = "|".join(sorted(_BRAND_WORDS))


def _words(name: str) -> list[str]:
    return [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in _BRAND_WORDS]


def _lookup_key(name: str) -> str:
    return re.sub(f"^({_BRAND})+", "", "".join(_words(name)))


_BY_KEY = {
    _lookup_key(name): spec for spec, aliases in _CARDS.items() for name in (spec.name, *aliases)
}


_TRADEMARK = re.compile(r"[™®©]|\((tm|r)\)", re.IGNORECASE)
_MEMORY = re.compile(r"\b(\d{1,3}) ?(gb|gib|g)\b")
_FORM = re.compile(r"\b(?:(pci) ?e(?:xpress)?(?: [345] 0| gen ?[345])?(?: x16)?|(sxm)\d?|(nvl))\b")
# What shops add to a name that does not make it another card.
_SALES_WORDS = re.compile(
    r"\b(gpu|tensor core|graphics|card|accelerator|generation|gen|founders edition|fe|oc|ecc"
    r"|passive|(hbm|gddr)\d[ex]?|pny|asus|msi|gigabyte|zotac|evga)\b"
)


@dataclass(frozen=True, slots=True)
class _Description:
    """What a name says of a card. `form` is `pci`, `sxm`, `nvl`, or empty if it does not say."""

    model: str
    memories_gb: frozenset[float]
    form: str


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", _TRADEMARK.sub(" ", name)).lower().split())


def _describe(name: str) -> _Description:
    text = " ".join(_words(name))
    memories_gb = frozenset(float(found[1]) for found in _MEMORY.finditer(text))
    forms = {found[found.lastindex or 0] for found in _FORM.finditer(text)}
    model = _SALES_WORDS.sub("", _FORM.sub("", _MEMORY.sub("", text)))
    # An NVL card sits in a PCIe slot, and shops say both.
    return _Description(_lookup_key(model), memories_gb, "".join(sorted(forms - {"pci"} or forms)))


def _is_described(spec: GpuSpec, wanted: _Description) -> bool:
    own = [_describe(name) for name in (spec.name, *_CARDS[spec])]
    form = max(name.form for name in own) or ("sxm" if spec.tdp_w >= 700 else "pci")
    return (
        any(name.model == wanted.model for name in own)
        and wanted.memories_gb <= {spec.memory_gb}
        and wanted.form in ("", form)
    )


@lru_cache(maxsize=4096)
def find_spec(name: str) -> GpuSpec | None:
    """The card with this type name, alias, NVML name or shop's name, in any case and spacing."""
    name = _tidy(name)
    if spec := _BY_KEY.get(_lookup_key(name)):
        return spec
    wanted = _describe(name)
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
    words = _words(_tidy(name))
    if {"mig", "laptop", "mobile"} & set(words) or re.search(r"\dg\.\d+gb", name.lower()):
        return find_spec(name)
    for count in range(len(words), 0, -1):
        start = " ".join(words[:count])
        for text in (start, f"rtx {start}", f"gtx {start}"):
            wanted = _describe(text)
            described = (spec for spec in SPECS if _is_described(spec, wanted))
            if spec := find_spec(text) or next(described, None):
                return spec
    key = _lookup_key(name)
    return next(
        (find_spec(card) for start, card in _STAND_INS.items() if key.startswith(start)), None
    )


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
    """The known type that a person means by this name, or else the name without its brand."""
    if name.lower() in known:
        return name.lower()
    name = _tidy(name)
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
    return re.sub(rf"{_BRAND}|generation|[^\w+]|_", "", _tidy(name))


def _is_v100(name: str) -> bool:
    return _describe(_tidy(name)).model == "v100"


def _new_type(name: str) -> str:
    if spec := find_spec(name):
        # A short alias such as a100 is kept, since output keeps the input's names.
        aliases = (alias for alias in _CARDS[spec] if alias.islower())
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
