"""What it costs to use a node that is not awake: the job's wait, and the node's energy.

Both are paid once. A price is for one second of a job's work, so they are spread over its length.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from scheduler.allocation.common.hardware import GpuClass, Hardware, Shape
from scheduler.allocation.model.plan import Policy, PolicyName
from scheduler.allocation.model.snapshot import Job, PowerState, Sleeper, Snapshot

# What a job is taken to last, if nothing says that it is shorter or longer.
_USUAL_LENGTH_S = 3600.0
# Lengths are rounded to a power of this, so that the solver still counts like jobs together.
_LENGTH_STEP = 4.0


class Patience(NamedTuple):
    """A job spreads a wake-up's cost over `length_s`. With any `haste`, it takes any GPU that is
    ready first, and before the jobs with less."""

    length_s: float = _USUAL_LENGTH_S
    haste: int = 0


class WakeCosts:
    """`unready` has the state of each GPU whose node is not awake."""

    def __init__(self, snapshot: Snapshot, hardware: Hardware, policy: Policy) -> None:
        self._snapshot, self._hardware, self._policy = snapshot, hardware, policy
        self.unready: dict[str, PowerState] = {}
        self._nodes: dict[tuple[GpuClass, PowerState], list[tuple[Sleeper, int]]]
        self._nodes = defaultdict(list)
        for name, sleeper in snapshot.sleepers.items():
            gpu_ids = hardware.gpu_ids_on[name] if sleeper.state else []
            self.unready.update(dict.fromkeys(gpu_ids, sleeper.state))
            for gpu_class in {hardware.class_of[gpu_id] for gpu_id in gpu_ids}:
                self._nodes[gpu_class, sleeper.state].append((sleeper, len(gpu_ids)))
        self._gpus_asked = sum(job.gpus for job in snapshot.waiting) if self.unready else 0
        self._known: dict[tuple[Shape, PowerState], tuple[float, float]] = {}

    def patience(self, job: Job, remaining_s: float) -> Patience:
        """A job that was already waiting for a node keeps its reservation, and so goes first."""
        is_hurried = job.is_interactive or job.priority > 0 or job.deadline_s is not None
        has_waited = self._snapshot.now_s > job.submitted_s + self._policy.longest_wait_s
        if is_hurried or has_waited or self._policy.name != PolicyName.GOGH:
            return Patience(haste=1 + job.has_reservation)
        length_s = _USUAL_LENGTH_S if math.isinf(remaining_s) else remaining_s
        ratio = max(1.0, min(length_s, job.time_limit_s or math.inf)) / _USUAL_LENGTH_S
        return Patience(_USUAL_LENGTH_S * _LENGTH_STEP ** round(math.log(ratio, _LENGTH_STEP)))

    def of_starting(self, shape: Shape, state: PowerState) -> float:
        """In joules, with the wait at the dial's price."""
        wait_s, energy_j = self._costs(shape, state)
        return self._policy.speed_price_w * wait_s + energy_j

    def energy_j(self, shape: Shape, state: PowerState) -> float:
        return self._costs(shape, state)[1]

    def unready_nodes(self, gpu_ids: Iterable[str]) -> list[str]:
        return sorted({self._hardware.gpus[each].node for each in gpu_ids if each in self.unready})

    def ready_in_s(self, gpu_ids: Iterable[str]) -> float:
        return max(self._snapshot.sleepers[name].wake_s for name in self.unready_nodes(gpu_ids))

    def _costs(self, shape: Shape, state: PowerState) -> tuple[float, float]:
        """Of the class's average node. The energy of one that is waking already is spent."""
        if not state:
            return 0.0, 0.0
        if (shape, state) not in self._known:
            nodes = [each for plain in shape.gpu_class.plain for each in self._nodes[plain, state]]
            wait_s = fmean(sleeper.wake_s for sleeper, _ in nodes)
            energy_j = 0.0
            if state is PowerState.ASLEEP:
                awake_s = wait_s + self._policy.sleep_after_s
                # Other waiting jobs may fill the rest of the node, and pay their part.
                payers = min(fmean(gpus for _, gpus in nodes), self._gpus_asked)
                share = shape.gpus / max(payers, shape.gpus_per_node)
                energy_j = share * awake_s * fmean(sleeper.saves_w for sleeper, _ in nodes)
            self._known[shape, state] = wait_s, energy_j
        return self._known[shape, state]
