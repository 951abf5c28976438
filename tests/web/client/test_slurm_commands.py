"""Slurm's commands, against a site in the test's process."""

import io
import os
import pwd
import signal
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from gogh_client.slurm import job_fields
from gogh_client.slurm.formats import Heading
from gogh_common.protocol import Outcome
from gogh_web.accounts.enrolment import add_user
from gogh_web.accounts.models import User
from gogh_web.api import job_summaries
from gogh_web.cluster.models import Gpu, Node
from gogh_web.cluster.node_sets import Partition
from gogh_web.jobs.models import Job
from tests.slurm.commands import CASES, REFUSALS, SHOWN, SUBMISSIONS
from tests.support.scripted_node import ScriptedNode, allocate


@pytest.fixture
def batch(sh):
    return lambda options="": int(sh(f"sbatch --parsable {options} --wrap true"))


@pytest.mark.django_db(transaction=True, reset_sequences=True)
def test_they_print_what_the_real_slurm_prints(sh):
    sh.log_in(add_user("root", projects=["root"]))
    first, second = (ScriptedNode(name, ["a100"] * 4) for name in ("n1", "n2"))
    for node in (first, second):
        node.gpus = [replace(gpu, gpu_type="a100") for gpu in node.gpus]
        node.report()
    Partition.objects.create(name="gpu", nodes=["n1", "n2"], is_default=True)
    Partition.objects.create(name="first", nodes=["n1"])
    for job_id, command in enumerate(SUBMISSIONS, start=1):
        assert sh(command) == f"Submitted batch job {job_id}\n"
    assert first.start_jobs() == [1, 2]
    first.end(1, exit_code=3)
    Job.objects.filter(pk=1).update(ended_at=timezone.now() - timedelta(seconds=5))
    for command, complaint in REFUSALS:
        assert complaint in sh.complaint(command)
    for command, words in SHOWN:
        assert set(words.split()) - set(sh(command).split()) == set(), command
    for command, printed in CASES:
        assert (command, sh(command), sh.errors) == (command, printed, "")


def test_sbatch_takes_a_script_with_arguments_or_from_standard_input(sh, node, monkeypatch):
    script = "#!/bin/bash\n#SBATCH --parsable --job-name=scripted\necho $1\n"
    Path("job.sh").write_text(script)
    job = Job.objects.get(pk=sh("sbatch --job typed --time 5 job.sh --time one"))
    assert (job.name, job.time_limit_s, job.command[-2:]) == ("typed", 300, ["--time", "one"])
    for words, text, name in [("", "#!/bin/sh\nid", "sbatch"), ("/dev/stdin", script, "scripted")]:
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        job = Job.objects.get(pk=sh(f"sbatch --parsable {words}"))
        assert (job.name, job.script.text, job.slurm, sh.errors) == (name, text, True, "")
    assert sh("sbatch --quiet --wrap true") == ""


def test_test_only_answers_as_a_submission_would_and_queues_nothing(sh, node):
    assert sh("sbatch --test-only --array 1-3 --wrap true") == ""
    assert "would be accepted, using 1 GPU on 1 node" in sh.errors
    assert "--constraint: No node has" in sh.complaint("sbatch --test-only -C h100 --wrap true")
    assert not Job.objects.exists()


def test_sbatch_waits_for_all_tasks_and_exits_with_their_highest_code(sh, node, monkeypatch):
    codes = iter([4, 7, 0])
    monkeypatch.setattr(
        time, "sleep", lambda _: node.end(*node.start_jobs(), exit_code=next(codes))
    )
    assert sh("sbatch --wait --array 1-3 --wrap true", exit_code=7).startswith("Submitted batch")
    assert not Job.objects.live().exists()


