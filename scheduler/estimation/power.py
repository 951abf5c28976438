"""What a GPU draws in a setting: as measured, else estimated, with an 80% interval."""

import math
from collections.abc import Sequence
from statistics import fmean

from scheduler.catalog import Workload
from scheduler.estimates import NORMAL_80
from scheduler.estimation.data.catalog_index import SITE, CatalogIndex, seen_from, site_place
from scheduler.estimation.data.priors import Key
from scheduler.estimation.gp.statistical import StatisticalModel

_READING_SPREAD = 0.03
# The draw of a pair is modelled. This is the prior spread of that model, weighted as two rows.
_PAIR_SPREAD = 0.1
# In log watts: a project that draws within this of the site's rows may use the site's others.
_AGREEMENT = 0.1


def estimate_power_w(
    statistics: StatisticalModel, keys: Sequence[Key]
) -> list[tuple[float, float, float]]:
    """The estimate, the low end and the high end, for each setting."""
    priors = statistics.catalog.priors
    measured = [_measured_w(statistics, key) for key in keys]
    missing = [key for key, power_w in zip(keys, measured, strict=True) if power_w is None]
    modelled = iter(_modelled(statistics, missing))
    scopes = {workload.scope for workload, place in missing if place.partner}
    pair_errors = {scope: _pair_error(statistics, scope) for scope in scopes}
    results = []
    for (workload, place), power_w in zip(keys, measured, strict=True):
        spread, most_w = _READING_SPREAD, math.inf
        if power_w is None:
            power_w, spread = next(modelled)
            if place.partner:
                bias, pair_spread = pair_errors[workload.scope]
                power_w, spread = power_w * math.exp(bias), math.hypot(0.7 * spread, pair_spread)
            if place.power_limit_w or priors.gpu(place.gpu_type).spec:
                most_w = priors.limit_w(place)
            power_w = min(power_w, most_w)
        margin = math.exp(NORMAL_80 * min(spread, 2.0))
        results.append((power_w, power_w / margin, min(power_w * margin, most_w)))
    return results


def _measured_w(statistics: StatisticalModel, key: Key) -> float | None:
    workload, place = key
    catalog = statistics.catalog
    candidates = [key]
    if place.partner and place.partner.scope == workload.scope:
        candidates.append((place.partner, place.with_partner(workload)))
    if workload.scope and _draws_as_at_the_site(catalog, workload):
        candidates.append((workload.site_wide, site_place(place)))
    for job, where in candidates:
        history = catalog.history(job) if where.partner not in catalog.hidden else None
        if history and (cell := history.cells.get(where)) and cell.powers_w:
            return cell.power_w
    return None


def _draws_as_at_the_site(catalog: CatalogIndex, workload: Workload) -> bool:
    own, site = catalog.timed(workload), catalog.timed(workload.site_wide)
    if own is None or site is None:
        return site is not None
    gaps = [
        math.log(ours_w) - math.log(theirs_w)
        for place, cell in own.cells.items()
        if place in site.cells
        and (ours_w := cell.power_w)
        and (theirs_w := site.cells[place].power_w)
    ]
    return not gaps or abs(fmean(gaps)) < _AGREEMENT


def _modelled(statistics: StatisticalModel, keys: Sequence[Key]) -> list[tuple[float, float]]:
    """Watts, and the standard deviation of their log."""
    parts = [_jobs_alone(key) for key in keys]
    distinct = dict.fromkeys(alone for part in parts for alone in part)
    alone = {
        key: (power_w, _READING_SPREAD)
        for key in distinct
        if (power_w := _measured_w(statistics, key))
    }
    missing = [key for key in distinct if key not in alone]
    for key, (log_w, spread) in zip(missing, statistics.powers_alone(missing), strict=True):
        alone[key] = math.exp(min(max(log_w, 0.0), 12.0)), spread
    results = []
    for (_, place), part in zip(keys, parts, strict=True):
        (own_w, own_spread), (other_w, other_spread) = alone[part[0]], alone[part[-1]]
        if place.partner:
            own_w = statistics.catalog.priors.shared_power_w(place, own_w, other_w)
        results.append((own_w, max(own_spread, other_spread)))
    return results


def _jobs_alone(key: Key) -> list[Key]:
    workload, place = key
    if place.partner is None:
        return [key]
    alone = place.with_partner(None)
    return [(workload, alone), (seen_from(workload.scope, place.partner), alone)]


def _pair_error(statistics: StatisticalModel, scope: str) -> tuple[float, float]:
    """The bias and the spread, in log watts, of the pair model on the pairs last measured."""
    metered = statistics.catalog.metered_pairs
    measured = {
        key: power_w
        for seen in sorted({SITE, scope})
        for key in metered.get(seen, ())
        if (power_w := _measured_w(statistics, key))
    }
    modelled = _modelled(statistics, list(measured))
    errors = [
        min(max(math.log(power_w / model_w), -0.7), 0.7)
        for power_w, (model_w, _) in zip(measured.values(), modelled, strict=True)
    ]
    bias = sum(errors) / (len(errors) + 1)
    return bias, math.sqrt(fmean([(error - bias) ** 2 for error in errors] + 2 * [_PAIR_SPREAD**2]))
