"""A job's workload comes from its command, is corrected by its node, and then by its speed."""

import pytest

from gogh_common.protocol import TRAFFIC_UNIT, Outcome, Program, SpeedSample
from gogh_web.catalog import store
from gogh_web.catalog.models import CatalogEntry
from gogh_web.jobs.models import Job
from gogh_web.tasks import dispatch, registry
from scheduler.catalog import Observation, Setting, Workload
from tests.support.quotes import answer_while_waiting
from tests.support.scripted_node import ScriptedNode
from tests.web.planning import snapshot

SMALL = ["python", "train.py", "--model", "small"]
BIG = ["python", "train.py", "--model", "big"]
BATCH = {"script": "python train.py --model $M\n", "script_path": "/lab/job.sh", "slurm": True}


def name_of(job_id):
    return Job.objects.get(pk=job_id).workload.name


def speeds():
    return [(row.workload.name, row.throughput) for row in CatalogEntry.objects.order_by("pk")]


def see(node, job_id, command, files=None):
    earlier = node.attempts[job_id].programs
    node.update(job_id, programs=[*earlier, Program(len(earlier), command, "/lab", files or {})])
    return len(earlier)


@pytest.fixture
def complete(node, submit):
    """Run a job to its end at this speed. Its node sees it run `seen`, or else its own command."""

    def completed(command, speed, seen=None, files=None, job_id=None, **fields):
        job_id = job_id or submit(command, directory="/lab", **fields)
        assert node.start_jobs() == [job_id]
        node.measure(job_id, speed, program=see(node, job_id, seen or command, files))
        node.update(job_id, peak_gpu_memory_gb=3.0)
        node.end(job_id)
        dispatch.perform(registry.REFINE)
        return job_id

    return completed


@pytest.fixture
def quote(api, monkeypatch):
    answer_while_waiting(monkeypatch)

    def source_of(command, **fields):
        answer = api.post("/api/v1/estimate/", {"command": command, "directory": "/lab", **fields})
        return answer.json()["gpu_types"][0]["source"]

    return source_of


def test_a_sibling_is_an_estimate_and_refuses_no_floor(complete, quote, submit, api, show):
    complete([*SMALL, "--seed", "1"], 5)
    CatalogEntry.objects.update(cpus=None)  # or more cores might be what it lacks
    assert (quote([*SMALL, "--seed", "2"]), quote(BIG)) == ("measured", "p1")
    job = show(submit(BIG, directory="/lab", min_throughput=50))
    assert (job["name"], job["model"], job["variant"]) == ("train.py", "train.py", "model=big")
    refusal = api.post("/api/v1/jobs/", {"command": SMALL, "min_throughput": 50})
    assert "train.py model=small" in refusal.text


def test_a_config_file_is_read_by_the_client_or_else_by_the_node(complete, quote, submit):
    command, small = ["python", "train.py", "--config", "a.yaml"], {"a.yaml": "model: small"}
    first = complete(command, 5, files={"a.yaml": "model: small\n" + "# padding\n" * 500})
    assert name_of(first) == name_of(submit(command, directory="/lab")) == "train.py model=small"
    assert quote(command, config_files=small) == "measured"
    assert quote(command, config_files={"a.yaml": "model: big"}) == "p1"


def test_each_task_of_an_array_is_what_it_ran_and_so_is_the_next_arrays(node, submit, complete):
    first = submit(["bash", "/lab/job.sh"], directory="/lab", array="0-1", **BATCH)
    complete(None, 20, seen=SMALL, job_id=first)
    (waiting,) = snapshot().waiting
    assert (waiting.workload.model, waiting.gpu_memory_gb) == ("job.sh", None)
    complete(None, 2, seen=BIG, job_id=first + 1)
    assert speeds() == [("train.py model=small", 20), ("train.py model=big", 2)]

    again = submit(["bash", "/lab/job.sh"], directory="/lab", array="0-2", **BATCH)
    assert [name_of(again), name_of(again + 1)] == ["train.py model=small", "train.py model=big"]
    assert name_of(again + 2).startswith("job.sh")


def test_tasks_that_wait_follow_once_two_have_agreed(submit, complete):
    first = submit(["bash", "/lab/job.sh"], directory="/lab", array="0-2", **BATCH)
    for task in (first, first + 1):
        complete(None, 20, seen=[*SMALL, f"--seed={task}"], job_id=task)
    assert name_of(first + 2) == "train.py model=small"


