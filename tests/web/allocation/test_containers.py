"""Jobs with an image go only to nodes that have Apptainer."""

import pytest

from gogh_web.jobs.models import Job
from tests.support.scripted_node import ScriptedNode, allocate

RUNTIME = "Apptainer 1.4.5"
STEP = "#!/bin/bash\nsrun -n1 \\\n  --container-image=ubuntu true\n"


def refusal(api, **fields):
    response = api.post("/api/v1/jobs/", {"command": ["true"], **fields})
    assert response.status_code == 400, response.json()
    return response.text


def placed_on(node):
    return {assignment.job_id for assignment in node.report().assignments}


@pytest.mark.parametrize("gpus", [0, 1])
def test_they_wait_for_such_a_node_while_others_are_free(api, submit, gpus):
    plain = ScriptedNode("plain", ["v100"] * 4)
    able = ScriptedNode("able", ["k80"], container_runtime=RUNTIME)
    first, second = (submit(image="a.sif", gpus=gpus) for _ in range(2))
    allocate()
    assert placed_on(plain) == set()
    assert placed_on(able) == ({first} if gpus else {first, second})
    nodes = api.get("/api/v1/nodes/").json()["results"]
    shown = [(node["container_runtime"], "apptainer" in node["features"]) for node in nodes]
    assert shown == [(RUNTIME, True), ("", False)]


def test_with_no_such_node_they_are_refused_or_told_why_they_wait(api, submit):
    early = submit(image="a.sif")
    node = ScriptedNode("plain", ["v100"])
    allocate()
    assert Job.objects.get(pk=early).reason == "No node has Apptainer, which its image needs."
    for gpus in (0, 1):
        assert "no node has that" in refusal(api, image="a.sif", gpus=gpus)
    ScriptedNode("able", ["k80"], container_runtime=RUNTIME)
    assert "those with Apptainer" in refusal(api, image="a.sif", gpu_types=["v100"])
    node.host["container_runtime"] = RUNTIME
    node.report()
    submit(image="a.sif", gpu_types=["v100"])


def test_a_script_whose_steps_have_an_image_goes_there_too(api, submit):
    ScriptedNode("plain", ["v100"])
    assert "needs Apptainer" in refusal(api, script=STEP, script_path="true", slurm=True)
    batch = {"command": ["sh", "job"], "script_path": "job", "slurm": True, "held": True}
    submit(script='if [ "$IMAGE" ]; then srun --container-image=$IMAGE true; fi', **batch)
    able = ScriptedNode("able", ["k80"], container_runtime=RUNTIME)
    job_id = submit(script=STEP, constraint="v100|k80", **{**batch, "held": False})
    allocate()
    assert placed_on(able) == {job_id}


def test_one_command_in_two_images_is_two_workloads(submit):
    images = ("", "torch:2.1", "docker://torch:2.1", "torch:2.8")
    ids = [submit(command=["python", "train.py"], image=image) for image in images]
    variants = [Job.objects.get(pk=pk).workload.variant for pk in ids]
    assert variants == ["", "image:torch:2.1", "image:torch:2.1", "image:torch:2.8"]


def test_only_inherited_paths_are_left_out(submit):
    def kept(environment, **fields):
        return set(Job.objects.get(pk=submit(environment=environment, **fields)).environment)

    shell = dict.fromkeys(("HOME", "PATH", "PYTHONPATH", "CONDA_PREFIX", "DATA_PATH"), "/x")
    assert kept(shell) == set(shell)
    named = {"image": "a.sif", "explicit_variables": ["PYTHONPATH"]}
    assert kept(shell, **named) == {"HOME", "PYTHONPATH", "DATA_PATH"}
    assert kept({"PYTHONPATH": "src"}, image="a.sif") == {"PYTHONPATH"}


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"image": "--fakeroot"}, "neither a path nor"),
        ({"image": "instance://other"}, "must be a path, or begin with"),
        ({"mounts": ["/data"]}, "Only for a job with `image`"),
        ({"image": "a.sif", "mounts": ["/a,/b"]}, "must be SOURCE"),
        (
            {"image": "a.sif", "environment": {"a.b": ""}, "explicit_variables": ["a.b"]},
            "cannot set",
        ),
    ],
)
def test_bad_requests_are_refused(api, fields, problem):
    assert problem in refusal(api, **fields)
