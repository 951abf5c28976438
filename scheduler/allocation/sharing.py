"""Finds the pairs of jobs that may share a GPU, and that gain by it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from scheduler.allocation.cluster import Card, FreeGpus
from scheduler.allocation.job_classes import JobClass, estimate_all
from scheduler.allocation.options import Option, Pricing, Seat
from scheduler.allocation.snapshot import SHARING_MEMORY_MARGIN
from scheduler.catalog import Setting, Source
from scheduler.estimates import Estimate, Estimates

# A round weighs at most this many pairs, at two estimates each, starting at the head of the queue.
MAX_PAIRS = 2000
_MIN_PARTNERS_PER_CLASS = 4
# Two jobs must get this much more done together than they would by taking turns.
MIN_COMBINED_SPEED = 1.05


@dataclass(frozen=True, slots=True)
class _Pair:
    """A waiting class and its partner, which is waiting too or else `is_running`."""

    newcomer: JobClass
    partner: JobClass
    card: Card
    is_running: bool

    def settings(self) -> tuple[Setting, Setting]:
        own, other = self.newcomer.sample.workload, self.partner.sample.workload
        gpu_type = self.card.gpu_type
        return Setting(own, gpu_type, partner=other), Setting(other, gpu_type, partner=own)


def sharing_options(
    waiting: Sequence[JobClass],
    running: Sequence[JobClass],
    free: FreeGpus,
    pricing: Pricing,
    estimates: Estimates,
) -> list[Option]:
    """Two waiting jobs on a free GPU, or one joining a running job; one batch of estimates."""
    newcomers = [job_class for job_class in waiting if _may_share(job_class)]
    hosts = [job_class for job_class in running if _may_share(job_class)]
    candidates = filter(_may_fit, _candidates(newcomers, hosts, free, pricing))
    pairs = list(islice(candidates, MAX_PAIRS))
    known = estimate_all(estimates, (setting for pair in pairs for setting in pair.settings()))
    return [option for pair in pairs if (option := _option(pair, known, pricing))]


def _may_share(job_class: JobClass) -> bool:
    job = job_class.sample
    can_be_known_to_fit = job.gpu_memory_gb is not None or job.workload_named
    is_eligible = job.gpus == 1 and job.sharing_group is not None and job_class.waived is None
    return is_eligible and can_be_known_to_fit and bool(job_class.alone)


def _candidates(
    newcomers: Sequence[JobClass], hosts: Sequence[JobClass], free: FreeGpus, pricing: Pricing
) -> Iterator[_Pair]:
    """Each class with some running classes, and with itself and those just before it."""
    reach = max(_MIN_PARTNERS_PER_CLASS, MAX_PAIRS // max(1, len(newcomers)))
    hosts_by_group: dict[str | None, list[tuple[JobClass, Card]]] = defaultdict(list)
    for host in hosts:
        if card := pricing.cluster.joinable_card(host.sample):
            hosts_by_group[host.sample.sharing_group].append((host, card))

    earlier_by_group: dict[str | None, list[JobClass]] = defaultdict(list)
    for newcomer in newcomers:
        earlier = earlier_by_group[newcomer.sample.sharing_group]
        group_hosts = hosts_by_group[newcomer.sample.sharing_group]
        # Each class starts at another host, so that a long queue tries all of them.
        for step in range(min(reach, len(group_hosts))):
            host, card = group_hosts[(len(earlier) * reach + step) % len(group_hosts)]
            yield _Pair(newcomer, host, card, is_running=True)
        partners = earlier[-reach:] + ([newcomer] if len(newcomer.jobs) > 1 else [])
        for card in newcomer.alone:
            if free.room_for(card, 1):
                yield from (_Pair(newcomer, other, card, is_running=False) for other in partners)
        earlier.append(newcomer)


def _may_fit(pair: _Pair) -> bool:
    """What can be told without the pair's estimates."""
    classes = (pair.newcomer, pair.partner)
    for job_class in classes:
        alone = job_class.alone.get(pair.card)
        if alone is None or alone.source in (Source.P1, Source.PRIOR):
            return False
    # A pair cell may come from a card of the same type with more memory.
    known_peaks_gb = sum(job_class.sample.gpu_memory_gb or 0 for job_class in classes)
    if pair.card.memory_gb is not None and known_peaks_gb > pair.card.memory_gb:
        return False
    return _fits_by_peaks(pair) or all(job_class.sample.workload_named for job_class in classes)


def _fits_by_peaks(pair: _Pair) -> bool:
    own_gb, other_gb = pair.newcomer.sample.gpu_memory_gb, pair.partner.sample.gpu_memory_gb
    if own_gb is None or other_gb is None or pair.card.memory_gb is None:
        return False
    return (own_gb + other_gb) * SHARING_MEMORY_MARGIN <= pair.card.memory_gb


def _option(pair: _Pair, known: Mapping[Setting, Estimate], pricing: Pricing) -> Option | None:
    own_setting, partner_setting = pair.settings()
    newcomer = Seat(pair.newcomer, known[own_setting])
    partner = Seat(pair.partner, known[partner_setting])
    seats = (partner, newcomer)
    if any(seat.estimate.throughput <= 0 for seat in seats):
        return None
    if any(seat.estimate.low < seat.job_class.floor for seat in seats):
        return None
    if not _fits_by_peaks(pair) and not any(seat.estimate.source.is_observed for seat in seats):
        return None
    if sum(_share_of_speed_alone(seat, pair.card) for seat in seats) < MIN_COMBINED_SPEED:
        return None
    if pair.is_running:
        price = pricing.added_by(newcomer, partner, pair.card)
        return Option(pair.card, (newcomer,), price, host=partner)
    return Option(pair.card, seats, pricing.pair(partner, newcomer, pair.card))


def _share_of_speed_alone(seat: Seat, card: Card) -> float:
    return seat.estimate.throughput / seat.job_class.alone[card].throughput
