"""Makes the planner's question of the inputs, and has it answered. Not for web processes."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from gogh_web.catalog.models import ModelVersion
from gogh_web.cluster.models import Site
from gogh_web.planning import electricity, history, site
from gogh_web.planning.inputs import THE_SITE, Inputs
from scheduler.allocation.model.plan import Policy
from scheduler.catalog import Observation, Setting
from scheduler.errors import InputError
from scheduler.estimates import Estimate
from scheduler.estimation.row_filter import usable_rows
from scheduler.formats.traces import TraceJob
from scheduler.hardware import parse_cluster
from scheduler.planning.planner import Progress, answer
from scheduler.planning.question import Question
from scheduler.planning.speeds import ModelOf, trained
from scheduler.simulation.servers import Server, filled

# Torch takes seconds to load, and a plan from files of measured types does without it.
if TYPE_CHECKING:
    from scheduler.estimation.model import Model

_EXAMPLE_MARK = "prices are made up"
_EXAMPLE_NOTE = "The price list is marked as the example, whose prices are made up."
_SIMULATED_NOTE = (
    "This site's GPUs are simulated, so what the plan takes from it is simulated too. "
    "Do not buy by it."
)


def document(inputs: Inputs, progress: Progress, until: datetime | None) -> dict[str, Any]:
    """The site's history is read up to `until`. With none, the site is not consulted at all."""
    progress(0.0, "Reading the inputs")
    options, mark = inputs.options, inputs.options.decimal_mark
    prices = inputs.prices.as_prices(mark)
    prices = replace(prices, currency=prices.currency or options.currency)
    if until and (missing := site.lacks(inputs, until)):
        raise InputError(next(iter(missing.values())))
    notes = [_EXAMPLE_NOTE] if _EXAMPLE_MARK in inputs.prices.text.partition("\n")[0] else []
    if inputs.needs_site and Site.is_simulated():
        notes.append(_SIMULATED_NOTE)
    electricity_price = options.electricity_price
    if until and electricity_price is None:
        electricity_price, about_tariff = electricity.site_price(prices.currency)
        notes += about_tariff

    rows = [row for file in inputs.truth for row in file.as_rows(mark)]
    if not inputs.truth:
        rows = site.rows()
    model_of = _one_model(rows, is_sites=not inputs.truth)
    if inputs.trace:
        jobs = inputs.trace.as_jobs(mark)
    else:
        assert until, "history needs the site"
        jobs, note = _history(options.days, until, rows, model_of)
        notes.append(note)
    policy = site.policy() if until else Policy()
    if options.speed_price_w is not None:
        policy = replace(policy, speed_price_w=options.speed_price_w)

    question = Question(
        budget=options.budget,
        prices=prices,
        rows=rows,
        jobs=jobs,
        is_hourly=options.hourly,
        estimates_gaps=inputs.estimates_gaps,
        demand=options.demand,
        owned=_owned(inputs),
        power_limit_w=options.power_limit_w,
        electricity_price=electricity_price,
        horizon_years=options.horizon_years,
        replayed_jobs=options.replay_jobs,
        policy=policy,
        seed=options.seed,
        idle_powers_w=site.idle_powers_w() if until else {},
    )
    found = answer(question, progress, model_of, uses_two_cores=True)
    return replace(found, notes=[*notes, *found.notes]).document()


def _one_model(rows: Sequence[Observation], is_sites: bool) -> ModelOf:
    """History and replay must agree on estimated speeds, or a job's time would change.

    The site's networks have learnt from its Catalog, and know nothing of other files.
    """

    @functools.cache
    def model() -> "Model | None":
        from gogh_web.catalog.serving import load_model

        serving = load_model(ModelVersion.serving_id()) if is_sites else None
        return serving or trained(usable_rows(rows))

    return lambda _: model()


def _history(
    days: float, until: datetime, rows: Sequence[Observation], model_of: ModelOf
) -> tuple[list[TraceJob], str]:
    def estimate(settings: Sequence[Setting]) -> list[Estimate]:
        from scheduler.estimation.estimator import Estimator

        return Estimator(model_of(rows), usable_rows(rows)).estimate(settings)

    past = history.read(days, until, rows, estimate)
    if not past.jobs:
        raise InputError(f"no job of the last {days:g} days did any work: give a trace")
    note = (
        f"The workload is this site's history: {len(past.jobs):,} of the last {days:g} days' jobs"
    )
    note += " ran and ended. Services, speed floors and deadlines are left out."
    if past.timed:
        note += (
            f" The work of {past.timed:,} was not counted, and is their time at estimated speeds."
        )
    return past.jobs, note


def _owned(inputs: Inputs) -> list[Server]:
    owned = inputs.options.owned
    if owned == THE_SITE:
        return site.servers(inputs)
    return filled(parse_cluster(owned)) if owned else []