def test_each_ending_has_slurms_state_and_exit_code(sh, node, batch):
    for outcome, code, rows in [
        (Outcome.EXITED, 0, "COMPLETED|0:0 COMPLETED|0:0"),
        (Outcome.TIME_LIMIT, 143, "TIMEOUT|0:0 CANCELLED|0:15"),
        (Outcome.OUT_OF_MEMORY, 137, "OUT_OF_MEMORY|0:125 OUT_OF_MEMORY|0:125"),
        (Outcome.COULD_NOT_START, None, "FAILED|1:0 FAILED|1:0"),
    ]:
        job_id = batch("--time 5 --mem 1G")
        node.start_jobs()
        node.end(job_id, outcome, code)
        assert sh(f"sacct -nP -o state,exitcode -j {job_id}").split() == rows.split()


def test_a_cancelled_job_is_completing_until_its_processes_are_gone(sh, node, batch):
    job_id = batch()
    node.start_jobs()
    sh(f"scancel {job_id}")
    assert (sh("squeue -ho %t"), sh("sacct -nXPo state")) == ("CG\n", "CANCELLED\n")
    node.end(job_id, Outcome.STOPPED, 143)
    assert (sh(f"squeue -hj {job_id}"), sh("squeue -ht all -o %t")) == ("", "CA\n")
    Job.objects.update(ended_at=timezone.now() - timedelta(minutes=6))
    assert "Invalid job id specified" in sh.complaint(f"squeue -hj {job_id}")
    assert "JobState=CANCELLED" in sh(f"scontrol show job {job_id}")


def test_the_servers_reasons_to_wait_become_slurms(sh, people, api_as, batch):
    node = ScriptedNode("n1", ["v100"] * 2)
    array, large, small = batch("--array 1-2%1"), batch("--gpus 2"), batch()
    assert sh(f"squeue -hj {large} -o %r") == "None\n"
    node.start_jobs()
    held = batch()
    api_as(people.admin).post(f"/api/v1/jobs/{held}/hold/")
    allocate()
    assert dict(map(str.split, sh("squeue -ht PD -o '%i %r'").splitlines())) == {
        f"{array}_[2%1]": "JobArrayTaskLimit",
        str(large): "Resources",
        str(small): "Priority",
        str(held): "JobHeldAdmin",
    }


