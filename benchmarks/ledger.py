"""How fast the ledger is read and rolled up on the made-up site of 2,048 GPUs.

    DATABASE_URL=postgres://... python -m benchmarks.ledger [--repeats N]

The database must be one that `benchmarks.interfaces` has filled. Reports are timed as functions,
with the 7 seconds of intervals waiting that the background task leaves at most. Exits with 1 if a
target is missed, or if a breakdown does not add up.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial

import django

from benchmarks.interfaces import ADMIN, BUSIEST
from benchmarks.simulations import percentile, verdict
from gogh_web.infra import home
from scheduler.text_tables import table

BREAKDOWNS = ("users", "projects", "jobs", "nodes", "gpu_types", "unix_accounts", "days")


def book(seconds: int) -> int:
    """Add intervals for every GPU up to now, each node at its own phase. Returns their count."""
    from django.utils import timezone

    from gogh_web.agent_api import pace
    from gogh_web.cluster.models import Gpu
    from gogh_web.energy.models import EnergyCharge, EnergyInterval
    from gogh_web.jobs.models import GpuClaim

    length_ms = round(1000 * pace.current().booking_interval_s)
    held = dict(GpuClaim.objects.filter(first_seat=True).values_list("gpu", "part__attempt"))
    gpus, now, intervals = list(Gpu.objects.all()), timezone.now(), []
    for gpu in gpus:
        jobs_mj, idle_mj = (200 * length_ms, 0) if gpu.pk in held else (0, 40 * length_ms)
        for age_ms in range(gpu.node_id % 256 * length_ms // 256, 1000 * seconds, length_ms):
            ended_at = now - timedelta(milliseconds=age_ms)
            started_at = ended_at - timedelta(milliseconds=length_ms)
            times = {"started_at": started_at, "ended_at": ended_at}
            uses = {"device_mj": jobs_mj + idle_mj, "jobs_mj": jobs_mj, "idle_mj": idle_mj}
            intervals.append(
                EnergyInterval(gpu=gpu, gpu_type=gpu.gpu_type, foreign_mj=0, **times, **uses)
            )
    EnergyInterval.objects.bulk_create(intervals, 2000)
    charges = [
        EnergyCharge(interval=one, attempt_id=held[one.gpu_id], energy_mj=one.jobs_mj)
        for one in intervals
        if one.jobs_mj
    ]
    EnergyCharge.objects.bulk_create(charges, 2000)
    return len(intervals)


def times_s(function: Callable[[], object], repeats: int) -> list[float]:
    function()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return sorted(times)


def readings() -> Iterator[tuple[str, Callable[[], object], float]]:
    from django.utils import timezone

    from benchmarks.interface_cases import LONGEST_PAGE_S, LONGEST_REPORT_S
    from gogh_web.accounts.models import User
    from gogh_web.energy import reports, series
    from gogh_web.jobs.models import Job

    now = timezone.now()
    starts = {days: reports.quarter_floor(now - timedelta(days=days)) for days in (90, 30, 7, 1)}
    for days, since in starts.items():
        for role, name in (("admin", ADMIN), ("user", BUSIEST)):
            read = partial(reports.report, User.objects.get(username=name), since, now)
            report = read()
            for breakdown in BREAKDOWNS:
                rows = getattr(report, breakdown)
                if sum(row.amount.energy_mj for row in rows) != report.totals.total.energy_mj:
                    sys.exit(f"{breakdown} does not add up over {days} days")
            target_s = LONGEST_REPORT_S if days == 90 else LONGEST_PAGE_S
            yield f"report, {days} d, {role}", read, target_s
    yield "totals, 30 d", partial(reports.totals, starts[30], now), LONGEST_PAGE_S
    for days in (90, 1):
        yield f"power, {days} d", partial(series.power, starts[days], now), LONGEST_PAGE_S
    job = Job.objects.filter(state="running").order_by("-gpus", "started_at")[0]
    yield "a long job's power", partial(reports.job_power, job), LONGEST_PAGE_S
    yield "a long job's bill", partial(reports.job_bill, job), LONGEST_PAGE_S


def roll_up_s() -> tuple[float, float]:
    """One period's work of the task: rolling up its intervals, and expiring as many."""
    from django.db import transaction
    from django.utils import timezone

    from gogh_web.energy import rollup

    rollup.roll_up()
    count = book(5)
    began = time.perf_counter()
    rollup.roll_up()
    rolled_s = time.perf_counter() - began
    with transaction.atomic():
        began = time.perf_counter()
        expired = rollup.expire_batch(timezone.now() + timedelta(minutes=30))
        expired_s = (time.perf_counter() - began) * count / min(expired, rollup.BATCH_ROWS)
        transaction.set_rollback(True)
    return rolled_s, expired_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(GOGH_HOME=folder, DJANGO_SETTINGS_MODULE="gogh_web.settings")
        home.ensure_secret_key()
        django.setup()
    from gogh_web.energy import rollup

    rolled_s, expired_s = roll_up_s()
    is_met = rolled_s + expired_s <= rollup.BUDGET_S
    print(f"Measured: 5 s of intervals take {rolled_s:.2f} s to roll up, {expired_s:.2f} s to")
    print(f"expire. The task has {rollup.BUDGET_S:g} s in every 5: {verdict(is_met)}\n")
    book(7)
    rows = []
    for name, function, target_s in readings():
        times = times_s(function, repeats)
        slow_s = percentile(times, 0.95)
        cells = [f"{1000 * time_s:.0f}" for time_s in (times[repeats // 2], slow_s, target_s)]
        rows.append([name, *cells, verdict(slow_s <= target_s)])
        is_met &= slow_s <= target_s
    print(table(["milliseconds", "median", "95%", "target", ""], rows, text_columns=1))
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
