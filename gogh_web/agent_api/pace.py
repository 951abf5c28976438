"""A small site's logs and figures are live. A large one's come less often, and lose nothing."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from django.conf import settings

from gogh_web.cluster.models import Gpu, Node
from gogh_web.energy import ledger
from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt

OUTPUT_REPORTS_PER_S = 16
NODES_AT_FULL_PACE = 80
# Beyond this many nodes the heartbeats slow too. At half speed, three still come before a silence.
NODES_AT_FULL_HEARTBEAT_RATE, MOST_HEARTBEAT_SLOWDOWN = 400, 2.0
# Each report revises a time limit, so none is left out this soon before a limit or its warning.
BEFORE_A_LIMIT_S = 60.0
_COUNT_NODES = f"SELECT COUNT(*) FROM {Node._meta.db_table} WHERE retired_at IS NULL"


class Pace(NamedTuple):
    report_interval_s: float
    output_interval_s: float
    booking_interval_s: float
    has_heartbeats: bool

    @property
    def soonest_booking_s(self) -> float:
        """A report that comes early with news is booked too, which spares the next one."""
        return self.booking_interval_s / 2 if self.has_heartbeats else self.booking_interval_s

    def figures_due_in_s(
        self, gpus: Collection[Gpu], running: Collection[Attempt], now: datetime
    ) -> float:
        """Until the ledger next books this node, unless a time limit needs its figures sooner."""
        if not self.has_heartbeats:
            return 0.0
        booked_at = min((gpu.booked_at or now for gpu in gpus if gpu.present), default=now)
        due_in_s = [self.booking_interval_s - (now - booked_at).total_seconds()]
        for attempt in running:
            if attempt.time_limit_s is not None:
                ran_s = (now - (attempt.started_at or now)).total_seconds()
                warning_s = attempt.job.warning_s if attempt.job.warning_signal else 0.0
                grace_s = attempt.job.checkpoint_grace_s if attempt.job.checkpointable else 0.0
                early_s = max(warning_s, grace_s) + BEFORE_A_LIMIT_S
                due_in_s.append(attempt.time_limit_s - ran_s - early_s)
        return max(0.0, min(due_in_s))


def current() -> Pace:
    ((nodes,),) = rows.fetch(_COUNT_NODES)
    slowdown = max(1.0, nodes / NODES_AT_FULL_PACE)
    factor = min(MOST_HEARTBEAT_SLOWDOWN, max(1.0, nodes / NODES_AT_FULL_HEARTBEAT_RATE))
    report_interval_s = factor * settings.REPORT_INTERVAL_S
    return Pace(
        report_interval_s,
        min(report_interval_s, nodes / OUTPUT_REPORTS_PER_S),
        min(ledger.LONGEST_BOOKING_INTERVAL_S, slowdown * ledger.BOOKING_INTERVAL_S),
        has_heartbeats=slowdown > 1,
    )
