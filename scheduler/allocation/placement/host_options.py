"""Adds options in which a job starts with more than its share of the host, where that is spare.

So the solver chooses a job's GPU type and its share together. It counts what is spare over all the
nodes of a GPU class. The job's node, and its exact share there, are settled afterwards.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scheduler.allocation.common.hardware import GpuClass, Shape
from scheduler.allocation.costs.candidates import Candidates
from scheduler.allocation.costs.power_curves import PowerCurve, with_input_rates
from scheduler.allocation.model.plan import HostPolicy
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.options import Option, Options
from scheduler.allocation.state.node_jobs import NodeJobs, most_spare
from scheduler.hosts.shares import Share, total

# A larger share is an option of its own if it lowers the price by this much.
_MIN_GAIN = 0.02


def larger_share_options(priced: Options) -> list[Option]:
    """Also notes in the capacity what each class's nodes can spare, and what each option takes."""
    capacity, node_jobs = priced.capacity, priced.context.node_jobs
    if node_jobs.policy is HostPolicy.PROPORTIONAL:
        return []
    by_class: dict[GpuClass, list[Option]] = defaultdict(list)
    for option in priced.options:
        if not option.joins:
            by_class[option.curve.shape.gpu_class].append(option)
    larger = []
    leasts: dict[tuple[Candidates, int], Share] = {}
    for gpu_class, own in by_class.items():
        starved = [each for each in own if each.curve.is_starved and not each.is_shared]
        free = {node: len(gpu_ids) for node, gpu_ids in capacity.free_by_node(gpu_class).items()}
        spare = {node: node_jobs.spare(node) for node in free} if starved else {}
        if found := list(_larger(starved, free, spare, node_jobs)):
            larger += found
            fair = node_jobs.hardware.leanest_share(gpu_class, 1)
            capacity.spare[gpu_class] = total(spare[n].at_least(fair.times(free[n])) for n in free)
            _note_takings(own, fair, next(iter(free)), node_jobs, leasts)
    return larger


def with_best_share(
    job: Job, curve: PowerCurve, node: str, available: Share, node_jobs: NodeJobs
) -> tuple[PowerCurve, Share]:
    """A lone job's curve with the best share that fits what is `available` on the node."""
    node_class = node_jobs.hardware.node_classes[node]
    demand = node_jobs.demand(node_jobs.candidates_of[job], curve.shape, node_class)
    share = demand.best_within(available)
    return with_input_rates(curve, (demand.input_rate(share),), node_jobs.pricing), share


def _larger(
    starved: Sequence[Option], free: dict[str, int], spare: dict[str, Share], node_jobs: NodeJobs
) -> Iterator[Option]:
    nodes_for: dict[Shape, list[str]] = {}
    for option in starved:
        shape, job = option.curve.shape, option.classes[0].jobs[0]
        if shape.nodes > 1:
            continue
        if shape not in nodes_for:
            nodes_for[shape] = most_spare({n: spare[n] for n in free if free[n] >= shape.gpus})
        nodes = nodes_for[shape]
        offers = [with_best_share(job, option.curve, n, spare[n], node_jobs) for n in nodes]
        curve, share = min(offers, key=lambda offer: offer[0].best.score)
        if curve.best.score < option.price * (1 - _MIN_GAIN):
            # Its watts are those of its guaranteed share, since the rest can be taken back.
            yield Option(curve, option.classes, curve.best.score, option.watts, None, share, True)


def _note_takings(
    options: Sequence[Option],
    fair: Share,
    node: str,
    node_jobs: NodeJobs,
    leasts: dict[tuple[Candidates, int], Share],
) -> None:
    """No option takes more than its GPUs' share, so these always fit, whatever is spare.

    `leasts` keeps what a job takes by its GPU count: one class's figure is near enough for all.
    """
    for option in options:
        shape, candidates = option.curve.shape, option.classes[0].candidates
        if option.is_shared:
            option.takes = fair
            continue
        if (candidates, shape.gpus) not in leasts:
            like = next(each for each in candidates.shapes if each.gpus == shape.gpus)
            demand = node_jobs.demand(candidates, like, node_jobs.hardware.node_classes[node])
            leasts[candidates, shape.gpus] = demand.least.times(like.nodes)
        option.takes = leasts[candidates, shape.gpus].at_most(fair.times(shape.gpus))
