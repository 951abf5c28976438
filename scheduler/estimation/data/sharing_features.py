"""The mean slowdown that each workload causes and suffers on a shared GPU."""

from collections import defaultdict
from statistics import fmean

from scheduler.catalog import Workload
from scheduler.estimation.data.catalog_index import SITE, CatalogIndex, family_of, log_batch_size
from scheduler.estimation.data.workload_features import interpolate

_Table = dict[tuple[Workload, str], float]
_SHRINKAGE_ROWS = 2


class SharingFeatures:
    """From the site's pair rows, in log slowdown relative to the GPU type's average."""

    def __init__(self, catalog: CatalogIndex) -> None:
        caused: dict[tuple[Workload, str], list[float]] = defaultdict(list)
        suffered: dict[tuple[Workload, str], list[float]] = defaultdict(list)
        on_type: dict[str, list[float]] = defaultdict(list)
        for workload, history in catalog.workloads(SITE):
            for place in history.cells:
                if place.partner is None or place.partner.scope:
                    continue
                shared = history.log_speed(place)
                alone = history.log_speed(place.with_partner(None))
                if shared is not None and alone is not None:
                    slowdown = min(max(shared - alone, -3.0), 0.1)
                    caused[place.partner, place.gpu_type].append(slowdown)
                    suffered[workload, place.gpu_type].append(slowdown)
                    on_type[place.gpu_type].append(slowdown)
        usual = {gpu_type: fmean(slowdowns) for gpu_type, slowdowns in on_type.items()}
        self._tables: list[_Table] = [
            {
                key: (sum(values) - len(values) * usual[key[1]]) / (len(values) + _SHRINKAGE_ROWS)
                for key, values in table.items()
            }
            for table in (caused, suffered)
        ]

    def of(self, workload: Workload, gpu_type: str, view: CatalogIndex) -> list[float]:
        """The slowdowns that it or its family causes and suffers, and whether either is known."""
        workload = workload.site_wide
        result = []
        for table in self._tables:
            value = None if workload in view.hidden else table.get((workload, gpu_type))
            if value is None and table:
                siblings = {
                    log_batch_size(sibling): table[sibling, gpu_type]
                    for sibling, _ in view.members(SITE, family_of(workload))
                    if (sibling, gpu_type) in table
                }
                value = interpolate(siblings, log_batch_size(workload))
            result.append(value)
        return [*(value or 0.0 for value in result), result != [None, None]]
