import json
from io import StringIO
from pathlib import Path

import pytest
from django.core.management import call_command

from scheduler.catalog import Workload
from scheduler.errors import InputError
from scheduler.formats import sacct
from scheduler.formats.catalog_files import read_catalog
from scheduler.formats.sacct import SlurmJob
from scheduler.simulation import from_slurm
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.truth import Truth

DAY = "2026-03-01T"
EXPORT = f"""\
JobID|JobName|User|Submit|Elapsed|Timelimit|State|AllocTRES
11|LM|ana|{DAY}10:00:00|1-00:00:10|2-00:00:00|COMPLETED|cpu=2,gres/gpu:v100=2,gres/gpu=2,node=1
11.batch|batch||{DAY}10:00:05|1-00:00:10||COMPLETED|cpu=2,gres/gpu=2
11.0|python||{DAY}10:00:05|1-00:00:09||COMPLETED|cpu=2,gres/gpu=2
12_0|"a|b|ben|{DAY}10:01:00|00:01:40|UNLIMITED|CANCELLED by 1000|gres/gpu=1,gres/gpumem=16G
12_1|"a|b|ben|{DAY}10:01:00|01:40|Partition_Limit|RUNNING|gres/gpu:a100=1
12_[2-9%2]|sweep|ben|{DAY}10:01:00|00:00:00|05:00|PENDING|
13|prepare|ana|{DAY}09:00:00|00:10:00|01:00:00|COMPLETED|cpu=8,mem=8G,node=1
14+0|large|ana|{DAY}11:00:00|00:10:00|01:00:00|TIMEOUT|gres/gpu:k80=32,gres/gpu:v100=32
"""
TRUTH = "model,batch_size,gpu_type,throughput\nLM,20,v100,10\nLM,20,k80,2\nBig,8,v100,5\n"


def parse(text):
    assert sacct.is_sacct(text)
    return sacct.parse(Path("jobs.txt"), text)


@pytest.fixture
def truth_file(tmp_path):
    (tmp_path / "truth.csv").write_text(TRUTH)
    return tmp_path / "truth.csv"


def as_json(number, state):
    """The first three jobs of EXPORT that ran, and one that has not."""

    def job(job_id, name, user, submitted, elapsed, limit, current, gpus, task=None):
        allocated = [{"type": "gres", "name": key, "count": count} for key, count in gpus.items()]
        return {
            "job_id": job_id,
            "name": name,
            "user": user,
            "array": {"job_id": 0 if task is None else 12, "task_id": number(task)},
            "state": {"current": state(current)},
            "time": {
                "eligible": 0,
                "submission": 1772359200 + submitted,
                "elapsed": elapsed,
                "limit": number(limit),
            },
            "tres": {"allocated": [{"type": "cpu", "name": None, "count": 2}, *allocated]},
        }

    jobs = [
        job(11, "LM", "ana", 0, 86410, 2880, "COMPLETED", {"gpu": 2, "gpu:v100": 2}),
        job(15, '"a|b', "ben", 60, 100, None, "CANCELLED", {"gpu": 1, "gpumem": 16}, task=0),
        job(16, '"a|b', "ben", 60, 100, 2**32 - 1, "RUNNING", {"gpu:a100": 1}, task=1),
        job(12, "sweep", "ben", 60, 0, 5, "PENDING", {}),
    ]
    return json.dumps({"meta": {}, "errors": [], "jobs": jobs}, indent=2)


