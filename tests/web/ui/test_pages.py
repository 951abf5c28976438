"""What holds for every page: a login, privacy, escaping, labels and a fixed number of queries."""

import html
import json
import re
import subprocess
import sys

import pytest
from django.db import connection
from django.template.loader import render_to_string
from django.test.utils import CaptureQueriesContext

from gogh_web.catalog.models import ModelVersion
from gogh_web.energy import ledger
from tests.support.scripted_node import ScriptedNode

OVERVIEWS = ["/placements/", "/jobs/", "/energy/", "/predictions/"]
PAGES = ["/", *OVERVIEWS, "/jobs/new/", "/account/"]
MARKUP = "<script>alert(1)</script><b>"


@pytest.fixture
def run(submit, monkeypatch):
    """Start a job on the node, and have it measured and metered."""
    monkeypatch.setattr(ledger, "BOOKING_INTERVAL_S", 0)

    def started(node, **fields):
        job = submit(**fields)
        node.start_jobs()
        held = node.assignments[job].gpu_uuids[0]
        node.measure(job, 12.5)
        node.draw([gpu.uuid for gpu in node.gpus].index(held), jobs_mj={job: 7_200_000})
        node.report()
        return job

    return started


def figures_in(page):
    found = re.findall(r'<script type="application/json">(.*?)</script>', page.text)
    return [json.loads(text) for text in found]


@pytest.mark.parametrize("path", [*PAGES, "/jobs/1/"])
def test_a_page_needs_a_login(client, path):
    assert client.get(path)["Location"] == f"/login/?next={path}"


def test_an_empty_site_says_what_to_do_next(client, people):
    client.force_login(people.owner)
    assert "gogh-server node add NAME" in client.get("/").text
    assert "gogh submit" in client.get("/jobs/").text
    assert "No energy was metered" in client.get("/energy/").text
    assert "No forecast has been measured" in client.get("/predictions/").text


def test_nonsense_in_the_address_gives_the_usual_page(client, people, submit):
    client.force_login(people.owner)
    nonsense = {"page": "-x", "period": "\0", "state": "?", "q": f"\0 ² {'9' * 40}", "attempt": "0"}
    for path in ["/", *OVERVIEWS, f"/jobs/{submit()}/"]:
        assert client.get(path, nonsense).status_code == 200
    assert client.get(f"/jobs/{'9' * 40}/").status_code == 404


def test_an_outsider_learns_nothing_of_a_job_but_that_it_exists(client, people, node, run, submit):
    job = run(node, name="secret-running", model="secret-model")
    submit(name="secret-waiting")
    client.force_login(people.teammate)
    assert all("secret-running" in client.get(path).text for path in OVERVIEWS)

    client.force_login(people.outsider)
    for path in ["/", *OVERVIEWS]:
        assert not re.search(r"secret|vision|>owner<|/jobs/\d", client.get(path).text), path
    assert "Another project's job" in html.unescape(client.get("/placements/").text)
    assert "Other projects have 1 job waiting" in client.get("/").text
    assert "Other projects" in client.get("/energy/").text
    assert client.get(f"/jobs/{job}/").status_code == 404


def test_markup_in_names_stays_text_in_pages_and_figures(client, people, node, run):
    job = run(node, name=MARKUP, model=MARKUP, command=["echo", MARKUP], environment={"A": MARKUP})
    client.force_login(people.owner)
    for path in ["/", *OVERVIEWS, f"/jobs/{job}/"]:
        text = client.get(path).text
        assert "<script>alert" not in text, path
        assert "<b>" not in text, path
    for path in ["/placements/", "/predictions/"]:
        labels = json.dumps(figures_in(client.get(path)))
        assert html.escape(MARKUP) in labels
        assert "<script" not in labels


def test_a_simulated_site_says_so_on_every_page(client, people, run):
    job = run(ScriptedNode("node-a", ["v100"], simulated=True))
    assert "The GPUs are simulated" in client.get("/login/").text
    client.force_login(people.owner)
    for path in [*PAGES, f"/jobs/{job}/"]:
        assert "The GPUs are simulated" in client.get(path).text, path
    assert "Speed, measured on simulated GPUs" in client.get(f"/jobs/{job}/").text
    assert "Power (W, simulated)" in client.get("/energy/").text


def test_a_real_site_never_says_simulated(client, people, node, run):
    job = run(node)
    client.force_login(people.owner)
    for path in [*PAGES, f"/jobs/{job}/"]:
        assert "simulated" not in client.get(path).text, path


def test_query_counts_do_not_grow_with_rows(client, people, node, run, submit):
    def grow(node, jobs):
        for number in range(jobs):
            run(node, model=f"model-{number}")
        submit(gpu_types=["v100"])
        ModelVersion.objects.create(
            catalog_rows=1, last_entry_id=1, held_out_rows=0, training_s=1, promoted=False
        )

    def query_count(path):
        with CaptureQueriesContext(connection) as queries:
            assert client.get(path).status_code == 200
        return len(queries)

    client.force_login(people.owner)
    grow(node, jobs=1)
    paths = [*PAGES, f"/jobs/{min(node.assignments)}/"]
    few = {path: query_count(path) for path in paths}
    grow(ScriptedNode("node-b", ["k80", "k80", "t4", "p100"]), jobs=4)
    assert {path: query_count(path) for path in paths} == few


def test_error_pages_are_plain_and_the_last_needs_no_database(client, django_assert_num_queries):
    missing = client.get("/no/such/page/")
    assert (missing.status_code, "There is no such page" in missing.text) == (404, True)
    with django_assert_num_queries(0):
        assert "Something went wrong" in render_to_string("500.html")


def test_the_pages_load_neither_torch_nor_the_solver():
    program = (
        "import sys, django; django.setup(); import gogh_web.urls;"
        "from django.template.loader import get_template; get_template('placements/page.html');"
        "print(sorted({'torch', 'pulp'} & set(sys.modules)))"
    )
    settings = "import os; os.environ['DJANGO_SETTINGS_MODULE'] = 'gogh_web.settings';"
    output = subprocess.check_output([sys.executable, "-c", settings + program], text=True)
    assert output.strip() == "[]"
