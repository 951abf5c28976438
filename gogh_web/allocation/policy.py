"""What the site asks of its allocator. A change holds from the next round, which it wakes."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from rest_framework import serializers

from gogh_web.accounts.audit.trail import differences, record
from gogh_web.accounts.models import User
from gogh_web.allocation.models import PolicyChoice
from gogh_web.cluster.idle_power import IdlePower
from gogh_web.cluster.models import Gpu
from gogh_web.infra.rows import Fixed
from gogh_web.infra.typed_numbers import LEAST_SITE_POWER_W, Number
from gogh_web.jobs.request_fields import Strict
from gogh_web.tasks import dispatch, registry
from scheduler.allocation.model.plan import HostPolicy, Policy, PolicyName, QueueOrder
from scheduler.errors import InputError
from scheduler.hardware import parse_cluster, variants

# So many waiting jobs get an expected start.
FORESIGHT = 200

# The others are yardsticks, which only the simulator runs.
HOST_POLICIES = (HostPolicy.TUNE, HostPolicy.PROPORTIONAL)

_DEFAULT = Policy()


@dataclass(frozen=True)
class SitePolicy:
    """How the allocator decides. `power_cap_w` bounds the draw of all the GPUs together."""

    name: str = _DEFAULT.name.value
    speed_price_w: float = _DEFAULT.speed_price_w
    move_cost_s: float = _DEFAULT.move_cost_s
    power_limits: bool = _DEFAULT.power_limits
    moves: bool = _DEFAULT.moves
    power_cap_w: float | None = None
    hosts: str = _DEFAULT.hosts.value
    order: str = _DEFAULT.order.value
    half_life_s: float = _DEFAULT.half_life_s
    patience_s: float = _DEFAULT.patience_s
    preemption: bool = _DEFAULT.preemption
    requeue: bool = False
    sleep: bool = True
    sleep_after_s: float = _DEFAULT.sleep_after_s
    spare_gpus: str = "0"
    host_idle_w: float = 250.0
    asleep_w: float = 10.0

    @property
    def may_sleep(self) -> bool:
        return self.sleep and bool(settings.SLEEP_COMMAND)

    def as_core(self) -> Policy:
        return Policy(
            name=PolicyName(self.name),
            speed_price_w=self.speed_price_w,
            move_cost_s=self.move_cost_s,
            power_limits=self.power_limits,
            moves=self.moves,
            hosts=HostPolicy(self.hosts),
            order=QueueOrder(self.order),
            half_life_s=self.half_life_s,
            patience_s=self.patience_s,
            preemption=self.preemption,
            foresight=FORESIGHT,
            sleep_after_s=self.sleep_after_s,
            spare_gpus=tuple(_spare_counts(self.spare_gpus).items()),
        )


def _spare_counts(text: str) -> dict[str, int]:
    if not text.isdecimal():
        return parse_cluster(text)
    return {"": int(text)} if int(text) else {}


class Figure(Number):
    def __init__(
        self, help_text: str, least: float = 0, most: float = 1e9, likely_least: float = 0
    ) -> None:
        super().__init__(least, most, likely_least, allow_null=True, help_text=help_text)


def _one_of(names: Iterable[StrEnum], help_text: str, note: str = "") -> serializers.ChoiceField:
    return serializers.ChoiceField(
        [name.value for name in names],
        allow_null=True,
        help_text=help_text,
        error_messages={"invalid_choice": f"Must be one of {', '.join(names)}.{note}"},
    )


class PolicyChange(Strict):
    """The fields to set. Null gives one back its default, and so lifts the cap."""

    name = _one_of(PolicyName, "How GPUs are chosen.")
    speed_price_w = Figure("The dial: the watts that a second of a job's time is worth.")
    move_cost_s = Figure("How long a moved job holds GPUs without working.")
    power_limits = serializers.BooleanField(
        allow_null=True, help_text="Whether it may lower GPUs' power limits."
    )
    moves = serializers.BooleanField(
        allow_null=True, help_text="Whether it may move checkpointable jobs."
    )
    power_cap_w = Figure(
        "The most that all GPUs may draw together.", 1, likely_least=LEAST_SITE_POWER_W
    )
    hosts = _one_of(
        HOST_POLICIES,
        "How a node's cores, memory and storage bandwidth are shared out.",
        " To compare them with opt or greedy, use `gogh-server simulate --hosts`.",
    )
    order = _one_of(QueueOrder, "The order in which waiting jobs get GPUs.")
    half_life_s = Figure("After this long, past use counts half.", least=1)
    patience_s = Figure("A user's oldest job goes first after being that for so long.")
    preemption = serializers.BooleanField(
        allow_null=True, help_text="Whether a higher priority may stop checkpointable jobs."
    )
    requeue = serializers.BooleanField(
        allow_null=True,
        help_text="Whether a silent node's jobs run again, though they may still be running there.",
    )
    sleep = serializers.BooleanField(
        allow_null=True, help_text="Whether idle nodes sleep, if the server has commands for that."
    )
    sleep_after_s = Figure("A node sleeps once it has been idle for this long.", least=1)
    spare_gpus = serializers.CharField(
        allow_null=True,
        max_length=500,
        help_text="The free GPUs to keep awake: a number, or by type as in a100=2,v100=1.",
    )
    host_idle_w = Figure("An idle node's draw without its GPUs, where RAPL cannot be read.")
    asleep_w = Figure("A sleeping node's draw.")

    def validate_spare_gpus(self, text: str | None) -> str | None:
        """Under the site's own names for its types."""
        if text is None or text.isdecimal():
            return text
        types, named = Gpu.objects.in_service().types(), []
        try:
            counts = parse_cluster(text)
        except InputError as error:
            raise serializers.ValidationError(
                f"Give a number, or one for each type: {error}."
            ) from None
        for name, count in counts.items():
            if len(fitting := variants(name, types)) != 1:
                listed = ", ".join(fitting or types) or "none yet"
                raise serializers.ValidationError(f"For {name}, name one of these types: {listed}.")
            named.append((fitting[0], count))
        return ",".join(f"{name}={count}" for name, count in dict(named).items())


@Fixed
def _choices() -> QuerySet[Any, Any]:
    return PolicyChoice.objects.values_list("name", "value")


def current() -> SitePolicy:
    return SitePolicy(**dict(_choices()))


def warnings(chosen: SitePolicy) -> list[str]:
    """What the site's hardware makes of it. A cap that stops all work may be meant, so it holds."""
    if chosen.power_cap_w is None:
        return []
    gpus = list(Gpu.objects.in_service())
    idle_w = sum(map(IdlePower(gpus).of, gpus))
    if chosen.power_cap_w > idle_w:
        return []
    return [
        f"No GPU job can start: the power cap is {chosen.power_cap_w:,.0f} W, and the GPUs draw "
        f"about {idle_w:,.0f} W when they are idle. The cap covers all GPUs together."
    ]


@transaction.atomic
def change(data: Any, actor: User | None = None) -> None:
    """Raises ValidationError, by field, and then changes nothing."""
    wanted = PolicyChange.read(data, partial=True)
    before = asdict(current())
    for name, value in wanted.items():
        if value is None:
            PolicyChoice.objects.filter(name=name).delete()
        else:
            PolicyChoice.objects.update_or_create(name=name, defaults={"value": value})
    if detail := differences(before, asdict(current())):
        record(actor, "policy.change", "policy", detail)
    dispatch.request(registry.ALLOCATE)
