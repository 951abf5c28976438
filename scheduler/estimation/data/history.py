"""Reduces one workload's rows, oldest first, to one value per place.

This is where repeats are averaged, drift is followed and absurd reports are set aside.
"""

import math
from dataclasses import dataclass, field, replace
from enum import IntEnum
from statistics import median

from scheduler.catalog import TRAFFIC_UNIT, Observation, Source
from scheduler.estimation.data.priors import Place, Priors, positive

WINDOW = 5
# All of these are distances in log speed.
NEGLIGIBLE = 0.02
SURPRISING = math.log(1.3)
IMPLAUSIBLE = math.log(5)
ABSURD = math.log(25)
IMPOSSIBLE = math.log(300)  # no two GPU types are this far apart
ROWS_THAT_PROVE_DRIFT = 3
_TRUST = {Source.COUNTERS: 1, Source.MEASURED: 2}


class Change(IntEnum):
    """How much a row changed what is known."""

    NOTHING = 0
    VALUE = 1
    NEW_PLACE = 2
    SCALE = 3


@dataclass(slots=True)
class Cell:
    """The latest rows at one place. Speeds are logs, net of the workload's drift."""

    source: Source
    runs: bool = True
    speeds: list[float] = field(default_factory=list)
    speed: float | None = None
    drift_when_seen: float = 0.0
    powers_w: list[float] = field(default_factory=list)
    traffic_gb_s: float | None = None
    sm_clock_mhz: float | None = None

    @property
    def power_w(self) -> float | None:
        return median(self.powers_w) if self.powers_w else None

    @property
    def scatter(self) -> float:
        """A robust standard deviation of the log speeds."""
        if self.speed is None or len(self.speeds) < 2:
            return 0.0
        return min(1.48 * median(abs(value - self.speed) for value in self.speeds), SURPRISING)

    def add_speed(self, value: float) -> None:
        self.speeds = [*self.speeds[1 - WINDOW :], value]
        oldest = self.speeds[0]
        if len(self.speeds) == 2 and abs(value - oldest) > SURPRISING:
            # Two rows that disagree have no useful median: take the newer, if it is plausible.
            self.speed = value if abs(value - oldest) < IMPLAUSIBLE else oldest
        else:
            self.speed = median(self.speeds)


