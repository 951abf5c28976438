"""Jobs get the GPUs that NVLink joins, or that share a socket, and leave such sets to others."""

import itertools
from dataclasses import replace

import pytest

from scheduler.allocation.common.hardware import Hardware
from scheduler.allocation.state.topology import Topology
from tests.allocation.placement.test_host_shares import FRUGAL
from tests.allocation.scenes import job, node, places, plan_for, scene


def bridged(one, other):
    return one // 2 == other // 2


def cube_mesh(one, other):
    """A DGX-1: two fully linked quads, and a link from each GPU to its twin in the other."""
    return one // 4 == other // 4 or one % 4 == other % 4


def switched(one, other):
    return True


def unlinked(one, other):
    return False


def wired(name, count, is_linked, sockets=0):
    return [
        replace(
            gpu,
            nvlink_peers=frozenset(
                f"{name}{other}" for other in range(count) if other != one and is_linked(one, other)
            ),
            socket=one * sockets // count if sockets else None,
        )
        for one, gpu in enumerate(node(name, "fast", count))
    ]


def placed(gpus, busy, *sizes, **fields):
    running = [job(100 + number, on=gpu_id) for number, gpu_id in enumerate(busy.split())]
    waiting = [job(number, gpus=size, **fields) for number, size in enumerate(sizes)]
    found = places(plan_for(scene(gpus, *running, *waiting, cpus=64)))
    return [found[number] for number in range(len(sizes))]


@pytest.mark.parametrize(
    ("gpus", "busy", "size", "expected"),
    [
        (wired("a", 4, bridged), "a0", 2, "a2 a3"),
        (wired("a", 8, bridged, 2), "a0", 4, "a4 a5 a6 a7"),
        (wired("a", 8, bridged, 2), "a0 a4", 4, "a2 a3 a6 a7"),
        (wired("a", 8, cube_mesh), "a1", 4, "a4 a5 a6 a7"),
        (wired("a", 8, cube_mesh, 2), "a0 a1 a3 a4 a6", 2, "a5 a7"),
        (wired("a", 8, switched, 2), "a0 a1 a2", 2, "a4 a5"),
        (wired("a", 16, switched, 2), "a3", 8, " ".join(f"a{n}" for n in range(8, 16))),
        (wired("a", 8, unlinked, 2), "a0", 4, "a4 a5 a6 a7"),
        (wired("a", 8, unlinked), "a0", 4, "a1 a2 a3 a4"),
    ],
)
def test_a_job_gets_the_best_connected_of_the_free_gpus(gpus, busy, size, expected):
    assert placed(gpus, busy, size) == [expected]


@pytest.mark.parametrize(
    ("gpus", "busy", "size", "expected"),
    [
        (wired("a", 4, bridged), "a3", 1, "a2"),
        (wired("a", 8, cube_mesh), "a5", 1, "a4"),
        (wired("a", 8, cube_mesh), "a4 a5", 2, "a6 a7"),
        (wired("a", 8, unlinked, 2), "a7", 2, "a4 a5"),
    ],
)
def test_a_small_job_leaves_linked_sets_whole(gpus, busy, size, expected):
    assert placed(gpus, busy, size) == [expected]


def test_jobs_that_start_together_each_get_a_linked_set():
    assert placed(wired("a", 8, bridged), "a0 a7", 1, 2, 1, 2) == ["a1", "a2 a3", "a6", "a4 a5"]


@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize("fields", [{}, FRUGAL], ids=["plain", "profiled"])
def test_of_equally_full_nodes_the_one_with_a_linked_pair_is_for_the_job_that_needs_it(
    names, fields
):
    gpus = [gpu for name in names for gpu in wired(name, 4, bridged)]
    assert placed(gpus, "a0 a2 b0 b1", 2, **fields) == ["b2 b3"]
    assert placed(gpus, "a0 a2 b0 b1", 1, **fields) == ["a1"]
    assert placed(gpus, "a0 b0 b1 b2", 2, **fields) == ["a2 a3"]
    assert placed(gpus, "a0 b0", 2, **fields) == [f"{names[0]}2 {names[0]}3"]


def test_each_part_of_a_job_on_two_nodes_gets_a_linked_set():
    gpus = wired("a", 4, bridged) + wired("b", 4, bridged)
    (found,) = placed(gpus, "a0 b1", 4, min_nodes=2, max_nodes=2)
    assert sorted(found.split()) == ["a2", "a3", "b2", "b3"]


@pytest.mark.parametrize("is_linked", [bridged, cube_mesh, switched])
def test_no_other_set_has_more_links_or_else_more_pairs_on_a_socket(is_linked):
    def merit(gpu_ids):
        pairs = list(itertools.combinations([int(gpu_id[1:]) for gpu_id in gpu_ids], 2))
        return sum(is_linked(*pair) for pair in pairs), sum(a // 4 == b // 4 for a, b in pairs)

    snapshot = scene(wired("a", 8, is_linked, 2))
    topology = Topology(Hardware(snapshot.gpus, snapshot.nodes))
    for count, free_count in itertools.combinations(range(1, 9), 2):
        for free in itertools.combinations([gpu.id for gpu in snapshot.gpus], free_count):
            taken, rest = topology.split(list(free), count)
            assert (len(taken), sorted(taken + rest)) == (count, list(free))
            assert merit(taken) == max(map(merit, itertools.combinations(free, count)))
