import html
from datetime import timedelta

import pytest
from django.utils import timezone

from gogh_web.allocation import policy
from gogh_web.jobs.models import Job
from gogh_web.ui.jobs import detail as job_pages
from gogh_web.ui.jobs import table
from scheduler.allocation.model.plan import Stop
from tests.support.quotes import answer_while_waiting
from tests.support.scripted_node import ScriptedNode
from tests.web.planning import carry_out, start


@pytest.fixture(autouse=True)
def logged_in(client, people):
    client.force_login(people.owner)


@pytest.fixture
def send(client):
    def sent(**fields):
        return client.post("/jobs/new/", {"key": "k", "command": "python train.py", **fields})

    return sent


def test_the_form_submits_every_field(node, send):
    response = send(
        command="python 'my train.py' --tag \"a|b\" '$HOME' \\;",
        directory="/data",
        gpus="1",
        name="nightly",
        project="vision",
        model="resnet",
        batch_size="0",
        total_work="1000",
        min_speed="80%",
        time_limit="1.5h",
        gpu_memory_gb="4",
        may_share="no",
        gpu_types=["v100"],
        environment="SEED=1\r\n\r\nFLAGS=a=b c",
        progress_pattern=r"step (?P<step>\d+)",
    )
    job = Job.objects.get()
    assert response["Location"] == f"/jobs/{job.pk}/"
    assert job.command == ["python", "my train.py", "--tag", "a|b", "$HOME", ";"]
    assert (job.name, job.directory, str(job.workload)) == ("nightly", "/data", "resnet")
    assert (job.total_work, job.min_speed_share, job.time_limit_s) == (1000, 0.8, 5400)
    assert (job.gpu_memory_gb, job.may_share, job.gpu_types) == (4, False, ["v100"])
    assert job.environment == {"SEED": "1", "FLAGS": "a=b c"}
    assert job.progress_pattern == r"step (?P<step>\d+)"


