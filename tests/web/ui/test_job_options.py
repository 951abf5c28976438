"""The table of job options, the API, the command, the form and the detail rows agree."""

import html

import pytest

from gogh_client.cli import arguments, job_details, job_request
from gogh_common.job_options import table
from gogh_web.api.job_serializers import JobSerializer
from gogh_web.jobs.models import Job
from gogh_web.jobs.requests import JobRequest, WorkRequest
from gogh_web.ui.new_job.form import JobForm
from tests.support.scripted_node import ScriptedNode

WHAT_RUNS = {"command", "config_files", "script", "script_path"}
WHERE_FROM = {"snapshot", "origin"}
OPTIONS = table.OPTIONS.values()
JOBS = [
    "--total-work 900 --time-limit 90min --array 1-2 --dependency singleton --priority -5"
    " --retries 2 --no-requeue --output o-%a --error e-%a --mail-on end --warning-signal USR1"
    " --warning-time 2m --warning-to steps --stop-grace 45 --slurm --gpu-memory 2G --cpus 1"
    " --memory 500M --dataset-size 1T --no-profile --no-share --min-speed 80% --deadline 36h"
    r" --progress-pattern <(?P<step>\d+) --checkpointable --checkpoint-dir /c"
    " --checkpoint-signal usr2 --checkpoint-grace 5m --continuations 2",
    "--partition gpu --constraint v100 --nodelist node-a --exclude n[1-2] --whole-nodes --begin 2h",
    "--service --rate 2.5 --max-replicas 3 --health-path /up --drain 0",
    "--interactive --stdin pipe --image docker://ubuntu:24.04 --mount /data:/data:ro",
]


def test_the_api_takes_shows_and_stores_the_tables_fields_and_takes_no_other():
    assert set(JobRequest().fields) == {*table.BY_FIELD, *WHAT_RUNS, *WHERE_FROM}
    assert set(JobSerializer().fields) >= set(table.BY_FIELD)
    stored = {field.name for field in Job._meta.fields}
    assert table.BY_FIELD.keys() - stored == {"model", "held"}  # as `workload` and `held_by`
    assert all(JobRequest().fields[name].help_text for name in table.BY_FIELD)


def test_an_estimate_takes_the_options_that_affect_speed():
    assert set(WorkRequest().fields) == set(table.for_estimate(JobRequest().fields))


def test_the_command_has_a_flag_for_each_field_and_none_besides_the_tables():
    flags = {flag for option in OPTIONS for flag in option.switches or [option.flag] if flag}
    own = {"-h", "--help", "--json", "--template"}
    assert set(arguments.parse(["submit"]).parser.flags) == flags | own
    assert table.FLAGS.keys() == table.BY_FIELD.keys()


def test_the_form_shows_every_option_that_sets_a_field(client, people):
    names = {option.form_name for option in OPTIONS if option.fields}
    assert set(JobForm(people.owner).fields) == {"key", "command", *names}
    assert all(option.not_in_form for option in OPTIONS if not option.fields)
    client.force_login(people.owner)
    page = client.get("/jobs/new/").text
    assert {name for name in names if f'name="{name}"' not in page} <= {"gpu_types"}  # no GPUs yet


@pytest.fixture
def submitted(api):
    ScriptedNode("node-a", ["v100"], container_runtime="Apptainer 1.4.5")
    requests = (arguments.parse(["submit", *flags.split(), "--", "true"]) for flags in JOBS)
    answers = [api.post("/api/v1/jobs/", job_request.for_job(each)) for each in requests]
    assert [answer.status_code for answer in answers] == [201] * len(JOBS)
    return [answer.json() for answer in answers]


def test_gogh_show_and_the_page_have_the_same_row_for_every_option(client, people, submitted):
    client.force_login(people.owner)
    seen = set()
    for job in submitted:
        page = client.get(f"/jobs/{job['id']}/")
        lines = [" ".join(line.split()) for line in job_details.describe(job, None, None, "")]
        for option, text in page.context["options"]:
            assert f"{option.label} {text}" in lines or option.kind.metavar == "WHEN"  # its zone
            assert html.escape(text) in page.text
            seen.add(option.name)
    assert seen == {option.name for option in OPTIONS if option.row and option.fields}


def test_a_copy_has_every_option_of_its_original(api, submitted):
    for job in submitted:
        copy = api.post(f"/api/v1/jobs/{job['id']}/resubmit/").json()
        differing = {name for name in table.BY_FIELD if copy[name] != job[name]}
        assert differing <= {"array"}  # it is of one task
