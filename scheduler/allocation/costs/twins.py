"""Prices twin GPU classes once. Twins differ only in their pool, so a job costs the same on each.

A site with many features has many pools, and would otherwise price every job anew for each.
"""

from operator import attrgetter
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
        reach = cls({}, {})
        for gpu_class in hardware.classes:
            if why := hardware.exclusion(needs, gpu_class):
                reach.closed[gpu_class] = why
            else:
                first = Shape(hardware.first_twin[gpu_class])
                reach.shapes.setdefault(first, []).append(Shape(gpu_class))
        return reach


def on_twin(curve: PowerCurve, shape: Shape) -> PowerCurve:
    """The same curve, for one GPU of a twin class."""
    copies = curve.twins = curve.twins or {}
    if (copy := copies.get(shape.gpu_class.pool)) is None:
        figures = curve.points, curve.usable, curve.best, curve.least_watts, curve.sweeps
        copy = PowerCurve(shape, curve.jobs, *figures, curve.input_rates, curve.is_starved)
        copies[shape.gpu_class.pool] = copy
    return copy
