"""Rolling up and expiry change no total, and every breakdown of a period has the same sum."""

import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from gogh_web.cluster.models import Gpu, Node
from gogh_web.energy import figures, ledger, reports, rollup, series, tariffs
from gogh_web.energy.calendar import QUARTER, midnight
from gogh_web.energy.models import EnergyInterval, HostInterval, PowerSample, Span
from gogh_web.energy.reading import Reading
from gogh_web.jobs.models import Attempt, Job
from gogh_web.tasks import dispatch, registry
from tests.support.scripted_node import ScriptedNode
from tests.web.bookings import KWH, assert_add_up, assert_balanced, attempt_of, book, claim

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
NOON = datetime(2025, 6, 4, 12, tzinfo=UTC)
PEAK = tariffs.Band(tuple(range(7)), 2 * 60 + 15, 14 * 60, Decimal("0.333337"))
TERMS = tariffs.Terms("EUR", Decimal("0.1701"), (PEAK,), Decimal("301.5"), Decimal("1.37"))


@pytest.fixture
def gpu(node):
    return Gpu.objects.get()


def energy_mj(since, until):
    return reports.totals(since, until).total.energy_mj


# On a quarter-hour, a microsecond to either side of one, or anywhere, within three days.
offsets = st.builds(
    lambda quarters, microseconds: quarters * QUARTER + timedelta(microseconds=microseconds),
    st.sampled_from([0, 92, 96, 100, 188, 192, 196]) | st.integers(0, 3 * 96),
    st.sampled_from([-1, 0, 1]) | st.integers(0, 900 * 10**6),
)
energies = st.integers(0, 10**10)
bookings = st.tuples(offsets, st.integers(0, 2), energies, energies, energies, energies)


@pytest.mark.parametrize(
    ("zone", "first_day"),
    [
        ("Europe/Berlin", date(2025, 3, 29)),
        ("Europe/Berlin", date(2025, 10, 25)),
        ("Asia/Kathmandu", date(2025, 12, 30)),
        ("America/Santiago", date(2025, 9, 6)),  # its clocks skip a midnight
    ],
)
def test_any_ledger_adds_up_in_every_way_at_every_stage(settings, people, zone, first_day):
    settings.TIME_ZONE, settings.ENERGY_DETAIL_DAYS = zone, 1
    ScriptedNode("node-a", ["v100", "k80"])
    ScriptedNode("node-b", ["v100"])
    gpus = list(Gpu.objects.all())
    mine, theirs = attempt_of(people.owner), attempt_of(people.outsider)
    tariffs.add(None, TERMS, price_past=True)
    start, end = midnight(first_day) - DAY, midnight(first_day) + 5 * DAY

    def write(rows):
        for offset, index, idle_mj, mine_mj, theirs_mj, foreign_mj in rows:
            jobs, accounts = {mine: mine_mj, theirs: theirs_mj}, {"kim": foreign_mj}
            book(gpus[index], midnight(first_day) + offset, idle_mj, jobs, accounts, factor=1.5)

    @hypothesis_settings(max_examples=6, suppress_health_check=list(HealthCheck))
    @given(st.lists(bookings, min_size=3, max_size=8), st.lists(bookings, max_size=3), offsets)
    @transaction.atomic
    def check(early, late, cut):
        middle = midnight(first_day) + cut
        write(early)
        before = reports.report(people.owner, start, middle)
        rollup.roll_up(midnight(first_day) + DAY + HOUR)
        assert reports.report(people.owner, start, middle) == before
        rollup.roll_up()
        assert reports.report(people.owner, start, middle) == before
        assert before.totals.total.energy_mj == sum(sum(row[2:]) for row in early if row[0] <= cut)
        assert_balanced(before)

        write(late)
        whole = reports.report(people.admin, start, end)
        assert whole.totals.total.energy_mj == sum(sum(row[2:]) for row in early + late)
        assert_balanced(whole)
        for days in (2.5, 9):
            rollup.expire(midnight(first_day) + days * DAY)
            halves = reports.totals(start, middle), reports.totals(middle, end)
            assert_add_up([half.total for half in halves], whole.totals.total)
            rollup.roll_up()
            assert reports.totals(start, middle) == halves[0]
        after = reports.report(
            people.admin, midnight(first_day - DAY), midnight(first_day + 5 * DAY)
        )
        assert (after.days, after.jobs, after.nodes) == (whole.days, whole.jobs, whole.nodes)
        transaction.set_rollback(True)

    check()