def test_a_job_that_disagrees_leaves_the_others_rows_alone(complete, story):
    command = ["python", "train.py"]
    complete(command, 10)
    odd = complete(command, 2)
    complete(command, 10.5)
    apart = f"train.py (as in job {odd})"
    assert speeds() == [("train.py", 10), (apart, 2), ("train.py", 10.5)]
    assert any("not like the other jobs of train.py" in event for event in story(odd))


@pytest.mark.parametrize(("traffic_gb_s", "rows"), [(410, 1), (90, 2)])
def test_a_silent_job_is_set_apart_from_printing_ones_by_its_traffic(
    traffic_gb_s, rows, node, submit, complete
):
    complete(SMALL, 10)
    CatalogEntry.objects.update(traffic_gb_s=400)
    job_id = submit(SMALL, directory="/lab")
    node.start_jobs()
    node.update(job_id, speed_samples=[SpeedSample(0, 48, traffic_gb_s, TRAFFIC_UNIT, series=-1)])
    node.report()
    assert len({name for name, _ in speeds()}) == len(speeds()) == rows


@pytest.mark.parametrize("words", [[], ["--name", "second"]])
def test_a_withdrawn_speed_leaves_no_trace_in_labels(words, node, submit, complete):
    complete(SMALL, 10)
    job_id = submit([*SMALL, *words], directory="/lab")
    node.start_jobs()
    node.measure(job_id, 235, program=see(node, job_id, [*SMALL, *words]), series=0)
    node.report()
    assert name_of(job_id) != "train.py model=small"
    node.update(job_id, withdrawn_series=[0])
    node.report()
    third = submit([*SMALL, "--name", "third"], directory="/lab")
    assert name_of(job_id) == name_of(third) == "train.py model=small"


def test_a_sweep_over_an_idle_argument_becomes_one_workload(submit, complete, story):
    commands = [[*SMALL, "--shard", str(number)] for number in range(5)]
    jobs = [submit(command, directory="/lab") for command in commands]
    for command, job_id in zip(commands[:3], jobs, strict=False):
        complete(command, 10, job_id=job_id)
    assert {name_of(job_id) for job_id in jobs[2:]} == {"train.py model=small"}
    assert any("shard does not change the speed" in event for event in story(jobs[2]))


def test_a_pipeline_is_remembered_as_its_longest_program(node, submit):
    job_id = submit(["bash", "run.sh"], directory="/lab")
    node.start_jobs()
    for command, readings in ((["python", "prep.py"], 1), (BIG, 3), (["python", "report.py"], 1)):
        program = see(node, job_id, command)
        for _ in range(readings):
            node.measure(job_id, 7, program=program)
    node.end(job_id)
    assert [name for name, _ in speeds()] == ["prep.py", *["train.py model=big"] * 3, "report.py"]
    assert name_of(submit(["bash", "run.sh"], directory="/lab")) == "train.py model=big"


def test_running_out_of_memory_counts_against_the_program_that_did(submit):
    node = ScriptedNode("node-a", ["k80", "a100"])
    job_id = submit(["bash", "run.sh"], directory="/lab")
    Job.objects.update(gpu_types=["k80"])
    node.start_jobs()
    Job.objects.update(gpu_types=[])
    see(node, job_id, BIG)
    node.end(job_id, Outcome.GPU_OUT_OF_MEMORY, 1)
    assert speeds() == [("train.py model=big", 0)]


@pytest.mark.parametrize("has_run", [False, True])
def test_rows_imported_under_a_scripts_name_hold_for_its_jobs(has_run, complete, quote):
    if has_run:
        complete(SMALL, 5)
    store.add([Observation(Setting(Workload("train.py", 32), "v100"), 9.5)])
    assert quote(["python", "/x/train.py", "-b", "32", "--data", "/imagenet"]) == "imported"
    assert quote([*BIG, "-b", "32"]) == "p1"


def test_a_name_that_the_user_gave_stands_whatever_runs(complete):
    complete(["bash", "run.sh"], 5, seen=BIG, model="mine", batch_size=4)
    assert str(CatalogEntry.objects.get().workload) == "mine (batch size 4)"


def test_no_command_line_stops_a_node_from_reporting(complete):
    words = ["python", "t\0.py", "x" * 30_000, "\udc80", "--c", "a.yaml"]
    complete(["bash", "run.sh"], 5, seen=words, files={"a.yaml": "\0\udc80: \0"})
    assert len(speeds()) == 1
