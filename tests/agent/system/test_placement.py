"""Which cores each job gets."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from gogh_agent.system.core_placement import CoreRequest, Topology, place, resize

EIGHT = Topology(range(8))


def want(cpus, gpu="", current=(), near=(), home=()):
    return CoreRequest(cpus, frozenset(gpu), frozenset(near), frozenset(home), frozenset(current))


@settings(max_examples=100, deadline=None)
@given(st.lists(st.lists(st.integers(0, 9), min_size=4, max_size=4), min_size=1, max_size=5))
def test_cores_overlap_only_where_they_must_and_move_only_with_a_share(rounds):
    before, did_fit = {}, True
    for counts in rounds:
        asked = {key: count for key, count in zip("abcd", counts, strict=True) if count}
        placed = place({key: want(asked[key], key, before.get(key, ())) for key in asked}, EIGHT)
        assert {key: len(set(placed[key])) for key in placed} == {
            key: min(8, count) for key, count in asked.items()
        }
        users = Counter(core for cores in placed.values() for core in cores)
        assert max(users.values(), default=0) - min(users[core] for core in range(8)) <= 1
        fits = users.total() <= 8
        if fits and did_fit:
            for key in placed.keys() & before.keys():
                fewer, more = sorted([set(placed[key]), set(before[key])], key=len)
                assert fewer <= more
        assert place({key: want(asked[key], key, placed[key]) for key in asked}, EIGHT) == placed
        before, did_fit = placed, fits


def test_partners_on_a_gpu_overlap_with_each_other_before_a_stranger():
    wants = {"a": want(4, "0", range(4)), "b": want(4, "0", range(4, 8)), "new": want(4, "1")}
    placed = place(wants, EIGHT)
    assert placed["a"] == placed["b"]
    assert not set(placed["new"]) & set(placed["a"])


def test_a_job_that_spills_over_does_not_take_the_cores_near_another_gpu():
    placed = place({"a": want(6, "0", near=range(4)), "b": want(2, "1", near=[4, 5])}, EIGHT)
    assert placed == {"a": [0, 1, 2, 3, 6, 7], "b": [4, 5]}


def test_the_threads_of_a_physical_core_go_to_one_job():
    topology = Topology(range(8), {core: core % 4 for core in range(8)})
    assert place({"a": want(3, "0"), "b": want(4, "1")}, topology) == {
        "a": [0, 1, 4],
        "b": [2, 3, 6, 7],
    }


def test_each_gpu_has_an_even_part_of_its_sockets_cores():
    low, high = frozenset(range(4)), frozenset(range(4, 8))
    homes = EIGHT.homes({"a": high, "b": low, "c": high})
    assert homes == {"a": {4, 5}, "b": low, "c": {6, 7}}
    assert place({"job": want(2, "c", near=high, home=homes["c"])}, EIGHT) == {"job": [6, 7]}
    assert Topology([3]).homes(dict.fromkeys("ab", frozenset())) == {"a": {3}, "b": {3}}


def test_a_probe_borrows_only_free_cores():
    assert resize(want(4, current=[2, 3]), {7}, EIGHT) == [2, 3, 7]
    assert resize(want(1, current=[2, 3]), {0}, EIGHT) == [2]
