"""What an admin asks of the planner. Importing it loads neither torch nor the solver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scheduler.allocation.model.plan import Policy
from scheduler.catalog import Observation
from scheduler.formats.prices import PriceList
from scheduler.formats.sacct import Accounting
from scheduler.formats.traces import TraceJob
from scheduler.simulation.servers import Server

HORIZON_YEARS = 3.0
REPLAYED_JOBS = 1000


@dataclass(frozen=True, slots=True)
class Question:
    """Money is in the price list's currency. If it `is_hourly`, prices and budget are by the hour.

    `rows` say what GPUs do. A type with no rows is estimated. A workload with no row on a type that
    has others does not run there, unless the question `estimates_gaps`.

    The jobs arrive `demand` times as often as they did. The room's `power_limit_w` bounds the rated
    power of what is owned and bought. `electricity_price` is that of a kWh. At most `replayed_jobs`
    go through the simulator, under `policy`. `idle_powers_w` are those that the site has read, by
    GPU type.
    """

    budget: float
    prices: PriceList
    rows: Sequence[Observation]
    jobs: Sequence[TraceJob] | Accounting
    is_hourly: bool = False
    estimates_gaps: bool = False
    demand: float = 1.0
    owned: Sequence[Server] = ()
    power_limit_w: float | None = None
    electricity_price: float | None = None
    horizon_years: float = HORIZON_YEARS
    replayed_jobs: int = REPLAYED_JOBS
    policy: Policy = field(default_factory=Policy)
    seed: int = 0
    idle_powers_w: Mapping[str, float] = field(default_factory=dict)
