"""One workload's rows, digested in order into a value per place.

This is where repeats are averaged, drift is followed and absurd reports are set aside.
"""

import math
from dataclasses import dataclass, field
from enum import IntEnum
from statistics import median

from scheduler.catalog import Observation, Source
from scheduler.estimation.priors import Place, Priors, positive

WINDOW = 5
# All of these are distances in log speed.
NEGLIGIBLE = 0.02
SURPRISING = math.log(1.3)
IMPLAUSIBLE = math.log(5)
ABSURD = math.log(25)
ROWS_THAT_PROVE_DRIFT = 3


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
            # Two rows that disagree have no majority: the newer wins, if it is believable.
            self.speed = value if abs(value - oldest) < IMPLAUSIBLE else oldest
        else:
            self.speed = median(self.speeds)


class History:
    """What one workload was seen to do. `inherited` is the site's history, for a scoped one."""

    def __init__(self, priors: Priors, inherited: "History | None" = None) -> None:
        self.cells: dict[Place, Cell] = {}
        self.unit: str | None = None
        self.drift = 0.0
        self.gpu_memory_gb: float | None = None
        self.inherited = inherited
        self._priors = priors
        self._speed_rows = 0
        self._levels = (math.inf, -math.inf)
        # Each is a place, its usual speed, and how far a row was from that.
        self._surprises: list[tuple[Place, float, float]] = []
        self._doubted: tuple[Place, Observation] | None = None

    def log_speed(self, place: Place) -> float | None:
        cell = self.cells.get(place)
        if cell is None or cell.speed is None or not cell.runs:
            return None
        return cell.speed + self.drift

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
        if row.unit != self.unit and self.unit is not None:
            change = self._forget_speeds()
        if self._is_absurd(place, row):
            return max(change, self._doubt(place, row))
        self._doubted = None
        return max(change, self._accept(place, row))

    def _level(self, place: Place, row: Observation) -> float:
        return math.log(row.throughput) - self._priors.log_speed(place)

    def _is_absurd(self, place: Place, row: Observation) -> bool:
        known = self if self._speed_rows else self.inherited
        if known is None or known.unit != row.unit or not known._speed_rows:
            return False
        expected = None if known is self else known.log_speed(place)
        if expected is not None:
            return abs(math.log(row.throughput) - expected) > IMPLAUSIBLE
        lowest, highest = known._levels
        return not lowest - ABSURD < self._level(place, row) - known.drift < highest + ABSURD

    def _doubt(self, place: Place, row: Observation) -> Change:
        """Set an absurd row aside, until the very next one says the same."""
        earlier, self._doubted = self._doubted, (place, row)
        if earlier is None or abs(self._level(*earlier) - self._level(place, row)) > IMPLAUSIBLE:
            return Change.NOTHING
        self._doubted = None
        if self._speed_rows == 1:
            self._forget_speeds()
        self._accept(*earlier)
        self._accept(place, row)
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
        memory_gb = positive(row.gpu_memory_gb) or self.gpu_memory_gb
        resized = not math.isclose(memory_gb or 0, self.gpu_memory_gb or 0, rel_tol=NEGLIGIBLE)
        self.gpu_memory_gb = memory_gb
        cell = self.cells.get(place) or self.cells.setdefault(place, Cell(row.source))
        before = cell.speed if cell.runs else None
        had_power = bool(cell.powers_w)
        if row.source is not Source.IMPORTED and cell.source is Source.IMPORTED:
            # A measurement replaces imported rows, unless it takes one of them to outvote it.
            jump = math.log(row.throughput) - self.drift - (cell.speed or 0.0)
            cell.speeds = cell.speeds[-1:] if abs(jump) > IMPLAUSIBLE else []
            cell.powers_w = [] if positive(row.power_w) else cell.powers_w
        cell.runs, cell.source, cell.drift_when_seen = True, row.source, self.drift
        self._add_power(cell, place, positive(row.power_w))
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

    def _add_power(self, cell: Cell, place: Place, power_w: float | None) -> None:
        if power_w is None:
            return
        gpu = self._priors.gpu(place.gpu_type)
        if power_w < (3 if gpu.spec else 20) * max(gpu.default_limit_w, place.power_limit_w or 0):
            cell.powers_w = [*cell.powers_w[1 - WINDOW :], power_w]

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
        # One pairing that changes may be the partner's doing, so it needs a second witness.
        is_proven = len(self._surprises) >= ROWS_THAT_PROVE_DRIFT and place.partner is None
        if not is_proven and len(places) < 2:
            return False
        self.drift += median(jump for _, _, jump in self._surprises)
        for seen, usual in places.items():
            witness = self.cells[seen]
            witness.speeds, witness.speed, witness.drift_when_seen = [usual], usual, self.drift
        self._surprises = []
        return True
