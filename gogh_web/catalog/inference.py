"""A worker takes in new rows, so that P2 has them before the next round or quote needs them."""

from gogh_web.catalog import labelling, serving, store
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.leases import Lease

_last_entry_id = 0


def refine(lease: Lease) -> None:
    """It follows every measurement, so it looks only at the new ones, unless there are none."""
    global _last_entry_id
    store.refile()
    before, _last_entry_id = _last_entry_id, store.extent().last_id
    labelling.update_queue(before if before < _last_entry_id else 0)
    serving.current()
    dispatch.request(registry.ALLOCATE, registry.RETRAIN)
