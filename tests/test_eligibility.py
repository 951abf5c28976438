"""The one rule of whether a job may use a GPU."""

from types import SimpleNamespace

import pytest

from scheduler.eligibility import Exclusion, NodeAccess, exclusion
from scheduler.hosts.shares import Share

NO_NEEDS = dict.fromkeys(
    ["gpu_types", "gpu_memory_gb", "outgrew_gpu_memory_gb", "cpus", "memory_gb"]
)
NODES = [Share(8, 64), Share(16, 32)]
CLOSED = NodeAccess(False, False, False, None, frozenset())


def why_not(gpu_gb=16, is_open=True, **needs):
    return exclusion(SimpleNamespace(**NO_NEEDS | needs), "v100", gpu_gb, is_open, NODES)


def test_the_first_check_that_fails_is_the_reason():
    assert why_not(gpu_types=["v100"], gpu_memory_gb=16, cpus=16, memory_gb=32) is None
    assert why_not(gpu_types=["k80"], is_open=False) == Exclusion.GPU_TYPE
    assert why_not(is_open=False, gpu_memory_gb=17) == Exclusion.ACCESS
    assert why_not(gpu_memory_gb=17, cpus=17) == Exclusion.GPU_MEMORY
    assert why_not(outgrew_gpu_memory_gb=16) == Exclusion.GPU_MEMORY


def test_one_node_must_have_both_the_cores_and_the_memory():
    assert why_not(cpus=16, memory_gb=64) == Exclusion.HOST


def test_a_gpu_of_unknown_memory_is_large_enough():
    assert why_not(gpu_gb=None, gpu_memory_gb=80, outgrew_gpu_memory_gb=40) is None


@pytest.mark.parametrize(
    ("node", "unix_name", "is_admitted"),
    [
        ({}, "ada", False),
        ({"allows_everyone": True}, "", True),
        ({"allowed_user_ids": {1}}, "", True),
        ({"allowed_user_ids": {2}, "first_admin_id": 2}, "", False),
        ({"switches_users": True}, "ada", True),
        ({"switches_users": True, "allows_everyone": True, "allowed_user_ids": {1}}, "", False),
        ({"switches_users": True, "first_admin_id": 1}, "", True),
        ({"observes": True, "allows_everyone": True, "first_admin_id": 1}, "ada", False),
    ],
)
def test_a_node_admits_mapped_users_as_root_and_otherwise_allowed_ones(
    node, unix_name, is_admitted
):
    assert CLOSED._replace(**node).admits(1, unix_name) is is_admitted