@pytest.mark.parametrize(
    "text",
    [
        as_json(lambda value: value, str),
        as_json(lambda value: {"set": value is not None, "number": value or 0}, lambda one: [one]),
    ],
    ids=["22.05", "since 23.02"],
)
def test_sacct_json_gives_the_same_jobs(text):
    accounting = parse(text)
    assert accounting.jobs == parse(EXPORT).jobs[:3]
    assert accounting.skipped.total() == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"jobs": [{"job_id": 1, "submit_time": 5}]}', "is JSON, but not from sacct --json"),
        ('{"nodes": []}', "is JSON, but not from sacct --json"),
        ('{"jobs": [{"job_id": 1, ', "is not valid JSON"),
        ('{"jobs": []}', "no job ran on a GPU"),
        ('{"jobs": [{"job_id": 1, "time": {}}]}', "row 1: ElapsedRaw is empty"),
        ("%YAML 1.1\n---\nmeta:\n", "as from sacct --yaml"),
    ],
)
def test_other_json_and_yaml_are_named(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


def test_a_single_job_is_counted_as_one(truth_file):
    text = "\n".join(EXPORT.replace("|LM|", "|other|").splitlines()[:2])
    fleet = Fleet({"v100": 2}, Truth(read_catalog(truth_file)))
    _, lines = from_slurm.replay(parse(text), fleet, seed=0)
    assert lines[0] == "Slurm's accounting: 1 job is replayed."
    assert [line.partition(",")[0] for line in lines[1:]] == ["Assumed for 1 of them"]


@pytest.mark.parametrize("line_end", ["\n", "|\n"])
def test_jobs_that_ran_on_gpus_are_read_and_the_rest_counted(line_end):
    accounting = parse(EXPORT.replace("\n", line_end))
    assert accounting.jobs == [
        SlurmJob("11", "LM", "ana", 0, 86410, 2, "v100", 172800),
        SlurmJob("12_0", '"a|b', "ben", 60, 100, 1),
        SlurmJob("12_1", '"a|b', "ben", 60, 100, 1, "a100", is_unfinished=True),
        SlurmJob("14+0", "large", "ana", 3600, 600, 64, "", 3600),
    ]
    assert accounting.skipped == {"that had not started, or ended at once": 1, "with no GPU": 1}


def test_other_columns_serve_and_a_job_arrives_when_it_became_eligible():
    text = (
        "JobIDRaw|Submit|Eligible|Start|End|TimelimitRaw|AllocGRES\n"
        "1|1700000000|Unknown|1700000010|1700000070|5|gpu:2\n"
        "2|1700000000|1700000500|1700000600|1700000601|UNLIMITED|gpu:k80:1\n"
        "3|1700000000|1700000000|None|Unknown|5|\n"
    )
    assert parse(text).jobs == [
        SlurmJob("1", "", "", 0, 60, 2, "", 300),
        SlurmJob("2", "", "", 500, 1, 1, "k80"),
    ]


def test_exports_that_overlap_count_each_job_once():
    assert parse(EXPORT + EXPORT).jobs == parse(EXPORT).jobs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("JobID|JobName|State|ExitCode\n1|a|COMPLETED|0:0\n", "no column Submit: run sacct -a -P"),
        ("JobID     JobName \n--------- ------- \n1         a\n", "without -P"),
        (EXPORT.replace("gres/gpu", "gres/fpga"), "AccountingStorageTRES"),
        (EXPORT.replace("1-00:00:10", "a day"), "row 2: Elapsed 'a day' is not"),
        (EXPORT.replace(f"{DAY}10:00:00", "01/03/2026 10:00"), "row 2: Submit .* is not a time"),
        (EXPORT.replace("gres/gpu=1,", "gres/gpu=,"), "row 5: AllocTRES has 'gres/gpu='"),
        (EXPORT + "15|cut|ana", "row 10: Elapsed is empty"),
    ],
)
def test_a_bad_export_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_work_is_what_the_recorded_or_the_average_gpu_does_in_the_elapsed_time(truth_file):
    fleet = Fleet({"v100": 2, "k80": 6}, Truth(read_catalog(truth_file)))
    (typed, *untyped), _ = from_slurm.replay(parse(EXPORT), fleet, seed=0)
    assert (typed.workload, typed.user, typed.work) == (Workload("LM", 20), "ana", 86410 * 20)
    assert typed.time_limit_s == 172800
    # Big does not run on a K80, so it stands in for no job.
    average = (2 * 10 + 6 * 2) / 8
    assert [(job.workload.model, job.work) for job in untyped] == [("LM", 100 * average)] * 2


def test_simulate_takes_an_export_and_says_what_it_skipped_and_assumed(tmp_path, truth_file):
    (tmp_path / "jobs.txt").write_text(EXPORT)
    output, notes = StringIO(), StringIO()
    call_command(
        *("simulate", "--cluster=v100=4", "--policy=fastest-first", "--json"),
        *("--truth", truth_file, "--trace", tmp_path / "jobs.txt"),
        stdout=output,
        stderr=notes,
    )
    summary = json.loads(output.getvalue())
    assert (summary["jobs_finished"], summary["makespan_s"]) == (3, pytest.approx(86410))
    for line in (
        "1 with no GPU",
        "1 of 64 GPUs",
        "2 of them, named after no model",
        "still running",
    ):
        assert line in notes.getvalue()
