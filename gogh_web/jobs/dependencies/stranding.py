"""The background task that cancels the jobs whose dependencies can never be met."""

from django.db import transaction

from gogh_web.jobs import transitions
from gogh_web.jobs.dependencies import storing
from gogh_web.jobs.dependencies.graph import Graph
from gogh_web.tasks.leases import Lease


def cancel_stranded(lease: Lease) -> None:
    # Most looks find nothing, and need keep no one waiting.
    if not Graph().stranded():
        return
    with transaction.atomic():
        storing.take_turn()
        lease.renew()
        transitions.strand(Graph().stranded())
