"""A worker's warm estimator, kept in step with the Catalog and the serving model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from django.db.models import QuerySet

from gogh_web.accounts.models import Project
from gogh_web.catalog import store
from gogh_web.catalog.models import ModelVersion
from gogh_web.infra.rows import Fixed
from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.catalog import Observation, Setting, Source, Workload
from scheduler.errors import InputError
from scheduler.estimates import Estimate
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.model import Model, starting_model
from scheduler.estimation.row_filter import RowFilter

GROWTH_THAT_EMPTIES_ESTIMATE_CACHE = 0.1

logger = logging.getLogger(__name__)


@dataclass
class Serving:
    """Rounds ask `estimate_cache`, and the Catalog had `rows_when_emptied` at its last emptying.

    `row_filter` has the profiles, and keeps from the estimator the rows of starved jobs.
    """

    estimator: Estimator
    row_filter: RowFilter
    model_id: int | None
    extent: store.Extent
    estimate_cache: EstimateCache
    rows_when_emptied: int
    project_names: dict[int, str]

    def estimate(self, settings: Sequence[Setting]) -> list[Estimate]:
        return self.row_filter.estimates(self.estimator).estimate(settings)


_serving: Serving | None = None


@Fixed
def _project_names() -> QuerySet[Any, Any]:
    return Project.objects.order_by().values_list("id", "name")


def current() -> Serving:
    """New rows refine the estimator in place (P2). A new site model or a deletion rebuilds it.

    So does a project that is renamed or gone, since the estimator knows projects by name.
    """
    global _serving
    model_id = ModelVersion.serving_id()
    names = dict(_project_names())
    if (
        _serving is None
        or not _serving.project_names.items() <= names.items()
        or not _has_models(_serving, model_id)
        or not _caught_up(_serving)
    ):
        rows = store.load()
        row_filter = RowFilter(list(rows.values()))
        estimator = Estimator(load_model(model_id), row_filter.passed)
        estimator.warm_up()
        extent = store.Extent(len(rows), max(rows, default=0))
        estimate_cache = EstimateCache(row_filter.estimates(estimator))
        _serving = Serving(
            estimator, row_filter, model_id, extent, estimate_cache, extent.rows, names
        )
    _serving.project_names = names
    return _serving


def forget() -> None:
    global _serving
    _serving = None


def load_model(model_id: int | None) -> Model | None:
    """The site's model with the projects', as they were after this promotion."""
    versions = ModelVersion.serving_at(model_id)
    site = load_version(versions.pop("", None))
    projects = {scope: own for scope, pk in versions.items() if (own := load_version(pk))}
    return replace(site or starting_model(), projects=projects) if projects else site


def load_version(model_id: int | None) -> Model | None:
    """None stands for the starting model. Weights that cannot be read must not stop the queue."""
    if model_id is None:
        return None
    try:
        model = Model.from_bytes(bytes(ModelVersion.objects.get(pk=model_id).weights))
    except InputError as error:
        logger.error("model %d cannot be used: %s", model_id, error)
        return None
    # A model of format 1 has no networks for a stage that had too few examples.
    return replace(model, networks={**starting_model().networks, **model.networks})


def _has_models(serving: Serving, model_id: int | None) -> bool:
    """Takes in the projects' newer models, which leave the others' estimates as they are."""
    if serving.model_id == model_id:
        return True
    before, now = map(ModelVersion.serving_at, (serving.model_id, model_id))
    if before.get("") != now.get("") or before.keys() - now.keys():
        return False
    for scope, pk in now.items() - before.items():
        if model := load_version(pk):
            serving.estimator.adopt(scope, model)
    serving.estimate_cache.forget()
    serving.model_id = model_id
    return True


def _caught_up(serving: Serving) -> bool:
    extent = store.extent()
    if extent == serving.extent:
        return True
    newer = store.load(after_id=serving.extent.last_id)
    rows = [row for pk, row in newer.items() if pk <= extent.last_id]
    if serving.extent.rows + len(rows) != extent.rows:
        return False
    revised = serving.row_filter.add(serving.estimator, rows)
    serving.extent = extent
    _forget_outdated(serving, rows, revised)
    return True


def _forget_outdated(serving: Serving, rows: list[Observation], revised: set[Workload]) -> None:
    """A row bears on its own workloads at once, on others a little, and a site's row on all."""
    has_grown = (
        serving.extent.rows > (1 + GROWTH_THAT_EMPTIES_ESTIMATE_CACHE) * serving.rows_when_emptied
    )
    if has_grown or any(
        row.source == Source.IMPORTED or not row.setting.workload.scope for row in rows
    ):
        serving.estimate_cache.forget()
        serving.rows_when_emptied = serving.extent.rows
    else:
        pairs = ((row.setting.workload, row.setting.partner) for row in rows)
        serving.estimate_cache.forget(
            revised | {workload for pair in pairs for workload in pair if workload}
        )
