"""Books the growth of an agent's energy counters into the ledger.

The counters are cumulative, so a repeated report adds nothing and a lost one is made up by the
next. Times are the server's.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import pairwise

from django.db.models import QuerySet

from gogh_common.protocol import AccountEnergy, EnergyMethod, GpuReport
from gogh_web.cluster import idle_power, sleep
from gogh_web.cluster.models import Gpu, Node
from gogh_web.energy.models import (
    AccountCharge,
    EnergyCharge,
    EnergyInterval,
    HostInterval,
    HostMeter,
)
from gogh_web.infra import rows
from gogh_web.jobs.models import Payer

BOOKING_INTERVAL_S = 10.0
LONGEST_BOOKING_INTERVAL_S = 60.0  # on a large site
# The energy of an outage is spread evenly over intervals of this length, so that sums by time hold.
LONGEST_INTERVAL_S = 300.0
MOST_PIECES = 300
LATEST_REPORT_S = 60.0
# Decades of a GPU's draw. A counter that grows by more is broken, and would overflow the sums.
MOST_GROWTH_MJ = 10**15


@dataclass(frozen=True)
class _Growth:
    idle_mj: int
    foreign_mj: int
    claims_mj: Mapping[Payer, int]
    unmetered_s: float
    accounts: list[AccountEnergy] = field(default_factory=list)


@dataclass
class Entries:
    """What a report adds to the ledger."""

    intervals: list[EnergyInterval] = field(default_factory=list)
    charges: list[EnergyCharge] = field(default_factory=list)
    accounts: list[AccountCharge] = field(default_factory=list)

    def save(self) -> None:
        for entries in (self.intervals, self.charges, self.accounts):
            rows.insert(entries)


def is_due(meter: Gpu | HostMeter, now: datetime, interval_s: float) -> bool:
    return meter.booked_at is None or (now - meter.booked_at).total_seconds() >= interval_s


def book(
    entries: Entries,
    gpu: Gpu,
    report: GpuReport,
    claims_mj: Mapping[Payer, int],
    state_id: str,
    now: datetime,
) -> None:
    """Book one GPU up to `now`, by its attempts' counters. The caller saves all that changes."""
    if gpu.booked_at is not None:
        elapsed_s = max(0.0, (now - gpu.booked_at).total_seconds())
        growth = _growth(gpu, report, claims_mj) if gpu.booked_state_id == state_id else None
        # A node times a reboot by its wall clock, which may be wrong.
        if growth and growth.unmetered_s > elapsed_s + LATEST_REPORT_S:
            growth = replace(growth, unmetered_s=elapsed_s)
        _enter(entries, gpu, report, growth or _Growth(0, 0, {}, elapsed_s), gpu.booked_at, now)
        if growth:
            _charge_claims(growth, report)
    idle_power.learn(gpu, report, was_free=not claims_mj)
    for claim, counter_mj in claims_mj.items():
        claim.booked_mj = counter_mj
    gpu.booked_at = now
    gpu.booked_state_id = state_id
    gpu.booked_energy_mj = report.energy_mj
    gpu.booked_idle_mj = report.idle_mj
    gpu.booked_unmetered_s = report.unmetered_s
    gpu.booked_accounts_mj = {
        account.name: [account.energy_mj, account.modelled_mj] for account in report.accounts
    }


def book_off(gpus: Sequence[Gpu], now: datetime) -> None:
    """Book GPUs whose nodes are switched off. The caller holds those nodes' locks."""
    nothing = dict.fromkeys(("device_mj", "jobs_mj", "idle_mj", "foreign_mj"), 0)
    EnergyInterval.objects.bulk_create(
        EnergyInterval(
            gpu=gpu, gpu_type=gpu.gpu_type, started_at=start, ended_at=end, method="off", **nothing
        )
        for gpu in gpus
        for start, end in _pieces(gpu.booked_at or now, now)
    )
    Gpu.objects.filter(pk__in=[gpu.pk for gpu in gpus]).update(booked_at=now)


def skip_sleep(gpu: Gpu, report: GpuReport) -> None:
    """`book_off` has booked that time. A simulated GPU counts on while its agent is away."""
    gpu.booked_unmetered_s = report.unmetered_s
    if report.energy_method == EnergyMethod.SIMULATED:
        gpu.booked_energy_mj, gpu.booked_idle_mj = report.energy_mj, report.idle_mj


def book_host(
    node: Node,
    counter_mj: int,
    state_id: str,
    now: datetime,
    interval_s: float = BOOKING_INTERVAL_S,
) -> None:
    """Book a node's cumulative RAPL counter. Call it with every report.

    The caller holds the node's lock. A new `state_id`, or a counter that fell, leaves a gap.
    """
    meter = next(iter(_meter_of(node.pk)), None)
    if meter and not is_due(meter, now, interval_s):
        return
    if meter and meter.state_id == state_id:
        growth_mj = counter_mj - meter.counter_mj
        if 0 < growth_mj <= MOST_GROWTH_MJ:
            pieces, length_s = (
                _pieces(meter.booked_at, now),
                (now - meter.booked_at).total_seconds(),
            )
            sleep.note_host_power(node, meter.booked_at, growth_mj / 1000 / max(length_s, 1.0))
            intervals = [
                HostInterval(
                    node=node,
                    started_at=start,
                    ended_at=end,
                    energy_mj=_share(growth_mj, piece, len(pieces)),
                )
                for piece, (start, end) in enumerate(pieces)
            ]
            rows.insert(intervals)
    reading = {"booked_at": now, "state_id": state_id, "counter_mj": counter_mj}
    if not rows.update_where(HostMeter, {"node": node.pk}, **reading):
        HostMeter.objects.create(node=node, **reading)


