from tests.support.scripted_node import ScriptedNode


def test_the_links_and_sockets_that_a_node_reports_decide_its_jobs_gpus(submit):
    node = ScriptedNode("node-a", ["v100"] * 6)
    for index, peer in enumerate([3, 2, 1, 0, 5, 4]):
        node.update_gpu(index, nvlink_peers=[peer], socket=index // 3)
    node.report()
    given = []
    for _ in range(3):
        job = submit(gpus=2)
        assert job in node.start_jobs()
        given.append([int(uuid[-1]) for uuid in node.assignments[job].gpu_uuids])
    assert (sorted(given[:2]), given[2]) == ([[1, 2], [4, 5]], [0, 3])
