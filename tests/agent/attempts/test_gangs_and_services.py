"""Jobs on several GPUs and nodes, and services. One agent plays both nodes of a gang."""

import dataclasses
import sys
import urllib.request

import pytest

from gogh_agent.system import network
from gogh_common.protocol import Checkpointing, Gang, Outcome

ROW = {"model": "net", "batch_size": 0, "gpu_type": "v100", "throughput": 50, "power_w": 100}
DEMO = [sys.executable, "-m", "gogh_agent.demo_workload", "--model", "net"]


def ready(node, key):
    node.wait(lambda: key in node.server.latest and node.server.latest[key].ready, "a ready part")
    return node.server.latest[key]


def variables(node, key):
    node.finished(key)
    return dict(line.partition("=")[::2] for line in node.log(key).splitlines())


def test_the_parts_of_a_gang_start_only_on_go_even_across_a_restart_and_find_each_other(node):
    gangs = [Gang(rank, 2, "127.0.0.1") for rank in (0, 1)]
    stale = {"MASTER_ADDR": "last week's"}
    keys = [node.submit(["env"], [gang.rank], gang=gang, environment=stale) for gang in gangs]
    port, no_port = (ready(node, key).port for key in keys)
    node.kill_agent()
    held = node.start_agent().next_report().attempts
    held = [(one.ready, one.port, one.started_ago_s) for one in held if one.key in keys]
    assert sorted(held, key=str) == [(True, port, None), (True, no_port, None)]
    assert (port in network.PORTS, no_port) == (True, None)
    for key, gang in zip(keys, gangs, strict=True):
        node.change(key, gang=dataclasses.replace(gang, master_port=port, go=True))
    for rank, key in enumerate(keys):
        seen = variables(node, key)
        for prefix in ("", "PET_"):
            names = ("MASTER_ADDR", "MASTER_PORT", "NNODES", "NODE_RANK", "NPROC_PER_NODE")
            values = [seen[prefix + name] for name in names]
            assert values == ["127.0.0.1", str(port), "2", str(rank), "1"]
        assert (seen["WORLD_SIZE"], seen["GOGH_GPUS"], seen["RANK"]) == ("2", "2", str(rank))


def test_a_part_that_is_withdrawn_or_cannot_start_never_runs(node, tmp_path):
    gang = Gang(1, 2, "127.0.0.1")
    key = node.submit(["touch", tmp_path / "ran"], gang=gang, power_limit_w=120)
    ready(node, key)
    node.cancel(key)
    attempt = node.finished(key)
    assert (attempt.ending.outcome, attempt.started_ago_s) == (Outcome.STOPPED, None)
    assert not (tmp_path / "ran").exists()
    broken = node.run(["no-such-program"], gang=gang)
    assert (broken.ending.outcome, broken.ready) == (Outcome.COULD_NOT_START, False)


def test_on_one_node_torchrun_gets_a_rank_for_each_gpu_and_a_plain_script_sees_no_world(node):
    seen = variables(node, node.submit(["env"], gpus=(0, 1)))
    assert (seen["PET_NPROC_PER_NODE"], seen["GOGH_GPUS"]) == ("2", "2")
    assert int(seen["PET_MASTER_PORT"]) in network.PORTS
    assert not {"WORLD_SIZE", "RANK"} & set(seen)
    assert "MASTER_PORT" not in variables(node, node.submit(["env"]))


def test_replicas_keep_their_ports_across_a_restart_and_the_demo_resumes(new_node, tmp_path):
    node = new_node(truth=[ROW], gpus=3).start_agent()
    assert node.server.reports[-1].address == "127.0.0.1"
    keys = [node.submit(DEMO, [replica], service=True, replica=replica) for replica in (0, 1)]
    training = {"gpus": [2], "job_id": 7, "checkpointing": Checkpointing(str(tmp_path))}
    moved = node.submit([*DEMO, "--steps", 10**6], **training)
    ports = [int(node.first_line(key).split()[-1]) for key in keys]
    node.wait(lambda: node.server.latest[moved].work_done, "some steps")
    node.kill_agent()
    node.change(moved, vacate=True)
    node.command += ["--address", "node-1.example.org"]
    assert node.start_agent().next_report().address == "node-1.example.org"
    for replica, (key, port) in enumerate(zip(keys, ports, strict=True)):
        assert node.server.latest[key].port == port
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}/") as answer:
            assert answer.read().startswith(b"Replica %d: net" % replica)
    assert node.finished(moved).ending.outcome == Outcome.STOPPED
    step = int(node.log(moved).rpartition("Saved at step ")[2].rstrip(".\n"))
    resumed = node.submit([*DEMO, "--steps", step + 5], **training)
    assert f"from step {step}" in node.first_line(resumed)
    node.wait(lambda: node.server.latest[keys[0]].throughput == pytest.approx(50, rel=0.1), "speed")
