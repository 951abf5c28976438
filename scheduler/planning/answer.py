"""What the planner answers. Its `document` is `plan --json`, and what a saved plan stores."""

from dataclasses import asdict, dataclass
from typing import Any

FORMAT = 1


@dataclass(frozen=True, slots=True)
class Item:
    """So many servers of one offer, each at `price`. With no `gpus_per_server` they are cards.

    No cores or memory means that the price list gives none. `row` is the offer's in that list.
    """

    gpu_type: str
    count: int
    gpus_per_server: int | None
    cpus: int | None
    memory_gb: float | None
    price: float
    row: int


@dataclass(frozen=True, slots=True)
class Figures:
    """Of the jobs on the owned and the new GPUs together. All are simulated but the capacity.

    `capacity_jobs_per_day` is modelled: the most that the cluster could serve of this mix.
    `energy_kwh` is what the GPUs draw from the first arrival to the last end, idle ones too, with
    any server power that the price list states. `electricity_cost` is for the horizon, at that mean
    draw, and None with no electricity price. `total_cost` adds the purchase, or the horizon's rent.
    """

    jobs_per_day: float
    capacity_jobs_per_day: float
    mean_jct_s: float
    p99_jct_s: float
    makespan_s: float
    energy_kwh: float
    mean_power_w: float
    electricity_cost: float | None
    total_cost: float
    jobs_unfinished: int
    floor_violations: int
    deadlines_missed: int


@dataclass(frozen=True, slots=True)
class Option:
    """One way to spend. `gpus` and `cost` are of what is new, and `rated_power_w` of everything."""

    gpus: dict[str, int]
    cost: float
    servers: list[Item]
    rated_power_w: float
    expected: Figures


@dataclass(frozen=True, slots=True)
class CurvePoint:
    """The best option found for another budget."""

    budget: float
    option: Option


@dataclass(frozen=True, slots=True)
class ClassHint:
    """Where a class of job is best run, best first. An empty `project` is any.

    No cores or memory means that nothing is known of its needs.
    """

    model: str
    batch_size: int
    project: str
    gpus: int
    gpu_types: list[str]
    cpus_per_gpu: float | None
    memory_gb_per_gpu: float | None
    variant: str = ""


@dataclass(frozen=True, slots=True)
class Leaning:
    """How much the plan rests on estimates.

    `gpu_types` are those on offer or owned that have no measurement. `time_share` is the part of
    the replay's GPU time at estimated speeds, and `cost_share` the part of the cost that goes on
    those types. `at_low_end` is the plan with every estimate at the low end of its 80% interval,
    and `measured_only` the best option with none of those types. Both are None if not needed.
    """

    gpu_types: list[str]
    time_share: float
    cost_share: float
    at_low_end: Figures | None
    measured_only: Option | None


@dataclass(frozen=True, slots=True)
class Replacement:
    """An owned type's electricity over the horizon, and the cheapest other way to do its work.

    `new` is None if the replay gave it no work, or nothing on offer can do that work. `new_cost` is
    the price of `new`, or its rent, and its electricity. `is_worth_it` says that keeping the type
    costs more; with no work, that is by switching it off. `advice` says all this in a sentence.
    """

    gpu_type: str
    gpus: int
    electricity_cost: float
    new: Item | None
    new_cost: float | None
    is_worth_it: bool
    advice: str


@dataclass(frozen=True, slots=True)
class Answer:
    """`currency` is the price list's sign or code, if it has one.

    `best_single_type` and `equal_spend` are None if no such option runs all the jobs, and
    `owned_only` if nothing is owned or that cannot. `notes` say what was assumed and left out.
    """

    budget: float
    is_hourly: bool
    currency: str
    horizon_years: float
    owned: dict[str, int]
    jobs: int
    jobs_replayed: int
    plan: Option
    runners_up: list[Option]
    best_single_type: Option | None
    equal_spend: Option | None
    owned_only: Option | None
    curve: list[CurvePoint]
    hints: list[ClassHint]
    leaning: Leaning
    replacements: list[Replacement]
    notes: list[str]

    def document(self) -> dict[str, Any]:
        """The plan's own fields stand at the top."""
        fields = asdict(self)
        return {"format": FORMAT, "simulated": True, **fields.pop("plan"), **fields}