def test_the_form_submits_checkpoints_ranges_deadlines_and_services(node, send, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    year = timezone.now().year + 1
    checkpoints = {"checkpoint_directory": "/c", "checkpoint_signal": "USR1"}
    send(checkpointable="on", checkpoint_grace_s="30", max_gpus="4", max_nodes="2", **checkpoints)
    send(total_work="5", deadline=f"{year}-01-02T03:04")
    send(service="on", required_rate="2.5", max_replicas="3")
    movable, due, service = Job.objects.order_by("pk")
    assert (movable.checkpoint_path, movable.checkpoint_signal) == ("/c", "USR1")
    assert (movable.checkpoint_grace_s, movable.max_gpus, movable.max_nodes) == (30, 4, 2)
    assert due.deadline.isoformat() == f"{year}-01-02T02:04:00+00:00"
    assert (service.service, service.required_rate, service.max_replicas) == (True, 2.5, 3)


def test_the_form_shows_every_field_and_submits_a_held_array(client, node, send, submit):
    blank = client.get("/jobs/new/")
    assert all(f'name="{name}"' in blank.text for name in blank.context["form"].fields)
    first = submit()
    waiting = {"dependency": f"afterok:{first}", "held": "on", "priority": "-5", "retries": "2"}
    notices = {"output": "o-%a", "error": "e", "mail_on": ["end"], "warning_signal": "USR1"}
    response = send(array="1-3%2", time_limit="1h", warning_s="90", **waiting, **notices)
    task = Job.objects.get(array_index=3)
    assert (task.held_by, task.priority, task.retries, task.warning_s) == ("owner", -5, 2, 90)
    assert (task.output, task.error, task.mail_on) == ("o-%a", "e", ["end"])
    tasks = client.get(response["Location"]).text
    assert "Task 3" in tasks
    assert "this site has no mail server" in tasks
    assert f'href="/jobs/{first}/"' in client.get(f"/jobs/{task.pk}/").text


def test_the_list_folds_an_array_and_acts_on_what_is_ticked(client, people, node, submit, api_as):
    def act(action, query="", **ticked):
        return client.post(
            f"/jobs/selected/{query}", {"action": action, **ticked}, follow=True
        ).text

    array = submit(array="0-999%1")
    node.start_jobs()
    waiting = submit()
    theirs = api_as(people.teammate).post("/api/v1/jobs/", {"command": ["true"]}).json()["id"]
    Job.objects.filter(pk=waiting).update(expected_start=timezone.now() + timedelta(hours=2.01))
    listed = client.get("/jobs/")
    assert [job.pk for job in listed.context["page"]] == [theirs, waiting, array]
    for words in ("999 queued", "1 running", "estimated start in 2 h"):
        assert words in listed.text

    assert "Held 1 job." in act("hold", jobs=[waiting, theirs, "x", "9" * 30])
    assert "Released 1 job." in act("release", jobs=[waiting])
    assert "Tick the jobs" in act("cancel")
    assert "Cancelled 999 jobs." in act("cancel", "?state=queued", arrays=[array])
    assert "Cancelled 2 jobs." in act("cancel-all")
    assert Job.objects.get(pk=theirs).state == "queued"


def test_a_jobs_page_holds_releases_and_resubmits_it(client, people, submit):
    job = submit(["sh", "a.sh"], script="echo '<b>'", script_path="a.sh")
    assert "echo &#x27;&lt;b&gt;&#x27;" in client.get(f"/jobs/{job}/").text
    assert "/release/" in client.post(f"/jobs/{job}/hold/", follow=True).text
    assert "/hold/" in client.post(f"/jobs/{job}/release/", follow=True).text
    assert "/resubmit/" in client.post(f"/jobs/{job}/cancel/", follow=True).text
    assert "Only a queued job" in client.post(f"/jobs/{job}/hold/", follow=True).text
    for _ in range(2):
        copy = client.post(f"/jobs/{job}/resubmit/", {"key": "k"})["Location"]
    assert copy == f"/jobs/{Job.objects.exclude(pk=job).get().pk}/"

    client.force_login(people.admin)
    assert "/resubmit/" not in client.get(f"/jobs/{job}/").text
    assert client.post(f"/jobs/{job}/resubmit/").status_code == 403
    client.post(f"{copy}hold/")
    client.force_login(people.owner)
    assert "/release/" not in client.get(copy).text
    assert client.post(f"{copy}release/").status_code == 403


def test_a_services_page_lists_its_endpoints_and_scales_it(client, people, node, submit):
    job = submit(service=True)
    carry_out(start(job, node))
    node.obey()
    assert "node-a.example:20000" in client.get(f"/jobs/{job}/").text
    assert "1 replica" in client.get("/jobs/").text

    def scale(**typed):
        return client.post(f"/jobs/{job}/scale/", typed, follow=True)

    assert "40 steps/s" in scale(required_rate="40", max_replicas="3").text
    assert "Nothing was changed" in scale(required_rate="-1", max_replicas="9").text
    client.force_login(people.teammate)
    assert scale(max_replicas="9").status_code == 403
    assert Job.objects.values_list("required_rate", "max_replicas").get() == (40, 3)


def test_pages_show_limits_moves_ranks_deadlines_and_the_cap(client, submit):
    nodes = [ScriptedNode(name, ["v100"], limits=True) for name in ("node-a", "node-b")]
    deadline = timezone.now() + timedelta(minutes=1)
    movable = {"checkpointable": True, "directory": "/shared", "max_gpus": 2, "max_nodes": 2}
    job = submit(deadline=deadline.isoformat(), total_work=200, **movable)
    carry_out(start(job, *nodes, limit_w=150))
    nodes[0].obey()
    nodes[0].update(job, work_done=10, throughput=1)
    nodes[0].update_gpu(0, power_w=140, power_limit_w=150)
    nodes[0].report()
    carry_out(Stop(job, "A faster GPU is free."))
    policy.change({"power_cap_w": 900})

    page = client.get(f"/jobs/{job}/", {"rank": 1}).text
    for words in ("limited to 150 W", "A faster GPU is free.", "Expected to miss its deadline"):
        assert words in page
    assert 'data-rank="1"' in page
    front = client.get("/").text
    assert "The cap is 900 W" in front
    assert client.get("/placements/").text.count("limit 150") == 1


@pytest.mark.parametrize(
    ("field", "typed", "error"),
    [
        ("command", "python 'train.py", "No closing quotation"),
        ("command", "python train.py $SEED", "Environment"),
        ("directory", "data", "absolute path"),
        ("gpus", "9", "the most that it could get is 1"),
        ("min_speed", "150%", "up to 100%"),
        ("min_speed", "-3", "above 0"),
        ("time_limit", "30", "needs a unit"),
        ("time_limit", "0s", "above 0"),
        ("environment", "export SEED=1", "Line 1"),
        ("progress_pattern", "step (", "Not a regular expression"),
    ],
)
def test_an_error_stands_beside_its_field_and_keeps_what_was_typed(node, send, field, typed, error):
    page = send(**{field: typed})
    form = page.context["form"]
    assert list(form.errors) == [field]
    assert error in form.errors[field][0]
    assert html.escape(typed) in page.text
    assert ("<details open>" in page.text) == (field not in ("command", "directory", "gpus"))
    assert not Job.objects.exists()


def test_a_double_click_makes_one_job_and_an_edited_form_another(send):
    assert send()["Location"] == send()["Location"]
    assert Job.objects.count() == 1
    send(name="edited")
    send(key="a fresh form")
    assert Job.objects.count() == 3


def test_an_estimate_of_a_new_workload_is_called_a_guess_and_submits_nothing(
    node, send, monkeypatch
):
    answer_while_waiting(monkeypatch)
    page = send(action="estimate", total_work="1000", time_limit="1h")
    assert "these figures are a rough guess" in page.text
    assert "Wh<" in page.text
    assert not Job.objects.exists()


def test_an_estimate_with_no_worker_says_so(node, send, monkeypatch):
    monkeypatch.setattr("gogh_web.allocation.prospects.WORKER_PATIENCE_S", 0)
    assert "No worker answered" in send(action="estimate").text


def test_the_list_filters_searches_and_pages(client, node, submit, monkeypatch):
    def listed(**query):
        return [job.pk for job in client.get("/jobs/", query).context["page"]]

    monkeypatch.setattr(table, "JOBS_PER_PAGE", 2)
    first = submit(name="Alpha run")
    node.start_jobs()
    second, third = submit(name="beta run"), submit(name="100%")
    assert (listed(), listed(page=2)) == ([third, second], [first])
    assert listed(state="running") == [first]
    assert listed(q="run ALPHA") == [first]
    assert listed(q="run", state="queued") == [second]
    assert listed(q="%") == [third]
    assert listed(q=f"#{second}") == [second]


def test_a_job_shows_its_progress_and_its_speed_against_the_forecast(client, node, submit):
    job = submit(total_work=1000)
    node.start_jobs()
    unmeasured = client.get(f"/jobs/{job}/").text
    assert "Runs alone on v100" in unmeasured
    assert "rough guess" in unmeasured
    assert "0 Wh" not in unmeasured

    node.measure(job, 12.5)
    node.update(job, work_done=250, throughput=12.5)
    node.report()
    page = client.get(f"/jobs/{job}/").text
    assert "12.5 steps/s" in page
    assert "An estimated 1 min to go" in page


def test_a_long_log_is_opened_at_its_tail(client, node, submit):
    job = submit()
    node.start_jobs()
    node.write(job, b"x" * (job_pages.LOG_TAIL_BYTES + 7))
    node.report()
    assert 'data-attempt="1" data-offset="7"' in client.get(f"/jobs/{job}/").text


def test_only_the_owner_sees_the_values_of_the_environment(client, people, submit):
    path = f"/jobs/{submit(environment={'API_KEY': 'hush'})}/"
    assert "hush" not in client.get(path).text
    path += "?environment=true"
    assert "API_KEY=hush" in client.get(path).text
    for other in (people.teammate, people.admin):
        client.force_login(other)
        assert "API_KEY" in client.get(path).text
        assert "hush" not in client.get(path).text


def test_only_a_post_by_the_owner_or_an_admin_cancels(client, people, submit, show):
    job = submit()
    path = f"/jobs/{job}/cancel/"
    assert client.get(path).status_code == 405
    client.force_login(people.outsider)
    assert client.post(path).status_code == 404
    client.force_login(people.teammate)
    assert path not in client.get(f"/jobs/{job}/").text
    assert client.post(path).status_code == 403
    assert show(job)["state"] == "queued"

    client.force_login(people.owner)
    assert "Cancelled by owner" in client.post(path, follow=True).text


def test_a_waiting_array_takes_one_row_of_the_front_page(client, node, send):
    send(name="sweep", array="0-29", key="first")
    send(name="latecomer", key="second")
    waiting = client.get("/").text.partition('id="waiting"')[2]
    assert waiting.count('<tr id="waiting-') == 2
    assert "30 tasks" in waiting and "latecomer" in waiting
    assert "more</a>" not in waiting
