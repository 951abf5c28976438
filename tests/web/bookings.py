"""Raw intervals at chosen times, for tests of what the ledger makes of them."""

from datetime import timedelta

import pytest

from gogh_web.energy.models import AccountCharge, EnergyCharge, EnergyInterval
from gogh_web.jobs.models import Attempt, Job, Workload

KWH = 3_600_000_000
BREAKDOWNS = ("users", "projects", "jobs", "nodes", "gpu_types", "unix_accounts", "days")


def attempt_of(user, name="train"):
    workload, _ = Workload.objects.get_or_create(model="net")
    job = Job.objects.create(
        user=user, project=user.projects.get(), name=name, command=["train"], workload=workload
    )
    return Attempt.objects.create(job=job, number=1)


def claim(job_id, factor, low=None, high=None):
    """Default placement would have used so many times the job's energy."""
    Attempt.objects.filter(job=job_id).update(
        default_energy_factor=factor,
        default_low_factor=low or factor,
        default_high_factor=high or factor,
    )


def book(gpu, ended_at, idle_mj=0, jobs=None, accounts=None, length_s=10, factor=None, **fields):
    jobs, accounts = jobs or {}, accounts or {}
    jobs_mj, foreign_mj = sum(jobs.values()), sum(accounts.values())
    interval = EnergyInterval.objects.create(
        gpu=gpu,
        gpu_type=gpu.gpu_type,
        started_at=ended_at - timedelta(seconds=length_s),
        ended_at=ended_at,
        device_mj=jobs_mj + idle_mj + foreign_mj,
        jobs_mj=jobs_mj,
        idle_mj=idle_mj,
        foreign_mj=foreign_mj,
        **fields,
    )
    for attempt, energy_mj in jobs.items():
        if factor:
            claim(attempt.job_id, factor)
        EnergyCharge.objects.create(
            interval=interval,
            attempt=attempt,
            energy_mj=energy_mj,
            split_modelled=len(jobs) > 1,
        )
    for name, energy_mj in accounts.items():
        AccountCharge.objects.create(interval=interval, account=name, energy_mj=energy_mj)


def costs_of(*amounts):
    costs = {}
    for money in (money for amount in amounts for money in amount.costs):
        costs[money.currency] = costs.get(money.currency, 0) + money.amount
    return costs


def assert_add_up(amounts, whole):
    """Energy to the millijoule, and the rest to the last digits that a float has."""
    assert sum(amount.energy_mj for amount in amounts) == whole.energy_mj
    assert costs_of(*amounts) == pytest.approx(costs_of(whole), rel=1e-14, abs=0)
    for name in ("co2_kg", "unpriced_j", "overhead_j"):
        parts = sum(getattr(amount, name) or 0 for amount in amounts)
        assert parts == pytest.approx(getattr(whole, name) or 0, rel=1e-14, abs=0)


def assert_balanced(report):
    for name in BREAKDOWNS:
        assert_add_up([row.amount for row in getattr(report, name)], report.totals.total)