@pytest.mark.parametrize(("day", "hours"), [(date(2025, 3, 30), 23), (date(2025, 10, 26), 25)])
def test_a_day_on_which_the_clocks_change_has_its_true_length(settings, people, gpu, day, hours):
    settings.TIME_ZONE = "Europe/Berlin"
    for hour in range(-1, hours + 3):
        book(gpu, midnight(day) + hour * HOUR, KWH, length_s=3600)
    rollup.roll_up()
    rollup.expire()
    assert not EnergyInterval.objects.exists()
    assert not Span.objects.filter(is_day=False).exists()
    days = reports.report(people.admin, midnight(day - DAY), midnight(day + 2 * DAY)).days
    assert [row.amount.energy_mj // KWH for row in days] == [2, hours, 2]
    assert (days[1].name, days[1].metered_gpu_s) == (day.isoformat(), hours * 3600)


def test_an_end_moves_back_only_as_far_as_expiry_makes_it(gpu):
    minute = timedelta(minutes=1)
    for ended_at, amount in ((NOON - minute, 1), (NOON + minute, 10), (NOON + 9 * minute, 100)):
        book(gpu, ended_at, amount)
    rollup.roll_up()
    for age, counted_since, expected_mj in (
        (HOUR, NOON + 5 * minute, 100),
        (2 * HOUR, NOON, 110),
        (8 * DAY, NOON - 12 * HOUR, 111),
    ):
        rollup.expire(NOON + age)
        totals = reports.totals(NOON + 5 * minute, NOON + DAY)
        assert (totals.counted_since, totals.total.energy_mj) == (counted_since, expected_mj)


def test_a_change_of_zone_neither_loses_nor_repeats_an_hour(settings, people, gpu):
    for zone, hours in (("UTC", range(30)), ("Asia/Kathmandu", range(30, 90))):
        settings.TIME_ZONE = zone
        for hour in hours:
            book(gpu, NOON + hour * HOUR, 1)
        rollup.roll_up()
    rollup.expire()
    assert sum(energy_mj(NOON + n * DAY, NOON + (n + 1) * DAY) for n in range(-2, 6)) == 90
    assert_balanced(reports.report(people.admin, NOON - DAY, NOON + 6 * DAY))


@pytest.mark.parametrize("new_zone", ["Europe/Berlin", "America/New_York"])
def test_a_change_of_zone_leaves_a_past_months_bill_as_it_was(settings, gpu, new_zone):
    for day, idle_mj in ((date(2025, 2, 28), 1), (date(2025, 3, 1), 10), (date(2025, 3, 31), 100)):
        book(gpu, midnight(day) + 12 * HOUR, idle_mj)
    rollup.roll_up()
    rollup.expire()
    billed = reports.totals(midnight(date(2025, 3, 1)), midnight(date(2025, 4, 1)))
    assert billed.total.energy_mj == 110
    settings.TIME_ZONE = new_zone
    again = reports.totals(midnight(date(2025, 3, 1)), midnight(date(2025, 4, 1)))
    assert (again.total, again.counted_since) == (billed.total, billed.counted_since)


def test_a_crash_in_a_batch_counts_nothing_twice(gpu, monkeypatch):
    def crash(*_):
        raise OSError

    book(gpu, NOON, 7)
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(rollup, "_add_samples", crash)
        rollup.roll_up()
    rollup.expire()
    dispatch.perform(registry.ROLL_UP)
    dispatch.perform(registry.ROLL_UP)
    assert not EnergyInterval.objects.exists()
    assert energy_mj(NOON - DAY, NOON + DAY) == 7


def in_threads(*functions):
    def run(function):
        try:
            function()
        finally:
            connection.close()

    threads = [threading.Thread(target=run, args=[function]) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def test_two_workers_and_a_booking_at_once_count_each_interval_once(gpu, monkeypatch):
    def write():
        for second in range(30):
            book(gpu, NOON - timedelta(seconds=second), 1)

    monkeypatch.setattr(rollup, "BATCH_ROWS", 7)
    write()
    in_threads(rollup.roll_up, rollup.roll_up, write)
    rollup.roll_up()
    rollup.expire()
    assert energy_mj(NOON - DAY, NOON + DAY) == 60


def test_a_roll_up_in_the_middle_of_a_report_does_not_disturb_it(people, gpu, monkeypatch):
    def after_a_roll_up(*arguments):
        in_threads(rollup.roll_up)
        return from_raw(*arguments)

    book(gpu, NOON, 7, {attempt_of(people.owner): 5})
    from_raw = Reading._from_raw
    monkeypatch.setattr(Reading, "_from_raw", after_a_roll_up)
    report = reports.report(people.admin, NOON - DAY, NOON + DAY)
    assert EnergyInterval.objects.get().rolled
    assert report.totals.total.energy_mj == 12
    assert_balanced(report)


def test_what_a_viewer_may_not_see_or_a_limit_cuts_off_is_one_row(people, gpu):
    attempts = [attempt_of(user) for user in (people.owner, people.teammate, people.outsider)]
    book(gpu, NOON, 1, dict(zip(attempts, (200, 300, 9000), strict=True)), {"kim": 40})
    rollup.roll_up()
    book(gpu, NOON, jobs={attempts[0]: 150})
    report = reports.report(people.owner, NOON - DAY, NOON + DAY, most_jobs=1)
    rest = [("(idle)", 1), ("(foreign)", 40)]

    def rows(breakdown):
        return [(row.name, row.amount.energy_mj) for row in breakdown]

    assert rows(report.users) == [("owner", 350), ("teammate", 300), ("(others)", 9000), *rest]
    assert rows(report.jobs) == [("train", 350), ("(others)", 9300), *rest]
    assert rows(report.unix_accounts) == [("(others)", 40), ("(jobs)", 9650), ("(idle)", 1)]
    assert (report.jobs[0].user, report.jobs[0].modelled_j) == ("owner", 0.2)
    for viewer in vars(people).values():
        listed = reports.report(viewer, NOON - DAY, NOON + DAY, most_jobs=None).jobs
        visible = Job.objects.visible_to(viewer).values_list("pk", flat=True)
        assert {row.id for row in listed if row.id} == set(visible)


def test_a_report_makes_as_many_queries_for_a_full_ledger_as_for_an_empty_one(people, gpu):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            reports.report(people.owner, NOON - DAY, NOON + 9 * DAY)
        return len(captured)

    empty = queries()
    for day in range(6):
        rollup.roll_up()
        book(gpu, NOON + day * DAY, 1, {attempt_of(people.owner): 2}, {f"u{day}": 3})
    assert queries() == empty


def test_the_saving_covers_only_the_energy_that_has_an_estimate(node, submit, people):
    for factor in (1.5, None):
        job = submit()
        node.start_jobs()
        claim(job, factor)
        node.draw(0, jobs_mj={job: 4000})
        node.end(job)
    for stage in (rollup.expire, rollup.roll_up):
        stage()
        saving = reports.totals(NOON, timezone.now()).saving
        assert (saving.amount.energy_j, saving.compared_share, saving.default_j) == (2, 0.5, 6)
        bills = [reports.job_bill(job) for job in Job.objects.order_by("pk")]
        assert [bill.amount.energy_j for bill in bills] == [4, 4]
        assert (bills[0].saving.amount.energy_j, bills[1].saving) == (2, None)


def test_time_without_a_reading_or_a_report_is_stated(gpu):
    now = timezone.now()
    book(gpu, now - 3 * HOUR, length_s=300, unmetered_s=120.5)
    Gpu.objects.update(booked_at=now - 2 * HOUR)
    rollup.roll_up()
    rollup.expire()
    totals = reports.totals(now - DAY, now - HOUR / 2)
    assert (totals.metered_gpu_s, totals.unmetered_gpu_s) == (179.5, 120.5)
    assert totals.unreported_gpu_s == 5400


def test_host_energy_stands_apart_and_a_counter_that_falls_leaves_a_gap(people, gpu):
    ScriptedNode("node-b", ["v100"])
    for card in Gpu.objects.all():
        book(card, NOON, 1000)
    readings = [(0, 5000, "a"), (3, 5500, "a"), (10, 7000, "a"), (20, 100, "a"), (30, 9**9, "b")]
    for second, counter_mj, state_id in [*readings, (40, 9**9 + 1000, "b")]:
        ledger.book_host(gpu.node, counter_mj, state_id, NOON + timedelta(seconds=second))
    for stage in (rollup.expire, rollup.roll_up, rollup.expire):
        stage()
        report = reports.report(people.admin, NOON - DAY, NOON + DAY)
        assert report.host == figures.HostEnergy(3, nodes=1, of_nodes=2, metered_node_s=20)
        assert (report.total_energy_j, [row.host_j for row in report.nodes]) == (2, [3, None])
    assert not HostInterval.objects.exists()


def test_a_counter_that_leaps_beyond_belief_is_a_gap_and_stops_no_roll_up(node):
    Gpu.objects.update(booked_at=timezone.now() - timedelta(seconds=20))
    node.draw(0, idle_mj=2 * ledger.MOST_GROWTH_MJ)
    node.report()
    rollup.roll_up()
    totals = reports.totals(NOON, timezone.now())
    assert totals.total.energy_mj == 0
    assert totals.unmetered_gpu_s >= 20


def test_a_steady_draw_is_flat_and_gaps_stay_gaps_in_every_tier(gpu):
    for second in (*range(13, 900, 13), *range(7213, 8100, 13)):
        book(gpu, NOON + timedelta(seconds=second), 13 * 30_000, length_s=13)
    book(gpu, NOON + HOUR, length_s=300, unmetered_s=300)

    def drawn(until):
        steps = series.power(NOON, until)
        assert [step.idle_w for step in steps] == pytest.approx([30] * len(steps), rel=1e-4)
        assert [step.gpus for step in steps] == pytest.approx([1] * len(steps))
        return sum((step.end - step.start).total_seconds() for step in steps), len(steps)

    for until in (NOON, NOON + timedelta(seconds=450), None):
        rollup.roll_up(until)
        assert drawn(NOON + 3 * HOUR) == (2 * 897, 30)
    rollup.expire()
    assert drawn(NOON + 3 * HOUR) == (2 * 897, 2)
    assert drawn(NOON + 30 * DAY)[1] == 1
    assert PowerSample.objects.count() == 2


def test_a_jobs_power_is_over_the_time_that_it_ran_in_every_tier(people, gpu):
    attempt, start = attempt_of(people.owner), NOON + timedelta(minutes=10)
    Attempt.objects.update(placed_at=start, ended_at=start + timedelta(minutes=10))
    Job.objects.update(submitted_at=start)
    for second in range(20, 601, 20):
        book(gpu, start + timedelta(seconds=second), jobs={attempt: 20 * 200_000}, length_s=20)

    def drawn():
        steps = reports.job_power(Job.objects.get())
        assert {step.power_w for step in steps} == {200}
        assert (steps[0].start, steps[-1].end) == (start, start + timedelta(minutes=10))
        return len(steps)

    assert drawn() == 30
    rollup.roll_up(start + timedelta(minutes=7))
    for age, steps in ((HOUR + QUARTER, 16), (DAY, 2), (9 * DAY, 1)):
        rollup.expire(NOON + age)
        assert drawn() == steps


def test_the_released_ledger_comes_through_whole_in_batches(people, gpu, monkeypatch):
    attempt, first = attempt_of(people.owner), [("energy", "0001_initial")]
    try:
        call_command("migrate", *first[0], verbosity=0)
        old = MigrationExecutor(connection).loader.project_state(first).apps
        for hour in range(50):
            interval = old.get_model("energy.EnergyInterval").objects.create(
                gpu_id=gpu.pk,
                gpu_type="v100",
                started_at=NOON + hour * HOUR - QUARTER,
                ended_at=NOON + hour * HOUR,
                **{"device_mj": 1110, "jobs_mj": 1000, "idle_mj": 100, "foreign_mj": 10},
                unmetered_s=2,
            )
            interval.charges.create(attempt_id=attempt.pk, energy_mj=1000, split_modelled=True)
    finally:
        call_command("migrate", verbosity=0)
    Node.objects.update(token_digest="")
    period = NOON - 12 * HOUR, NOON + 84 * HOUR
    before = reports.report(people.owner, *period)
    assert (before.total_energy_j, before.unmetered_gpu_s) == (55.5, 100)
    assert before.by_project == [figures.ProjectEnergy("vision", 50)]
    assert (before.totals.total.unpriced_j, before.totals.modelled_j) == (55.5, 50)
    monkeypatch.setattr(rollup, "BATCH_ROWS", 20)
    monkeypatch.setattr(rollup, "BUDGET_S", 0)
    for left in (30, 10, 0):
        dispatch.perform(registry.ROLL_UP)
        assert EnergyInterval.objects.count() == left
        assert reports.report(people.owner, *period) == before