class History:
    """What one workload was seen to do. `inherited` is the site's history, for a scoped one.

    `family` holds the histories of its family in its scope, this one among them.
    """

    def __init__(
        self, priors: Priors, inherited: "History | None", family: "list[History]"
    ) -> None:
        self.cells: dict[Place, Cell] = {}
        self.unit: str | None = None
        self.drift = 0.0
        self.peaks_gb: dict[str, float] = {}  # the latest on each GPU type
        self.inherited = inherited
        self.family = family
        self._priors = priors
        self._gb_per_unit: float | None = None
        # By GPU type: how far its first row was outside the range of the earlier levels.
        self._first_gaps: dict[str, float] = {}
        self._speed_rows = 0
        self._levels = (math.inf, -math.inf)
        # Each is a place, its usual speed, and how far a row was from that.
        self._surprises: list[tuple[Place, float, float]] = []
        self._set_aside: dict[str, tuple[Place, Observation]] = {}

    def log_speed(self, place: Place) -> float | None:
        cell = self.cells.get(place)
        if cell is None or cell.speed is None or not cell.runs:
            return None
        return cell.speed + self.drift

    def log_power_w(self, place: Place) -> float | None:
        power_w = self.cells[place].power_w if place in self.cells else None
        return math.log(power_w) if power_w else None

    def is_stale(self, cell: Cell) -> bool:
        """Whether the workload's speed has drifted since this cell was measured."""
        return abs(self.drift - cell.drift_when_seen) > SURPRISING / 2

    def add(self, place: Place, row: Observation) -> Change:
        if not 0 <= row.throughput < math.inf:
            return Change.NOTHING
        if row.throughput == 0:
            cell = self.cells.setdefault(place, Cell(row.source))
            cell.runs, cell.source = False, row.source
            return Change.VALUE
        change = Change.NOTHING
        if row.unit == TRAFFIC_UNIT and self.unit and self._gb_per_unit:
            # Printed speeds are kept, and their traffic per unit of work converts this row.
            known = self.cells.get(place)
            if known and known.source is Source.MEASURED and self.log_speed(place) is not None:
                return Change.NOTHING
            if speed := positive(row.throughput / self._gb_per_unit):
                row = replace(row, throughput=speed, unit=self.unit, traffic_gb_s=None)
        if row.unit != self.unit and self.unit is not None:
            change = self._change_unit(row)
        if self._is_absurd(place, row):
            return max(change, self._hold_until_confirmed(place, row))
        self._set_aside.pop(place.gpu_type, None)
        return max(change, self._accept(place, row))

    def _level(self, place: Place, row: Observation) -> float:
        return math.log(row.throughput) - self._priors.log_speed(place)

    def _gap(self, place: Place, row: Observation) -> float:
        """How far a row's level (log speed less the prior's) is outside the range seen so far."""
        level = self._level(place, row) - self.drift
        return level - min(max(level, self._levels[0]), self._levels[1])

    def _is_absurd(self, place: Place, row: Observation) -> bool:
        site = self.inherited if self.inherited and self.inherited.unit == row.unit else None
        if site and (expected := site.log_speed(place)) is not None:
            agrees = abs(math.log(row.throughput) - expected) <= IMPLAUSIBLE
            if agrees or not self._speed_rows:
                return not agrees
        known = self if self._speed_rows else site
        if known is None or not known._speed_rows:
            return False
        gap = known._gap(place, row)
        if any(other.gpu_type == place.gpu_type for other in known.cells):
            return abs(gap) > ABSURD
        # A type can be far slower than its rating, if an import or a row of the family agrees.
        others = [
            each._first_gaps.get(place.gpu_type, 0.0) for each in self.family if each is not self
        ]
        is_confirmed = any(abs(gap - other) < IMPLAUSIBLE for other in others)
        self._first_gaps[place.gpu_type] = gap
        return abs(gap) > (IMPOSSIBLE if is_confirmed or row.source is Source.IMPORTED else ABSURD)

    def _hold_until_confirmed(self, place: Place, row: Observation) -> Change:
        """Set an absurd row aside, until the next one on that GPU type says the same."""
        earlier = self._set_aside.pop(place.gpu_type, None)
        if earlier is None or abs(self._level(*earlier) - self._level(place, row)) > IMPLAUSIBLE:
            self._set_aside[place.gpu_type] = place, row
            return Change.NOTHING
        if self._speed_rows == 1 and abs(self._gap(place, row)) > IMPOSSIBLE:
            self._forget_speeds()
        self._accept(*earlier)
        self._accept(place, row)
        return Change.SCALE

    def _change_unit(self, row: Observation) -> Change:
        """Speeds read from counters are converted by a row that has both. Others are dropped."""
        self._gb_per_unit, self._set_aside = None, {}
        traffic_gb_s = positive(row.traffic_gb_s)
        if self.unit != TRAFFIC_UNIT or traffic_gb_s is None:
            return self._forget_speeds()
        shift = math.log(row.throughput) - math.log(traffic_gb_s)
        self.unit, self.drift, self._surprises = row.unit, self.drift + shift, []
        for cell in self.cells.values():
            cell.drift_when_seen += shift
        return Change.SCALE

    def _forget_speeds(self) -> Change:
        for cell in self.cells.values():
            cell.speeds, cell.speed = [], None
        self.drift, self._speed_rows, self._surprises = 0.0, 0, []
        self._levels = (math.inf, -math.inf)
        return Change.SCALE

    def _accept(self, place: Place, row: Observation) -> Change:
        self.unit = row.unit
        self._speed_rows += 1
        resized = self._add_peak(place, positive(row.gpu_memory_gb))
        cell = self.cells.get(place) or self.cells.setdefault(place, Cell(row.source))
        before = cell.speed if cell.runs else None
        had_power = bool(cell.powers_w)
        if _TRUST.get(row.source, 0) > _TRUST.get(cell.source, 0):
            # A better source replaces earlier rows, but one is kept to check an implausible jump.
            jump = math.log(row.throughput) - self.drift - (cell.speed or 0.0)
            cell.speeds = cell.speeds[-1:] if abs(jump) > IMPLAUSIBLE else []
            cell.powers_w = [] if positive(row.power_w) else cell.powers_w
        cell.runs, cell.source, cell.drift_when_seen = True, row.source, self.drift
        self._add_power(cell, place, positive(row.power_w))
        self._add_counters(cell, row)
        value = math.log(row.throughput) - self.drift
        has_drifted = self._watch_for_drift(place, cell, value)
        cell.add_speed(math.log(row.throughput) - self.drift)
        assert cell.speed is not None
        level = cell.speed - self._priors.log_speed(place)
        self._levels = (min(self._levels[0], level), max(self._levels[1], level))
        if has_drifted:
            return Change.SCALE
        if before is None:
            return Change.NEW_PLACE
        moved = abs(cell.speed - before) > NEGLIGIBLE or had_power != bool(cell.powers_w)
        return Change.VALUE if moved or resized else Change.NOTHING

    def _add_peak(self, place: Place, peak_gb: float | None) -> bool:
        """Whether it changes what was known."""
        if peak_gb is None:
            return False
        before_gb, self.peaks_gb[place.gpu_type] = self.peaks_gb.get(place.gpu_type, 0.0), peak_gb
        return not math.isclose(peak_gb, before_gb, rel_tol=NEGLIGIBLE)

    def _add_power(self, cell: Cell, place: Place, power_w: float | None) -> None:
        if power_w is None:
            return
        gpu = self._priors.gpu(place.gpu_type)
        if power_w < (3 if gpu.spec else 20) * max(gpu.default_limit_w, place.power_limit_w or 0):
            cell.powers_w = [*cell.powers_w[1 - WINDOW :], power_w]

    def _add_counters(self, cell: Cell, row: Observation) -> None:
        traffic_gb_s = row.throughput if row.unit == TRAFFIC_UNIT else positive(row.traffic_gb_s)
        cell.traffic_gb_s = traffic_gb_s or cell.traffic_gb_s
        cell.sm_clock_mhz = positive(row.sm_clock_mhz) or cell.sm_clock_mhz
        if traffic_gb_s and row.unit != TRAFFIC_UNIT:
            self._gb_per_unit = positive(traffic_gb_s / row.throughput)

    def _watch_for_drift(self, place: Place, cell: Cell, value: float) -> bool:
        """Rescale every cell once successive rows agree that the speed has changed."""
        if cell.speed is None:
            return False
        # The cell's own value may have followed the first surprising rows already.
        usual = next((usual for seen, usual, _ in self._surprises if seen == place), cell.speed)
        jump = value - usual
        if abs(jump) < SURPRISING:
            self._surprises = []
            return False
        agreeing = [past for past in self._surprises if abs(past[2] - jump) < SURPRISING]
        self._surprises = [*agreeing[-WINDOW:], (place, usual, jump)]
        places = {seen: usual for seen, usual, _ in self._surprises}
        # One pairing that changes may be the partner's doing, so a second place must agree.
        is_proven = len(self._surprises) >= ROWS_THAT_PROVE_DRIFT and place.partner is None
        if not is_proven and len(places) < 2:
            return False
        self.drift += median(jump for _, _, jump in self._surprises)
        for seen, usual in places.items():
            drifted = self.cells[seen]
            drifted.speeds, drifted.speed, drifted.drift_when_seen = [usual], usual, self.drift
        self._surprises = []
        return True
