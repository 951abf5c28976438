"""A small site's logs and energy are live. A large one's come less often, and lose nothing."""

from typing import NamedTuple

from django.conf import settings

from gogh_web.cluster.models import Node
from gogh_web.energy import ledger
from gogh_web.infra import rows

OUTPUT_REPORTS_PER_S = 16
NODES_AT_FULL_PACE = 80


class Pace(NamedTuple):
    output_interval_s: float
    booking_interval_s: float


def current() -> Pace:
    ((nodes,),) = rows.fetch(f"SELECT COUNT(*) FROM {Node._meta.db_table}")
    slowdown = max(1.0, nodes / NODES_AT_FULL_PACE)
    return Pace(
        min(settings.REPORT_INTERVAL_S, nodes / OUTPUT_REPORTS_PER_S),
        min(ledger.LONGEST_BOOKING_INTERVAL_S, slowdown * ledger.BOOKING_INTERVAL_S),
    )