def test_a_requeued_task_keeps_its_id_and_is_never_shown_as_ended(sh, batch, monkeypatch):
    node = ScriptedNode("n1", ["v100"] * 2)
    array = batch("--array 0-1")
    node.start_jobs()
    monkeypatch.setenv("GOGH_JOB_ID", str(array))
    handlers = {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    sh(f"scontrol requeue {array}")  # the first task's own id, which is also the array's
    assert handlers == {signal.SIGTERM: signal.SIG_IGN}
    states = "sacct -nXP -o jobid,state,restarts"
    assert sh(states) == f"{array}_0|RUNNING|0\n{array}_1|RUNNING|0\n"
    node.end(array, Outcome.STOPPED, 143)
    assert sh(states) == f"{array}_0|PENDING|1\n{array}_1|RUNNING|0\n"
    node.start_jobs()
    assert sh(states) == f"{array}_0|RUNNING|1\n{array}_1|RUNNING|0\n"
    sh(f"scontrol requeuehold {array}_1")
    node.end(array + 1, Outcome.STOPPED, 143)
    assert sh(f"squeue -hj {array}_1 -o '%t %r'") == "PD JobHeldUser\n"


def test_scancel_sends_a_signal_where_slurm_would(sh, node, batch):
    job_id = batch()
    node.start_jobs()
    for options in ("--signal USR2", "-b -s SIGTERM", "--full --signal=9"):
        sh(f"scancel {job_id} {options}")
    sent = node.report().assignments[0].signals
    assert [(each.name, each.to) for each in sent] == [
        ("USR2", "steps"),
        ("TERM", "command"),
        ("KILL", "all"),
    ]
    assert "--signal: There is no such signal" in sh.complaint(f"scancel -s NOPE {job_id}")
    sh(f"scancel -s KILL {job_id}")
    assert sh("sacct -nXPo state") == "CANCELLED\n"


def test_people_see_and_change_only_what_they_may(sh, people, node, batch):
    job_id = batch()
    sh.log_in(people.outsider)
    assert sh("squeue -h -u owner") == sh(f"sacct -an -j {job_id}") == ""
    assert "Invalid job id specified" in sh.complaint(f"scancel {job_id}")
    sh.log_in(people.teammate)
    own = batch()
    assert (sh("squeue -ho %u"), sh("sacct -nPo user")) == ("owner\nteammate\n", "teammate\n")
    for command in ("scancel -u owner", f"scancel {job_id} {own}", f"scontrol hold {job_id}"):
        assert "Access/permission denied" in sh.complaint(command)
    sh.log_in(people.admin)
    sh("scancel --state=PENDING")
    assert sh("squeue -ho %i") == f"{job_id}\n"
    sh("scancel -u owner")
    assert sh("squeue -h") == ""


def test_my_login_means_me_and_only_admins_know_others_by_unix_name(sh, people, node, batch):
    mine = batch()
    sh.log_in(people.teammate)
    theirs = batch()
    User.objects.filter(username="teammate").update(unix_name="tm")
    sh.log_in(people.owner)
    assert sh(f"squeue -h -o %i -u {pwd.getpwuid(os.getuid()).pw_name}") == f"{mine}\n"
    assert (sh("squeue -h -o %u -u teammate"), sh("squeue -h -u tm")) == ("teammate\n", "")
    sh.log_in(people.admin)
    for name in ("teammate", "tm"):
        assert sh(f"squeue -h -o '%i %u' -u {name}") == f"{theirs} tm\n"


def test_an_empty_filter_cancels_nothing(sh, node, batch):
    batch()
    for words in ("--me ''", "-n ''", "-u ''", "-p ,", "--state=", "-w ''", "-A ''"):
        sh.complaint(f"scancel {words}")
    assert Job.objects.live().count() == 1


def test_update_changes_a_whole_array_or_the_tasks_that_it_names(sh, node, batch):
    array = batch("--array 1-3 --time 10")
    sh(f"scontrol update job {array} TimeLimit=20 Features=v100 Nice=5")
    sh(f"scontrol update JobId={array}_[2-3] TimeLimit-=5 StartTime=now+1hour")
    assert sh("squeue -h -S i -o '%K %l %f %y %r'").splitlines() == [
        "1 20:00 v100 5 None",
        "2-3 15:00 v100 5 BeginTime",
    ]
    assert "Features: No node has" in sh.complaint(f"scontrol update JobId={array} Features=k80")
    sh("scontrol hold name=wrap")
    assert sh("squeue -ho %r") == "JobHeldUser\n" * 2
    assert "no time" in sh.complaint(f"scontrol update JobId={array}_1 TimeLimit=-20")


def test_what_gogh_lacks_is_named(sh):
    for command, named in {
        "sbatch --deadline=now+1day --wrap true": "--deadline",
        "sbatch --wrap true job.sh": "--wrap",
        "squeue --json": "--json is not supported",
        "squeue -s": "--steps is not supported",
        "squeue --bogus": "'--bogus' is not a known option",
        "squeue -o %z": "no field %z",
        "squeue -O burstbuffer": "no field burstbuffer",
        "squeue -M other": "No cluster 'other'",
        "sacct -D": "--duplicates is not supported",
        "sacct -S soon": "--starttime=soon must be a time",
        "sinfo -T": "--reservation is not supported",
        "sinfo -t sleepy": "Invalid state sleepy",
        "scancel 12.0": "12.0 is a step",
        "scontrol suspend 12": "'suspend' is not supported",
        "scontrol show reservation": "'show reservation' is not supported",
        "scontrol update NodeName=n1 State=DRAIN": "gogh drain",
        "scontrol update JobId=12 TimeLimit=2h": "TimeLimit=2h must be",
    }.items():
        assert named in sh.complaint(command), command
    sh("sacct -o jobid,totalcpu")
    assert "does not measure TotalCPU" in sh.errors


def test_every_field_has_a_value_for_every_kind_of_job(sh, node, submit, batch):
    ended, _ = submit(gpus=0), batch("--array 1-3 -o %x/%a.log")
    node.start_jobs()
    node.end(ended)
    headings = [one for field in job_fields.FIELDS for one in Heading.all_in(field.squeue)]
    names = ",".join(f"{heading.name}:|" for heading in headings)
    order = ",".join(heading.letter for heading in headings if heading.letter)
    rows = sh(f"squeue -t all -O {names} -S {order}").splitlines()
    assert [row.count("|") for row in rows] == [len(headings)] * 4
    assert f"|{Path.cwd()}/wrap/1.log|" in "".join(rows)
    assert len(sh("sacct -nP -o all").splitlines()) == 5
    assert sh("scontrol -o show job").count("JobName=") == 3
    assert f"NodeName={node.row.name} " in sh("scontrol -o show nodes")
    assert sh("sinfo -h -o %all").startswith("gogh*|gogh|infinite|")


def test_sinfo_says_why_nodes_take_no_jobs(sh, people, api_as):
    ScriptedNode("cpu1", [])
    silent, _ = ScriptedNode("n1", ["v100"]), ScriptedNode("n2", ["v100"])
    api_as(people.admin).post("/api/v1/nodes/n2/drain/", {"reason": "bad fan"})
    silent.fall_silent()
    assert sh("sinfo -hR -o '%E|%t|%N'") == "Not responding|down*|n1\nbad fan|drain|n2\n"
    assert sh("sinfo -hr -t idle -o '%N %G %f %C'") == "cpu1 (null) cpu 0/8/0/8\n"


def test_a_name_cannot_steer_a_terminal_or_add_a_row(sh, node, submit):
    submit(name="a\x1b[2J\nb")
    for command in ("squeue -ho %j", "sacct -nPo jobname", "scontrol -o show job"):
        (row,) = sh(command).splitlines()
        assert r"a\x1b[2J\nb" in row


def test_variables_stand_for_options_that_are_not_given(sh, node, batch, monkeypatch):
    job_id = batch()
    for name, value in {"SQUEUE_FORMAT": "%V", "SACCT_FORMAT": "jobid"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SLURM_TIME_FORMAT", "%s")
    assert int(sh("squeue -h")) == int(Job.objects.get().submitted_at.timestamp())
    assert sh("squeue -h -O jobid:") == sh("sacct -nP") == f"{job_id}\n"


def test_a_long_list_comes_in_pages_of_a_fixed_number_of_queries(
    sh, node, batch, monkeypatch, django_assert_max_num_queries
):
    array = batch("--array 1-25")
    node.start_jobs()
    monkeypatch.setattr(job_summaries, "PAGE_SIZE", 10)
    with django_assert_max_num_queries(3 * 9):
        assert sh("squeue -h -S i -o %i") == f"{array}_1\n{array}_[2-25]\n"
    ids = ",".join(map(str, range(array + 20, array + 450)))
    assert sh(f"sacct --array -nXP -o jobid -j {ids}").count("\n") == 5


def test_the_light_list_of_nodes_agrees_with_the_full_one(api, node, submit):
    ScriptedNode("node-b", ["v100", "k80"])
    submit(gpu_types=["k80"])
    allocate()
    Gpu.objects.filter(node__name="node-b", index=0).update(drained="a fan")
    Node.objects.filter(name="node-a").update(last_seen_at=timezone.now() - timedelta(days=1))
    light, full = (api.get(f"/api/v1/{r}/").json()["results"] for r in ("node-summaries", "nodes"))
    assert [gpu["held"] for each in light for gpu in each["gpus"]] == [False, False, True]
    for brief, whole in zip(light, full, strict=True):
        for name in ("cpus", "memory_gb"):
            whole[f"given_{name}"] = sum(share[name] for share in whole["shares"])
        for gpu, own in zip(brief.pop("gpus"), whole["gpus"], strict=True):
            assert gpu.items() <= {**own, "held": bool(own["jobs"])}.items()
        assert brief.items() <= whole.items()
