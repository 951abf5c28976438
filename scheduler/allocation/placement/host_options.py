"""Adds the host to the options: a job may start with more than its share, where that is spare.

So the solver chooses a job's GPU type and its share together. It counts what is spare over all the
nodes of a card; which node a job gets, and its exact share there, are settled afterwards.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scheduler.allocation.common.hardware import Card, Host, Slot
from scheduler.allocation.costs.candidates import Menu
from scheduler.allocation.costs.power_curves import Ladder, fed
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.model.plan import HostPolicy
from scheduler.allocation.placement.options import Option
from scheduler.allocation.state.free_capacity import Room
from scheduler.allocation.state.node_jobs import Tenants, roomiest
from scheduler.hosts.shares import Share, total

# A larger share is an option of its own if it lowers the price by this much.
_MIN_GAIN = 0.02


def fed_options(
    options: Sequence[Option], room: Room, tenants: Tenants, pricing: Pricing
) -> list[Option]:
    """Also notes in `room` what each card's nodes can spare, and in the options what they take."""
    if tenants.policy is HostPolicy.PROPORTIONAL:
        return []
    by_card: dict[Card, list[Option]] = defaultdict(list)
    for option in options:
        if not option.host:
            by_card[option.ladder.slot.card].append(option)
    richer = []
    leasts: dict[tuple[Menu, int], Share] = {}
    for card, own in by_card.items():
        starved = [each for each in own if each.ladder.is_starved and not each.is_shared]
        free = {node: len(gpu_ids) for node, gpu_ids in room.free_by_node(card).items()}
        spare = {node: tenants.spare(node) for node in free} if starved else {}
        if found := list(_richer(starved, free, spare, tenants, pricing)):
            richer += found
            fair = tenants.hardware.leanest_share(card, 1)
            room.spare[card] = total(spare[n].at_least(fair.times(free[n])) for n in free)
            _note_takings(own, fair, tenants.hardware.hosts[next(iter(free))], tenants, leasts)
    return richer


def best_fed(
    menu: Menu, ladder: Ladder, host: Host, room: Share, tenants: Tenants, pricing: Pricing
) -> tuple[Ladder, Share]:
    """A lone job's ladder with the best share that fits this much room on a node."""
    appetite = tenants.appetite(menu, ladder.slot, host)
    share = appetite.best_within(room)
    return fed(ladder, (appetite.feed(share),), pricing), share


def _richer(
    starved: Sequence[Option],
    free: dict[str, int],
    spare: dict[str, Share],
    tenants: Tenants,
    pricing: Pricing,
) -> Iterator[Option]:
    nodes_for: dict[Slot, list[str]] = {}
    for option in starved:
        slot, menu = option.ladder.slot, option.classes[0].menu
        if slot.nodes > 1:
            continue
        if slot not in nodes_for:
            nodes_for[slot] = roomiest({n: spare[n] for n in free if free[n] >= slot.gpus})
        hosts = tenants.hardware.hosts
        offers = [
            best_fed(menu, option.ladder, hosts[node], spare[node], tenants, pricing)
            for node in nodes_for[slot]
        ]
        ladder, share = min(offers, key=lambda offer: offer[0].best.bid)
        if ladder.best.bid < option.price * (1 - _MIN_GAIN):
            # Its watts are those of the share that it is sure of, since the rest can be taken back.
            yield Option(ladder, option.classes, ladder.best.bid, option.watts, None, share, True)


def _note_takings(
    options: Sequence[Option],
    fair: Share,
    host: Host,
    tenants: Tenants,
    leasts: dict[tuple[Menu, int], Share],
) -> None:
    """None takes more than its GPUs' share, so these always fit, whatever is spare.

    `leasts` keeps what a job takes by its GPU count: one card's figure is near enough for all.
    """
    for option in options:
        slot, menu = option.ladder.slot, option.classes[0].menu
        if option.is_shared:
            option.takes = fair
            continue
        if (menu, slot.gpus) not in leasts:
            like = next(each.slot for each in menu.choices if each.slot.gpus == slot.gpus)
            leasts[menu, slot.gpus] = tenants.appetite(menu, like, host).least.times(like.nodes)
        option.takes = leasts[menu, slot.gpus].at_most(fair.times(slot.gpus))
