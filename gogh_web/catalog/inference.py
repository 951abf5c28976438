"""A worker takes in new rows, so that P2 has them before the next round or quote needs them."""

from gogh_web.catalog import labelling, serving, store
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.leases import Lease


def refine(lease: Lease) -> None:
    store.refile()
    labelling.update_queue()
    serving.current()
    dispatch.request(registry.ALLOCATE, registry.RETRAIN)
