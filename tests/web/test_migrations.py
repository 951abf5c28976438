"""A site that was made by the first migrations goes on, whole, after the later ones."""

import pytest
from django.apps import apps as installed_apps
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from gogh_web.accounts.models import Project
from gogh_web.agent_api import hosted_parts, pace
from gogh_web.agent_api.desired_state import desired_state_for
from gogh_web.allocation import policy
from gogh_web.allocation.models import PolicyChoice
from gogh_web.catalog import labelling, store
from gogh_web.cluster.models import Node
from scheduler.hosts.shares import Share
from tests.web.planning import snapshot

APPS = ("accounts", "allocation", "catalog", "cluster", "duties", "energy", "jobs")
RENAMED = {"stretches": "speed_samples"}


@pytest.fixture
def first_models():
    first = [(app, "0001_initial") for app in APPS]
    cascade = "CASCADE" if connection.vendor == "postgresql" else ""
    with connection.constraint_checks_disabled(), connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"DROP TABLE {table} {cascade}")
    try:
        executor = MigrationExecutor(connection)
        executor.migrate(first)
        yield executor.loader.project_state(first).apps
    finally:
        call_command("migrate", verbosity=0)


def fill(apps):
    def create(label, **fields):
        return apps.get_model(label).objects.create(**fields)

    now = timezone.now()
    project, user = create("accounts.Project", name="vision"), create("accounts.User", username="u")
    node = create(
        "cluster.Node", name="a", cpus=8, memory_gb=64, token_digest="x", last_seen_at=now
    )
    gpu = create("cluster.Gpu", node=node, uuid="GPU-0", index=0, name="V100", gpu_type="v100")
    workload = create("jobs.Workload", project=project, model="net")
    request = {"user": user, "project": project, "workload": workload, "command": ["train"]}
    job = create("jobs.Job", state="running", **request)
    create("jobs.Job", **request)
    attempt = create(
        "jobs.Attempt", job=job, number=1, gpu_type="v100", started_at=now, steady_throughput=12
    )
    part = create("jobs.Part", attempt=attempt, node=node, cpus=8, memory_gb=64, accepted=True)
    create("jobs.GpuClaim", part=part, gpu=gpu, first_seat=True, second_seat=True)
    create("jobs.LogChunk", part=part, start=0, end=2, data=b"hi")
    create("jobs.JobEvent", job=job, state="running", message="The command started.")
    figures = {"throughput": 12, "power_w": 200, "source": "measured"}
    create("catalog.CatalogEntry", workload=workload, gpu_type="v100", cpus=8, **figures)
    create("catalog.Forecast", attempt=attempt, low=10, high=14, **figures)
    create("allocation.PolicyChoice", name="moves", value=False)


def contents(apps):
    models = [model for app in APPS for model in apps.get_app_config(app).get_models()]
    return {model._meta.db_table: list(model.objects.order_by("pk").values()) for model in models}


def test_every_row_is_kept_and_a_running_attempt_goes_on(first_models):
    fill(first_models)
    before = contents(first_models)
    call_command("migrate", verbosity=0)
    after = contents(installed_apps)
    del before["catalog_estimatecache"]  # a cache, which was dropped
    for label, rows in before.items():
        kept = [
            {name: row[RENAMED.get(name, name)] for name in rows[0]} for row in after[label] if rows
        ]
        assert (kept, len(after[label])) == (rows, len(rows))

    (running,), (waiting,) = snapshot().running, snapshot().waiting
    assert (running.shares, running.throughput, running.profiling) == ((Share(8, 64),), 12, False)
    assert (waiting.cpus, waiting.memory_gb, waiting.held_memory_gb) == (None, None, 0)
    node = Node.objects.get()
    (assignment,) = desired_state_for(
        node, node.gpus.all(), hosted_parts.locked(node, []), [], pace.current()
    ).assignments
    assert (assignment.cpus, assignment.memory_limit_gb, assignment.profile) == (8, None, False)
    assert [row.setting.cpus for row in store.load().values()] == [8]


def test_rows_of_one_label_stay_its_own_and_mixed_rows_become_evidence(first_models):
    def create(label, **fields):
        return first_models.get_model(label).objects.create(**fields)

    project, user = create("accounts.Project", name="vision"), create("accounts.User", username="u")
    ran = {"same.py": ["big", "big"], "mixed.py": ["small", "big"], "named": ["small", "big"]}
    for model, sizes in ran.items():
        workload = create("jobs.Workload", project=project, model=model)
        create("catalog.CatalogEntry", workload=workload, throughput=3, source="measured")
        for seed, size in enumerate(sizes):
            command = ["python", model, f"--model={size}", f"--seed={seed}"]
            request = {"command": command, "directory": "/lab", "workload_named": model == "named"}
            create("jobs.Job", user=user, project=project, workload=workload, **request)
    call_command("migrate", verbosity=0)

    same, *others = (row.setting.workload for row in store.load().values())
    assert [each.name for each in others] == ["mixed.py (mixed arguments)", "named"]
    again = {"command": ["python", "same.py", "--model=big"], "directory": "/lab"}
    assert labelling.label_for(Project.objects.get(), again).as_core() == same
    assert labelling.label_for(Project.objects.get(), again | {"directory": "/b"}).as_core() != same


@pytest.mark.parametrize(
    ("stored", "kept"), [("opt", "tune"), ("greedy", "tune"), ("proportional", "proportional")]
)
def test_a_host_policy_that_only_the_simulator_runs_becomes_tune(stored, kept):
    call_command("migrate", "allocation", "0002", verbosity=0)
    PolicyChoice.objects.create(name="hosts", value=stored)
    call_command("migrate", "allocation", verbosity=0)
    assert policy.current().hosts == kept
