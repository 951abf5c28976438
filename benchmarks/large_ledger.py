"""Gives the made-up site of `large_site` the ledger that 90 days of running would have left.

Postgres only. Each job draws a steady power, so every tier can be worked out directly in SQL, and
the tiers agree to the millijoule.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import groupby

from django.db import connection, transaction
from django.utils import timezone

from gogh_web.energy import rollup, tariffs
from gogh_web.energy.calendar import QUARTER, Calendar, quarter_floor
from gogh_web.energy.models import Horizon, Span
from gogh_web.energy.pricing import Prices

TARIFF = tariffs.Terms(
    currency="EUR",
    price_per_kwh=Decimal("0.18"),
    bands=(tariffs.Band((0, 1, 2, 3, 4), 8 * 60, 20 * 60, Decimal("0.31")),),
    carbon_g_per_kwh=Decimal(310),
    pue=Decimal("1.35"),
)

_SAVING_COLUMNS = {
    "savings": "compared_mj, default_low_mj, default_mj, default_high_mj",
    "saving_sums": "sum(compared_mj), sum(compared_mj) / 2, sum(default_mj), sum(compared_mj) * 2",
}

# Times are whole seconds of Unix time, and runs start and end on multiples of 20. A free card
# draws 40 W, of which 10 are foreign on every 16th node. Every other node has RAPL.
_STEPS = (
    """CREATE TEMP TABLE cards ON COMMIT DROP AS
    SELECT id, node_id, gpu_type, 'unix' || node_id / 16 AS account,
        CASE WHEN mod(node_id, 16) = 0 THEN 10 ELSE 0 END AS foreign_w
    FROM cluster_gpu""",
    """CREATE TEMP TABLE runs ON COMMIT DROP AS
    SELECT c.id AS claim_id, c.gpu_id, g.node_id, g.gpu_type, a.id AS attempt_id, a.job_id,
        j.user_id, j.project_id, coalesce(g.power_w, 200)::bigint AS power_w,
        (coalesce(g.power_w, 200)::bigint * a.default_energy_factor)::bigint AS default_w,
        greatest({begin}, floor(date_part('epoch', a.started_at) / 20)::bigint * 20) AS a,
        least({end}, floor(date_part('epoch', a.ended_at) / 20)::bigint * 20) AS b
    FROM jobs_gpuclaim c JOIN cluster_gpu g ON g.id = c.gpu_id
        JOIN jobs_part p ON p.id = c.part_id JOIN jobs_attempt a ON a.id = p.attempt_id
        JOIN jobs_job j ON j.id = a.job_id
    WHERE a.started_at IS NOT NULL""",
    "CREATE INDEX ON stretches (a); ANALYZE cards, runs, stretches",
    """UPDATE jobs_gpuclaim c SET energy_mj = 1000 * power_w * greatest(0, b - a)
    FROM runs WHERE c.id = claim_id""",
    """CREATE TEMP TABLE used ON COMMIT DROP AS
    SELECT span_id, node_id, gpu_type, job_id, user_id, project_id, sum(ms) AS busy_ms,
        sum(ms * power_w) AS jobs_mj, coalesce(sum(ms * default_w), 0) AS default_mj,
        sum(ms * power_w * (default_w IS NOT NULL)::int) AS compared_mj
    FROM runs r, LATERAL (
        SELECT span_id, 1000 * (least(r.b, s.b) - greatest(r.a, s.a)) AS ms FROM stretches s
        WHERE s.a < r.b AND s.a > r.a - 100000 AND s.b > r.a AND r.a < r.b OFFSET 0) overlap
    GROUP BY 1, 2, 3, 4, 5, 6""",
    """INSERT INTO energy_jobtally
        (span_id, job_id, gpu_type, user_id, project_id, jobs_mj, modelled_mj, {savings})
    SELECT span_id, job_id, gpu_type, user_id, project_id, sum(jobs_mj), 0, {saving_sums}
    FROM used GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2""",
    """INSERT INTO energy_ownertally
        (span_id, user_id, project_id, jobs_mj, modelled_mj, {savings})
    SELECT span_id, user_id, project_id, sum(jobs_mj), 0, {saving_sums}
    FROM used GROUP BY 1, 2, 3 ORDER BY 1, 2""",
    """CREATE TEMP TABLE lengths ON COMMIT DROP AS
    SELECT span_id, 1000 * sum(b - a) AS ms FROM stretches GROUP BY 1""",
    """CREATE TEMP TABLE boards ON COMMIT DROP AS
    SELECT span_id, node_id, gpu_type, account, coalesce(jobs_mj, 0) AS jobs_mj,
        (40 - foreign_w) * (gpus * ms - coalesce(busy_ms, 0)) AS idle_mj,
        foreign_w * (gpus * ms - coalesce(busy_ms, 0)) AS foreign_mj, gpus * ms AS metered_ms,
        coalesce(compared_mj, 0) AS compared_mj, coalesce(default_mj, 0) AS default_mj
    FROM lengths CROSS JOIN (
        SELECT node_id, gpu_type, account, foreign_w, count(*) AS gpus FROM cards
        GROUP BY 1, 2, 3, 4) nodes
    LEFT JOIN (
        SELECT span_id, node_id, gpu_type, sum(busy_ms) AS busy_ms, sum(jobs_mj) AS jobs_mj,
            sum(compared_mj) AS compared_mj, sum(default_mj) AS default_mj
        FROM used GROUP BY 1, 2, 3) jobs USING (span_id, node_id, gpu_type)""",
    """INSERT INTO energy_nodetally
        (span_id, node_id, gpu_type, jobs_mj, idle_mj, foreign_mj, metered_ms, unmetered_ms)
    SELECT span_id, node_id, gpu_type, jobs_mj, idle_mj, foreign_mj, metered_ms, 0
    FROM boards ORDER BY 1, 2""",
    """INSERT INTO energy_typetally (span_id, gpu_type, jobs_mj, idle_mj, foreign_mj, metered_ms,
        unmetered_ms, modelled_mj, {savings})
    SELECT span_id, gpu_type, sum(jobs_mj), sum(idle_mj), sum(foreign_mj), sum(metered_ms), 0, 0,
        {saving_sums}
    FROM boards GROUP BY 1, 2""",
    """INSERT INTO energy_accounttally (span_id, account, foreign_mj, modelled_mj)
    SELECT span_id, account, sum(foreign_mj), 0 FROM boards WHERE foreign_mj > 0 GROUP BY 1, 2""",
    """INSERT INTO energy_hosttally (span_id, node_id, host_mj, host_ms)
    SELECT span_id, id, 250 * ms, ms FROM lengths, cluster_node WHERE mod(id, 2) = 0
    ORDER BY 1, 2""",
    """CREATE TEMP TABLE draws ON COMMIT DROP AS
    SELECT gpu_type, at, gpus, (sum(coalesce(jobs_w, 0)) OVER so_far) AS jobs_w,
        40 * (gpus - sum(coalesce(busy, 0)) OVER so_far) AS free_w,
        all_foreign_w - sum(coalesce(displaced_w, 0)) OVER so_far AS foreign_w
    FROM (SELECT gpu_type, count(*)::int AS gpus, sum(foreign_w)::int AS all_foreign_w
        FROM cards GROUP BY 1) types
    CROSS JOIN generate_series({begin}::bigint, {end} - 20, 20) at
    LEFT JOIN (
        SELECT r.gpu_type, at, sum(sign * power_w)::int AS jobs_w, sum(sign)::int AS busy,
            sum(sign * foreign_w)::int AS displaced_w
        FROM runs r JOIN cards ON cards.id = gpu_id, LATERAL (VALUES (a, 1), (b, -1)) e (at, sign)
        WHERE a < b GROUP BY 1, 2) changes USING (gpu_type, at)
    WINDOW so_far AS (PARTITION BY gpu_type ORDER BY at ROWS UNBOUNDED PRECEDING)""",
    """INSERT INTO energy_powersample
        (length_s, start_s, gpu_type, first_ms, last_ms, jobs_mj, idle_mj, foreign_mj, metered_ms)
    SELECT length_s, at / length_s * length_s, gpu_type, 1000 * min(at), 1000 * (max(at) + 20),
        20000 * sum(jobs_w), 20000 * sum(free_w - foreign_w), 20000 * sum(foreign_w),
        20000 * sum(gpus)
    FROM draws JOIN (VALUES (20, {detail_since}), (900, 0)) tiers (length_s, since) ON at >= since
    GROUP BY 1, 2, 3 ORDER BY 1, 2""",
    """CREATE TEMP TABLE booked ON COMMIT DROP AS
    SELECT row_number() OVER (ORDER BY at, cards.id) AS id, at, cards.id AS gpu_id, cards.gpu_type,
        account, attempt_id, 10000 * coalesce(power_w, 0) AS jobs_mj,
        10000 * (40 - foreign_w) * (attempt_id IS NULL)::int AS idle_mj,
        10000 * foreign_w * (attempt_id IS NULL)::int AS foreign_mj
    FROM cards CROSS JOIN generate_series({raw_since}::bigint, {end} - 10, 10) at
    LEFT JOIN (SELECT * FROM runs WHERE b > {raw_since}) r
        ON r.gpu_id = cards.id AND a <= at AND at < b""",
    """INSERT INTO energy_energyinterval (id, gpu_id, gpu_type, started_at, ended_at, method,
        device_mj, jobs_mj, idle_mj, foreign_mj, unmetered_s, rolled)
    SELECT id, gpu_id, gpu_type, to_timestamp(at), to_timestamp(at + 10), 'counter',
        jobs_mj + idle_mj + foreign_mj, jobs_mj, idle_mj, foreign_mj, 0, true FROM booked""",
    """SELECT setval(pg_get_serial_sequence('energy_energyinterval', 'id'), max(id))
    FROM booked""",
    """INSERT INTO energy_energycharge (interval_id, attempt_id, energy_mj, split_modelled)
    SELECT id, attempt_id, jobs_mj, false FROM booked WHERE jobs_mj > 0""",
    """INSERT INTO energy_accountcharge (interval_id, account, energy_mj, modelled_mj)
    SELECT id, account, foreign_mj, 0 FROM booked WHERE foreign_mj > 0""",
    """INSERT INTO energy_hostinterval (node_id, started_at, ended_at, energy_mj, rolled)
    SELECT id, to_timestamp(at), to_timestamp(at + 10), 2500000, true
    FROM generate_series({raw_since}::bigint, {end} - 10, 10) at, cluster_node
    WHERE mod(id, 2) = 0 ORDER BY at""",
    "UPDATE cluster_gpu SET booked_at = to_timestamp({end})",
)


def fill(history: timedelta = timedelta(days=90)) -> None:
    """The ledger must be empty. It gets a tariff with two prices, and is rolled up to now."""
    now = timezone.now()
    end = now - timedelta(seconds=now.second % 20, microseconds=now.microsecond)
    begin = quarter_floor(now - history)
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL work_mem = '256MB'; SET LOCAL jit = off")
        cursor.execute("SELECT rolsuper FROM pg_roles WHERE rolname = current_user")
        if cursor.fetchone() == (True,):
            # Checking millions of foreign keys one by one would take most of the time.
            cursor.execute("SET LOCAL session_replication_role = replica")
        tariffs.add(None, TARIFF, price_past=True)
        rollup.expire(now)
        Horizon.objects.update(rolled_until=end)
        horizon = Horizon.read()
        assert horizon.raw_since
        assert horizon.detail_since
        rows = ", ".join(map(str, _stretches(begin, end, horizon)))
        cursor.execute(
            "CREATE TEMP TABLE stretches (span_id bigint, a bigint, b bigint) ON COMMIT DROP;"
            f" INSERT INTO stretches VALUES {rows}"
        )
        times = {"begin": begin, "end": end, "detail_since": horizon.detail_since}
        times["raw_since"] = max(begin, horizon.raw_since)
        unix_times = {name: _unix(at) for name, at in times.items()}
        for step in _STEPS:
            cursor.execute(step.format(**_SAVING_COLUMNS, **unix_times))
    with connection.cursor() as cursor:
        tables = [name for name in connection.introspection.table_names() if "energy_" in name]
        cursor.execute(f"VACUUM ANALYZE {', '.join(tables)}, jobs_gpuclaim")


def _stretches(begin: datetime, end: datetime, horizon: Horizon) -> Iterator[tuple[int, int, int]]:
    """Makes the spans, and gives each one's id with the stretches of time that it covers."""
    calendar, prices = Calendar(begin, end, horizon), Prices()
    quarters = [begin + index * QUARTER for index in range(-((begin - end) // QUARTER))]
    for (day, rate_id), group in groupby(
        quarters, lambda quarter: (calendar.day_of(quarter), prices.rate_of(quarter))
    ):
        run = list(group)
        span, _ = Span.objects.get_or_create(is_day=True, rate_id=rate_id, **day._asdict())
        yield span.pk, _unix(run[0]), _unix(min(end, run[-1] + QUARTER))
        for start in run if day.start >= (horizon.detail_since or begin) else ():
            span = Span.objects.create(
                is_day=False, start=start, end=start + QUARTER, rate_id=rate_id
            )
            yield span.pk, _unix(start), _unix(min(end, span.end))


def _unix(moment: datetime) -> int:
    return int(moment.timestamp())
