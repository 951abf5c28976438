"""Whatever is accepted can be placed, and whatever is refused could not be.

GOGH_TEST_EXAMPLES sets how many random sites are tried.
"""

import os
import random
import re
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from unittest import mock

import pytest
from django.utils import timezone

from gogh_web.allocation import policy, snapshots
from gogh_web.cluster.models import Gpu, Node
from gogh_web.cluster.node_sets import Feature
from gogh_web.fairness.models import Account
from gogh_web.jobs.models import Job
from gogh_web.operations import feasibility, submission
from scheduler.allocation.decide import decide
from scheduler.allocation.model.validate import validate
from scheduler.catalog import Source
from tests.support.scripted_node import ScriptedNode
from tests.support.table_estimates import estimate_of

SITES = 3 * int(os.environ.get("GOGH_TEST_EXAMPLES", 3))
REQUESTS = 20
# The names that a request may give, and the cards that each stands for.
NAMES = {
    "a100": {"a100-pcie-40gb", "a100-sxm4-80gb"},
    "a100_80gb": {"a100-sxm4-80gb"},
    "rtx_3090": {"rtx3090"},
    "a10": set(),
}
CHOICES = {
    "constraint": ["[left|right]", "left", "gpu24|right", "a100&(left|right)"],
    "nodelist": ["a", "a,b,c"],
    "exclude": ["a", "b,d"],
    "whole_nodes": [True],
}


class NeverSeen:
    def estimate(self, settings):
        return [estimate_of(10 * each.gpus, 200, Source.P1, 0.3) for each in settings]


def random_node(rng, name, gpu_types, people):
    main = rng.choice(gpu_types)
    cards = [rng.choice([main] * 5 + gpu_types) for _ in range(rng.choice([1, 2, 2, 3, 4, 4]))]
    host = {"cpus": rng.choice([2, 8, 16, 32]), "memory_gb": rng.choice([30, 64, 256])}
    node = ScriptedNode(name, cards, limits=rng.random() < 0.7, **host)
    for index, gpu in enumerate(node.gpus):
        node.update_gpu(
            index,
            memory_total_gb=gpu.memory_total_gb * rng.choice([1, 1, 1, 0.9995, 0.9375]),
            default_power_limit_w=gpu.default_power_limit_w + rng.choice([0, 0, 20, -60]),
            foreign_memory_gb=rng.choice([0, 0, 0, 0, 0.75]),
            is_exclusive=rng.random() < 0.2,
        )
    node.report()
    users = rng.choice([None, None, [people.owner], [people.owner], [people.outsider]])
    Node.objects.filter(name=name).update(allows_everyone=users is None)
    node.row.allowed_users.set(users or [])


def random_request(rng):
    gpus = rng.choice([1, 2, 2, 2, 3, 4, 4, 5, 6])
    max_nodes = min(gpus, rng.choice([1, 2, 3, 4]))
    optional = {
        "max_gpus": gpus + rng.randint(1, 4),
        "min_nodes": rng.randint(1, max_nodes),
        "gpu_types": [rng.choice(list(NAMES))],
        "gpu_memory_gb": rng.choice([20, 23, 23.5, 23.995, 38, 39.5, 79.5]),
        "cpus": rng.choice([2, 8, 12, 32]),
        "memory_gb": rng.choice([16, 64, 100]),
    }
    chosen = {name: value for name, value in optional.items() if rng.random() < 0.25}
    if rng.random() < 0.5:
        chosen |= {
            name: rng.choice(values) for name, values in CHOICES.items() if rng.random() < 0.4
        }
        if rng.random() < 0.3:
            gpus = 0
            chosen.pop("gpu_types", None), chosen.pop("gpu_memory_gb", None)
        chosen.pop("max_gpus", None)
    return {"command": ["python", "train.py"], "gpus": gpus, "max_nodes": max_nodes, **chosen}