@rows.prepared
def _meter_of(node_id: int) -> QuerySet[HostMeter]:
    return HostMeter.objects.filter(node=node_id)


def _growth(gpu: Gpu, report: GpuReport, counters_mj: Mapping[Payer, int]) -> _Growth | None:
    """None if a counter fell, as it does when an agent's state is restored from a backup."""
    claims_mj = {claim: counter - claim.booked_mj for claim, counter in counters_mj.items()}
    idle_mj = report.idle_mj - gpu.booked_idle_mj
    # Foreign use is the remainder, and so takes in any attempt that this server does not know.
    foreign_mj = report.energy_mj - gpu.booked_energy_mj - idle_mj - sum(claims_mj.values())
    unmetered_s = report.unmetered_s - gpu.booked_unmetered_s
    if min(idle_mj, foreign_mj, unmetered_s, *claims_mj.values()) < 0:
        return None
    if report.energy_mj - gpu.booked_energy_mj > MOST_GROWTH_MJ:
        return None
    accounts = _accounts_growth(gpu, report, foreign_mj) if gpu.node.observes else []
    return _Growth(idle_mj, foreign_mj, claims_mj, unmetered_s, accounts)


def _accounts_growth(gpu: Gpu, report: GpuReport, foreign_mj: int) -> list[AccountEnergy]:
    """Parts that add up to `foreign_mj`. Where the counters do not, it is all of unknown accounts.

    That happens once, when a node begins to observe.
    """
    grown = []
    for account in report.accounts:
        energy_mj, modelled_mj = gpu.booked_accounts_mj.get(account.name, (0, 0))
        grown.append(
            replace(
                account,
                energy_mj=account.energy_mj - energy_mj,
                modelled_mj=account.modelled_mj - modelled_mj,
            )
        )
    is_sound = all(0 <= account.modelled_mj <= account.energy_mj for account in grown)
    if not is_sound or sum(account.energy_mj for account in grown) != foreign_mj:
        grown = [AccountEnergy("", foreign_mj)]
    return [account for account in grown if account.energy_mj]


def _pieces(start: datetime, end: datetime) -> list[tuple[datetime, datetime]]:
    count = min(MOST_PIECES, max(1, math.ceil((end - start).total_seconds() / LONGEST_INTERVAL_S)))
    return list(pairwise(start + (end - start) * piece / count for piece in range(count + 1)))


def _enter(
    entries: Entries, gpu: Gpu, report: GpuReport, growth: _Growth, start: datetime, end: datetime
) -> None:
    times = _pieces(start, end)
    pieces = len(times)
    charged = {claim: energy_mj for claim, energy_mj in growth.claims_mj.items() if energy_mj}
    for piece, (started_at, ended_at) in enumerate(times):
        charges_mj = {claim: _share(total, piece, pieces) for claim, total in charged.items()}
        jobs_mj = sum(charges_mj.values())
        idle_mj = _share(growth.idle_mj, piece, pieces)
        accounts = [_account_share(account, piece, pieces) for account in growth.accounts]
        foreign_mj = _share(growth.foreign_mj, piece, pieces)
        if accounts:
            foreign_mj = sum(account.energy_mj for account in accounts)
        interval = EnergyInterval(
            gpu_id=gpu.pk,
            gpu_type=gpu.gpu_type,
            started_at=started_at,
            ended_at=ended_at,
            method=report.energy_method.value,
            device_mj=jobs_mj + idle_mj + foreign_mj,
            jobs_mj=jobs_mj,
            idle_mj=idle_mj,
            foreign_mj=foreign_mj,
            unmetered_s=growth.unmetered_s / pieces,
        )
        entries.intervals.append(interval)
        entries.charges.extend(
            EnergyCharge(
                interval=interval,
                attempt_id=claim.part.attempt_id,
                energy_mj=energy_mj,
                split_modelled=len(charged) > 1,
            )
            for claim, energy_mj in charges_mj.items()
        )
        for account in accounts:
            account.interval = interval
        entries.accounts += accounts


def _account_share(account: AccountEnergy, piece: int, pieces: int) -> AccountCharge:
    modelled_mj = _share(account.modelled_mj, piece, pieces)
    alone_mj = _share(account.energy_mj - account.modelled_mj, piece, pieces)
    return AccountCharge(
        account=account.name, energy_mj=alone_mj + modelled_mj, modelled_mj=modelled_mj
    )


def _share(total: int, piece: int, pieces: int) -> int:
    """One of `pieces` near-equal whole parts that add up to `total`."""
    return total * (piece + 1) // pieces - total * piece // pieces


def _charge_claims(growth: _Growth, report: GpuReport) -> None:
    for claim, energy_mj in growth.claims_mj.items():
        if energy_mj or report.energy_method != EnergyMethod.UNKNOWN:
            claim.energy_mj = (claim.energy_mj or 0) + energy_mj
