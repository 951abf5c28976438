"""What the site asks of its allocator. A change holds from the next round, which it wakes."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from django.db import transaction
from rest_framework import serializers

from gogh_web.accounts.audit.trail import differences, record
from gogh_web.accounts.models import User
from gogh_web.allocation.models import PolicyChoice
from gogh_web.jobs.request_fields import Amount, Strict
from gogh_web.tasks import dispatch, registry
from scheduler.allocation.model.plan import HostPolicy, Policy, PolicyName, QueueOrder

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
        )


class Figure(serializers.FloatField):
    def __init__(self, help_text: str, least: float = 0, most: float = 1e9) -> None:
        super().__init__(allow_null=True, min_value=least, max_value=most, help_text=help_text)

    def to_internal_value(self, data: Any) -> float:
        value = super().to_internal_value(data)
        if isinstance(data, bool) or math.isnan(value):
            self.fail("invalid")
        return value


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
    power_cap_w = Amount(max_value=1e9, help_text="The most that all GPUs may draw together.")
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


def current() -> SitePolicy:
    return SitePolicy(**dict(PolicyChoice.objects.values_list("name", "value")))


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