def has_the_cards(job):
    """By trying every count on every number of nodes."""
    sizes = Counter(
        (gpu.gpu_type, gpu.node)
        for gpu in Gpu.objects.select_related("node")
        if (gpu.node.allows_everyone or job.user in gpu.node.allowed_users.all())
        and all(gpu.gpu_type in NAMES[name] for name in job.gpu_types)
        and gpu.memory_total_gb >= (job.gpu_memory_gb or 0)
        and gpu.node.cpus >= (job.cpus or 0)
        and gpu.node.memory_gb >= (job.memory_gb or 0)
    )
    return any(
        sum(own == gpu_type and size * nodes >= gpus for (own, _), size in sizes.items()) >= nodes
        for gpu_type, _ in sizes
        for gpus in range(job.gpus, (job.max_gpus or job.gpus) + 1)
        for nodes in range(job.min_nodes, job.max_nodes + 1)
        if gpus % nodes == 0
    )


def queued_unchecked(user, request):
    with mock.patch.object(feasibility, "check", return_value=0):
        return submission.submit(user, request)[0]


def planned(snapshot):
    plan = decide(snapshot, NeverSeen(), policy.current().as_core())
    assert validate(plan, snapshot) == []
    return plan


def without_desktops(snapshot):
    whole = (
        replace(gpu, memory_gb=gpu.memory_gb + gpu.desktop_gb, desktop_gb=0.0)
        for gpu in snapshot.gpus
    )
    return replace(snapshot, gpus=tuple(whole))


@pytest.mark.parametrize("seed", range(SITES))
def test_a_job_is_accepted_if_and_only_if_the_empty_cluster_would_start_it(seed, api, people):
    rng = random.Random(seed)
    gpu_types = rng.sample(["rtx3090", "a100-pcie-40gb", "a100-sxm4-80gb"], rng.choice([1, 1, 2]))
    for name in "abcd"[: rng.randint(2, 4)]:
        random_node(rng, name, gpu_types, people)
    ScriptedNode("e", [])
    Feature.objects.create(name="left", nodes=["a", "b", "e"])
    Feature.objects.create(name="right", nodes=["c", "d"])
    # Another user's live job parts the nodes into pools.
    other = queued_unchecked(people.outsider, {"command": ["true"]})
    Job.objects.filter(pk=other.pk).update(not_before=timezone.now() + timedelta(days=1))
    quota, cap_w = rng.choice([None, None, 2, 4.5]), rng.choice([None, None, 900, 1500])
    Account.objects.update_or_create(user=people.owner, defaults={"max_gpus": quota})
    name = rng.choice(["gogh", "gogh", "gogh", "type-blind", "fastest-first", "min-power"])
    hosts = rng.choice(["tune", "tune", "proportional"])
    policy.change({"name": name, "hosts": hosts, "power_cap_w": cap_w})

    for request in [random_request(rng) for _ in range(REQUESTS)]:
        answer = api.post("/api/v1/jobs/", request)
        assert answer.status_code in (201, 400), answer.json()
        if is_accepted := answer.status_code == 201:
            job = Job.objects.get(pk=answer.json()["id"])
        else:
            job = queued_unchecked(people.owner, request)
        snapshot = snapshots.take(timezone.now()).snapshot
        plan, story = planned(snapshot), (request, answer.json())
        if is_accepted and job.gpus and not plan.starts:
            # Both may pass. A quota may be what keeps it from the cards with no desktop.
            assert quota or re.search("a desktop|power cap", dict(plan.waits)[job.pk]), story
            plan = planned(replace(without_desktops(snapshot), power_cap_w=None))
        assert bool(plan.starts or plan.cpu_starts) == is_accepted, story
        if job.gpus and not quota and not CHOICES.keys() & request.keys():
            assert has_the_cards(job) == is_accepted, story
        api.post(f"/api/v1/jobs/{job.pk}/cancel/")
