"""What a job's place costs under each policy.

Under `gogh` a price is (watts above idle + λ) × the time for the work. The work is taken to be what
the job does in one second on its fastest GPU, so prices do not depend on anyone's unit of work.
On a node that would otherwise sleep, the watts include the GPU's share of the awake node.
"""

import math
from typing import NamedTuple

from scheduler.allocation.common.hardware import GpuClass
from scheduler.allocation.model.plan import HostPolicy, Policy, PolicyName
from scheduler.catalog import Source
from scheduler.estimates import Estimate

# Makes slow GPUs cost more than fast ones where λ is 0 and an estimate is at or under idle power.
_MIN_ACTIVE_POWER_W = 1.0
# Keeps prices within the solver's range when an estimate is absurd.
_MAX_SLOWDOWN = 1e3
# λ of a job that may miss its deadline wherever it runs.
_AT_RISK_W = 5000.0
# Waiting GPUs per GPU of the cluster, in steps so that prices seldom change.
_BACKLOG_LEVELS = (0.25, 0.5, 1.0, 2.0, 4.0)
# An untried setting is priced as if it ran at the high end of its interval, up to this much less.
_MAX_DISCOUNT = 0.1
# A job pays this much more for a GPU of which it could use nothing, since another job could have.
_WASTE_SURCHARGE = 0.5


class Pricing(NamedTuple):
    """`backlog_price_w` is what holding one GPU for a second costs the jobs that wait."""

    name: PolicyName
    speed_price_w: float
    backlog_price_w: float
    power_limits: bool
    exploration: bool
    is_capped: bool
    hosts: HostPolicy
    move_cost_s: float

    @classmethod
    def of(cls, policy: Policy, backlog: float, is_capped: bool) -> "Pricing":
        site = is_capped, HostPolicy(policy.hosts), policy.move_cost_s
        if policy.name != PolicyName.GOGH:
            return cls(PolicyName(policy.name), 0.0, 0.0, False, False, *site)
        level = max((level for level in _BACKLOG_LEVELS if level <= backlog), default=0.0)
        price_w, limits, explores = policy.speed_price_w, policy.power_limits, policy.exploration
        return cls(PolicyName.GOGH, price_w, price_w * level, limits, explores, *site)

    @property
    def is_baseline(self) -> bool:
        return self.name in (PolicyName.TYPE_BLIND, PolicyName.FASTEST_FIRST)

    def watts(self, estimate: Estimate, gpu_class: GpuClass, gpus: float) -> float:
        """The price of a second of holding so many GPUs, or half of one."""
        active_power_w = max(estimate.power_w - gpu_class.idle_power_w, _MIN_ACTIVE_POWER_W)
        return (active_power_w + gpu_class.host_w + self.backlog_price_w) * gpus

    def work(
        self, estimate: Estimate, gpu_class: GpuClass, gpus: float, best: float, at_risk: bool
    ) -> float:
        """The price of what the job would do in one second at its `best` speed."""
        time_s = best / estimate.throughput if estimate.throughput > 0 else 1.0
        if time_s > _MAX_SLOWDOWN:
            time_s = _MAX_SLOWDOWN
        if self.name is not PolicyName.GOGH:
            return time_s if self.is_baseline else self.watts(estimate, gpu_class, gpus)
        speed_price_w = max(self.speed_price_w, _AT_RISK_W) if at_risk else self.speed_price_w
        return (self.watts(estimate, gpu_class, gpus) + speed_price_w) * time_s

    def waste(self, duty: float) -> float:
        """The factor on the price of a GPU that its input keeps busy for this share of the time."""
        return 1 + _WASTE_SURCHARGE * (1 - duty) if self.name is PolicyName.GOGH else 1.0

    def discount(self, estimate: Estimate) -> float:
        """The share of its price that trying an uncertain setting is worth."""
        if not self.exploration or estimate.source is not Source.P2 or estimate.throughput <= 0:
            return 0.0
        doubt = math.log(max(estimate.high / estimate.throughput, 1.0))
        return min(doubt, _MAX_DISCOUNT)
