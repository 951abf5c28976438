"""What can be had and what is owned, as lots that are counted in whole units."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scheduler.formats.prices import Offer
from scheduler.hardware import find_spec
from scheduler.hosts.shares import Share
from scheduler.planning.answer import Item
from scheduler.simulation.servers import GPUS_PER_NODE, HostResources, Server, filled, gpu_counts
from scheduler.simulation.truth import Truth

# So many units of each of a market's lots.
Basket = tuple[int, ...]

# Sums of prices are rounded to these, so that three times 0.10 is within 0.30.
_DECIMALS = 6
_MOST_GPUS_OF_A_LOT = 20_000


@dataclass(frozen=True, slots=True)
class Lot:
    """A unit is a `server`, or one card of such a server. A lot with no `offer` is owned."""

    server: Server
    gpus: int
    price: float
    rated_power_w: float
    least: int
    most: int
    offer: Offer | None = None

    @property
    def gpu_type(self) -> str:
        return self.server.gpu_type

    @property
    def node(self) -> Share:
        node = self.server.host.node("", self.server.gpus)
        return Share(node.cpus, node.memory_gb)

    @property
    def server_power_w(self) -> float:
        return self.offer.server_power_w if self.offer else 0.0

    def nodes_for(self, gpus: int) -> int:
        """The fewest that hold a job in equal parts."""
        return gpus // max(part for part in range(1, self.server.gpus + 1) if gpus % part == 0)

    def units_for(self, gpus: int) -> int:
        nodes = self.nodes_for(gpus)
        return math.ceil(((nodes - 1) * self.server.gpus + gpus // nodes) / self.gpus)

    def servers(self, units: int) -> list[Server]:
        return filled({self.gpu_type: units * self.gpus}, self.server.gpus, self.server.host)

    def item(self, units: int) -> Item:
        offer = self.offer
        assert offer is not None
        shape = offer.gpus_per_server, offer.cpus, offer.memory_gb
        return Item(self.gpu_type, units, *shape, self.price, offer.row)


class Market:
    """Rented GPUs are in somebody else's room, so they have no rated power here."""

    def __init__(self, lots: Sequence[Lot], power_limit_w: float | None) -> None:
        self.lots = lots
        self.power_limit_w = power_limit_w or math.inf
        self.owned: Basket = tuple(lot.least for lot in lots)
        self.offered = [number for number, lot in enumerate(lots) if lot.offer]

    def cost(self, basket: Basket) -> float:
        return _rounded_sum(lot.price * units for lot, units in self.held(basket))

    def rated_power_w(self, basket: Basket) -> float:
        return _rounded_sum(lot.rated_power_w * units for lot, units in self.held(basket))

    def admits(self, basket: Basket, budget: float) -> bool:
        return (
            all(lot.least <= n <= lot.most for lot, n in zip(self.lots, basket, strict=True))
            and self.cost(basket) <= budget
            and self.rated_power_w(basket) <= self.power_limit_w
        )

    def held(self, basket: Basket) -> list[tuple[Lot, int]]:
        return [(lot, units) for lot, units in zip(self.lots, basket, strict=True) if units]

    def bought(self, basket: Basket) -> list[int]:
        return [number for number in self.offered if basket[number]]

    def new_gpus(self, basket: Basket) -> dict[str, int]:
        return dict(gpu_counts(self.servers(basket)) - gpu_counts(self.servers(self.owned)))

    def servers(self, basket: Basket) -> list[Server]:
        return [server for lot, units in self.held(basket) for server in lot.servers(units)]

    def topped_up(self, basket: Basket, numbers: Iterable[int], budget: float) -> Basket:
        """With as many more of each of these lots, in turn, as the limits allow."""
        for number in numbers:
            fewest, most = 0, self.lots[number].most - basket[number]
            while fewest < most:
                middle = (fewest + most + 1) // 2
                if self.admits(plus(basket, number, middle), budget):
                    fewest = middle
                else:
                    most = middle - 1
            basket = plus(basket, number, fewest)
        return basket


def plus(basket: Basket, number: int, units: int) -> Basket:
    return (*basket[:number], basket[number] + units, *basket[number + 1 :])


def lots_of(
    offers: Sequence[Offer], owned: Sequence[Server], truth: Truth, is_rented: bool
) -> list[Lot]:
    lots = [_offered(offer, truth, is_rented) for offer in offers]
    for server, count in Counter(owned).items():
        power_w = server.gpus * _rated_power_w(server.gpu_type, truth)
        lots.append(Lot(server, server.gpus, 0.0, power_w, count, count))
    return [lot for lot in lots if lot.most]


def _offered(offer: Offer, truth: Truth, is_rented: bool) -> Lot:
    gpus = offer.gpus_per_server or 1
    host = HostResources(offer.cpus, offer.memory_gb)
    server = Server(offer.gpu_type, offer.gpus_per_server or GPUS_PER_NODE, host)
    price = _rounded_sum((offer.server_price, gpus * offer.price))
    power_w = offer.server_power_w + gpus * _rated_power_w(offer.gpu_type, truth)
    available = _MOST_GPUS_OF_A_LOT if offer.available is None else offer.available
    most = min(available, _MOST_GPUS_OF_A_LOT) // gpus
    return Lot(server, gpus, price, 0.0 if is_rented else power_w, 0, most, offer)


def _rated_power_w(gpu_type: str, truth: Truth) -> float:
    spec = find_spec(gpu_type)
    return max(truth.default_limit_w(gpu_type), spec.tdp_w if spec else 0.0)


def _rounded_sum(terms: Iterable[float]) -> float:
    return round(math.fsum(terms), _DECIMALS)
