"""What a simulation is given: a fleet, a trace, and how noisy the readings are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scheduler.allocation.model.snapshot import Hint
from scheduler.catalog import Workload
from scheduler.formats.traces import TraceJob
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.readings import COUNTER_BIAS

NOISE = 0.03


@dataclass(frozen=True, slots=True)
class Scenario:
    """`noise` is the standard deviation of a reading's logarithm, and `counter_bias` that of a
    counter's between GPU types. With None, no counter is usable.

    `floor_share` gives each job a floor: that share of its speed alone on its best type. The
    simulation ends early once the jobs `until` have all finished. `hints` are by workload and GPUs.
    """

    fleet: Fleet
    trace: Sequence[TraceJob]
    seed: int = 0
    noise: float = NOISE
    floor_share: float | None = None
    power_cap_w: float | None = None
    until: range | None = None
    hints: Mapping[tuple[Workload, int], Hint] = field(default_factory=dict)
    counter_bias: float | None = COUNTER_BIAS
