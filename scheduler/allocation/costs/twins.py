"""Prices twin GPU classes once. Twins differ only in their pool, so a job costs the same on each.

A site with many features has many pools, and would otherwise price every job anew for each.
"""

from itertools import compress
from operator import attrgetter, not_
from typing import NamedTuple

from scheduler.allocation.common.hardware import GpuClass, Hardware, Shape
from scheduler.allocation.common.needs import Needs
from scheduler.allocation.costs.power_curves import PowerCurve
from scheduler.eligibility import Exclusion

requirements_of = attrgetter(
    "pools", "gpu_types", "gpu_memory_gb", "outgrew_gpu_memory_gb", "cpus", "memory_gb"
)


class Reach(NamedTuple):
    """Where one-GPU jobs with the same requirements may run, by each first twin, and where not."""

    shapes: dict[Shape, list[Shape]]
    closed: dict[GpuClass, Exclusion]

    @classmethod
    def of(cls, needs: Needs, hardware: Hardware) -> "Reach":
        """Twins that are all open to the job, or all closed, are excluded for the same cause."""
        reach, pools = cls({}, {}), needs.pools
        for first, twins in hardware.twins.items():
            is_open = [pools is None or twin.gpu_class.pool in pools for twin in twins]
            for alike in (compress(twins, is_open), compress(twins, map(not_, is_open))):
                if not (shapes := list(alike)):
                    continue
                if why := hardware.exclusion(needs, shapes[0].gpu_class):
                    reach.closed.update({shape.gpu_class: why for shape in shapes})
                else:
                    reach.shapes[first] = shapes
        return reach


def on_twin(curve: PowerCurve, shape: Shape) -> PowerCurve:
    """The same curve, for one GPU of a twin class."""
    copies = curve.twins = curve.twins or {}
    if (copy := copies.get(shape.gpu_class.pool)) is None:
        figures = curve.points, curve.usable, curve.best, curve.least_watts, curve.sweeps
        copy = PowerCurve(shape, curve.jobs, *figures, curve.input_rates, curve.is_starved)
        copies[shape.gpu_class.pool] = copy
    return copy
