"""The Catalog's two heat maps, as rows of cells that a table can show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gogh_web.catalog import readings, sheets
from gogh_web.catalog.models import CatalogEntry
from gogh_web.catalog.readings import Reading
from gogh_web.catalog.sheets import Place
from gogh_web.cluster.models import Site
from gogh_web.jobs.models import Workload
from gogh_web.ui.templatetags.quantities import clock, number, percent, speed, watts
from scheduler.catalog import Source

MOST_GPU_TYPES = 24
DOUBTFUL_FIT = 0.5

_MARKS = {
    "measured": "●",
    "counters": "◐",
    "imported": "◇",
    "estimated": "≈",
    "fails": "✕",
    "unknown": "?",
}
_ORIGINS = {
    Source.IMPORTED: "imported",
    Source.COUNTERS: "read from counters",
    Source.P2: "estimated by P2",
    Source.P1: "estimated by P1",
    Source.PRIOR: "estimated from GPU specifications",
}


@dataclass(frozen=True)
class Cell:
    """`kind` is a key of `_MARKS`. `heat` runs from 0 to 1."""

    column: str
    kind: str
    origin: str
    text: str = ""
    heat: float = 0.0
    speed: str = ""
    power: str = ""
    remarks: str = ""
    may_not_fit: bool = False

    @property
    def mark(self) -> str:
        return _MARKS[self.kind]

    @property
    def spoken(self) -> str:
        return "unknown" if self.kind == "unknown" else self.origin

    @property
    def summary(self) -> str:
        return ", ".join(filter(None, (self.origin, self.speed, self.power, self.remarks)))


@dataclass(frozen=True)
class Row:
    workload: Workload
    unit: str
    cells: list[Cell]


@dataclass(frozen=True)
class HeatMap:
    """`awaited_s` is how long missing estimates have been waited for."""

    columns: Sequence[str] | Sequence[Workload]
    rows: list[Row]
    awaited_s: float | None
    columns_left_out: int = 0


def by_gpu_type(
    workloads: Sequence[Workload], site_types: Sequence[str], gpus: int, *, of_energy: bool
) -> HeatMap:
    """Each workload alone: its speed, or the energy of a unit of its work. The best is darkest."""
    alone = CatalogEntry.objects.filter(workload__in=workloads, gpus=gpus, partner=None)
    seen = readings.observed(alone)
    every_type = [*site_types, *sorted({place.gpu_type for place in seen} - set(site_types))]
    gpu_types = every_type[:MOST_GPU_TYPES]
    grid = [[Place(each.pk, gpu_type, gpus) for gpu_type in gpu_types] for each in workloads]
    known, awaited_s = _with_estimates(seen, grid)
    simulated, rows = Site.is_simulated(), []
    for workload, places in zip(workloads, grid, strict=True):
        found = [known.get(place) for place in places]
        unit = _unit_of(found)
        figures = [_figure(reading, gpus, of_energy) for reading in found]
        alike = [
            figure if reading and reading.unit == unit else None
            for figure, reading in zip(figures, found, strict=True)
        ]
        best = (min if of_energy else max)(filter(None, alike), default=0.0)
        cells = []
        for gpu_type, reading, figure, is_alike in zip(
            gpu_types, found, figures, alike, strict=True
        ):
            cell = _cell(gpu_type, reading, simulated)
            if figure and is_alike:
                cell = replace(cell, text=number(figure), heat=min(figure / best, best / figure))
            elif figure and reading:
                cell = replace(cell, text=f"{number(figure)} {_axis(reading.unit, of_energy)}")
            elif cell.kind != "fails":
                cell = replace(cell, kind="unknown")
            cells.append(cell)
        rows.append(Row(workload, _axis(unit, of_energy) if unit else "", cells))
    return HeatMap(gpu_types, rows, awaited_s, len(every_type) - len(gpu_types))


def pairings(workloads: Sequence[Workload], partners: Sequence[Workload], gpu_type: str) -> HeatMap:
    """The share of its speed alone that each workload keeps on one GPU with each partner."""
    entries = CatalogEntry.objects.filter(workload__in=workloads, gpu_type=gpu_type, gpus=1)
    seen = readings.observed(entries.filter(partner=None) | entries.filter(partner__in=partners))
    partner_ids = [None, *(partner.pk for partner in partners)]
    grid = [[Place(each.pk, gpu_type, 1, other) for other in partner_ids] for each in workloads]
    known, awaited_s = _with_estimates(seen, grid)
    simulated, rows = Site.is_simulated(), []
    for workload, places in zip(workloads, grid, strict=True):
        alone, *paired = (known.get(place) for place in places)
        first = _cell("alone", alone, simulated)
        cells = [replace(first, text=number(alone.throughput)) if alone and first.speed else first]
        for partner, reading in zip(partners, paired, strict=True):
            cell = _cell(f"with {_full_name(partner)}", reading, simulated)
            cells.append(_against_alone(cell, reading, alone))
        rows.append(Row(workload, f"{alone.unit}/s" if alone else "", cells))
    return HeatMap(partners, rows, awaited_s)


def _with_estimates(
    seen: dict[Place, Reading], grid: Sequence[Sequence[Place]]
) -> tuple[dict[Place, Reading], float | None]:
    # All of the grid is asked for, so that a new measurement does not start its sheet afresh.
    places = [place for row in grid for place in row]
    sheet = sheets.estimates_for(places if set(places) - set(seen) else [])
    estimated = {place: Reading.of(estimate) for place, estimate in sheet.estimates.items()}
    return estimated | seen, sheet.awaited_s


def _unit_of(found: Sequence[Reading | None]) -> str:
    """That of the newest row, or else of the estimates."""
    runs = [reading for reading in found if reading and reading.throughput]
    newest = max(runs, key=lambda each: each.at.timestamp() if each.at else 0, default=None)
    return newest.unit if newest else ""


def _axis(unit: str, of_energy: bool) -> str:
    return f"J/{unit.removesuffix('s') or unit}" if of_energy else f"{unit}/s"


def _figure(reading: Reading | None, gpus: int, of_energy: bool) -> float | None:
    if reading is None or not reading.throughput:
        return None
    if not of_energy:
        return reading.throughput
    return gpus * reading.power_w / reading.throughput if reading.power_w else None


def _against_alone(cell: Cell, paired: Reading | None, alone: Reading | None) -> Cell:
    if paired is None or not paired.throughput:
        return cell
    if alone is None or not alone.throughput or alone.unit != paired.unit:
        return replace(cell, text=cell.speed)
    share = paired.throughput / alone.throughput
    if paired.source.is_observed and not alone.source.is_observed:
        origin = f"{cell.origin}, against an estimated speed alone"
        cell = replace(cell, kind="estimated", origin=origin)
    return replace(cell, text=percent(share), heat=min(1.0, share))


def _cell(column: str, reading: Reading | None, simulated: bool) -> Cell:
    if reading is None:
        return Cell(column, "unknown", "unknown")
    origin = _ORIGINS.get(reading.source, "measured on simulated GPUs" if simulated else "measured")
    if simulated and reading.source is Source.COUNTERS:
        origin = "read from simulated counters"
    if not reading.throughput:
        return Cell(column, "fails", f"does not run ({origin})", remarks=_remarks(reading))
    return Cell(
        column,
        reading.source.value if reading.source.is_observed else "estimated",
        origin,
        speed=speed(reading.throughput, reading.unit),
        power=watts(reading.power_w) if reading.power_w else "",
        remarks=_remarks(reading),
        may_not_fit=reading.fit_probability < DOUBTFUL_FIT,
    )


def _remarks(reading: Reading) -> str:
    remarks = []
    if reading.interval and reading.throughput:
        remarks.append("80% interval {} to {}".format(*map(number, reading.interval)))
    if reading.throughput and reading.fit_probability < DOUBTFUL_FIT:
        remarks.append(f"{percent(reading.fit_probability)} likely to fit")
    if reading.power_limit_w:
        remarks.append(f"at a limit of {watts(reading.power_limit_w)}")
    if reading.cpus:
        remarks.append(f"cores: {reading.cpus:g}")
    if reading.at:
        remarks.append(f"entered {clock(reading.at)}")
    return ", ".join(remarks)


def _full_name(workload: Workload) -> str:
    return f"{workload}, of {workload.project}" if workload.project else str(workload)
