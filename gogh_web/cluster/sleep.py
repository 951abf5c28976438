"""Says what keeps a node awake, and what it would save by sleeping."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from django.conf import settings
from django.utils import timezone

from gogh_web.cluster.idle_power import IdlePower
from gogh_web.cluster.models import Gpu, Node, PowerState
from gogh_web.tasks import dispatch, registry

# Until a node has been woken once.
USUAL_WAKE_S = 180.0
HAS_JOBS = "it has jobs"
# A reading moves the figure for a host's idle power this much of the way.
_LEARNING_RATE = 0.05


def kept_awake_by(node: Node, gpus: Sequence[Gpu]) -> str:
    """Empty if nothing does. Asleep, a node could not report that a trouble of its own is over."""
    gpus = [gpu for gpu in gpus if gpu.present]
    foreign = (
        g for g in gpus if g.foreign_processes or (g.foreign_names and not g.ignores_foreign_use)
    )
    causes = (
        node.power_problem,
        "it is set never to sleep" * node.keeps_awake,
        "it is drained" * bool(node.drained),
        *(f"GPU {gpu.index} is drained" for gpu in gpus if gpu.drained),
        node.use,
        *(f"GPU {gpu.index} is {gpu.foreign_use}" for gpu in foreign),
        node.problem,
        *(f"GPU {gpu.index} is out of service" for gpu in gpus if gpu.problem),
    )
    return next(filter(None, causes), "")


def distrust_commands(node: Node) -> None:
    """Its name is now another machine's than before, and the commands may still mean that one."""
    if settings.SLEEP_COMMAND:
        node.power_problem = "its name or its machine has changed, which its commands may not know"
        node.save(update_fields=["power_problem"])


def note_use(node: Node, gpus: Sequence[Gpu], use: str, now: datetime) -> None:
    """With each report. The caller saves the node."""
    node.use = use
    node.idle_since = None if kept_awake_by(node, gpus) else node.idle_since or now


def note_host_power(node: Node, since: datetime, power_w: float) -> None:
    """Of its processors and memory, as RAPL has it since then. The caller saves the node."""
    if node.idle_since and node.idle_since <= since:
        known_w = node.host_idle_w or power_w
        node.host_idle_w = known_w + _LEARNING_RATE * (power_w - known_w)


def idle_w(node: Node, gpus: Iterable[Gpu], idle: IdlePower, usual_host_w: float) -> float:
    """What it draws when it is awake and has no job."""
    host_w = usual_host_w if node.host_energy_problem else node.host_idle_w or usual_host_w
    return host_w + sum(idle.of(gpu) for gpu in gpus if gpu.present)


def wake(node_ids: Sequence[int]) -> int:
    """Returns how many it was not too late or too early for.

    A node that has been told to shut down is left to do so, and must be asked again.
    """
    nodes, now = Node.objects.filter(pk__in=node_ids), timezone.now()
    untold = nodes.filter(power_state=PowerState.SUSPENDING, power_command_at=None)
    asleep = nodes.filter(power_state__in=[PowerState.ASLEEP, PowerState.FAILED])
    count = untold.update(power_state=PowerState.AWAKE, idle_since=None)
    count += asleep.update(power_state=PowerState.WAKING, power_since=now, power_command_at=None)
    if count:
        dispatch.request(registry.POWER, registry.ALLOCATE)
    return count
