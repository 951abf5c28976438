from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.support.scripted_node import ScriptedNode


def ids(api, query):
    return [job["id"] for job in api.get(f"/api/v1/jobs/?{query}").json()["results"]]


def test_jobs_come_newest_first_in_pages_and_can_be_filtered(node, api, submit):
    running, named, last = submit(), submit(name="Sweep 1"), submit(model="net")
    node.start_jobs()
    assert ids(api, "page_size=2") == [last, named]
    assert ids(api, "page_size=2&page=2") == [running]
    assert ids(api, "state=running&state=failed") == [running]
    assert ids(api, "name=sweep") == [named]
    assert ids(api, "model=net&project=vision&user=owner") == [last]
    assert "state" in api.get("/api/v1/jobs/?state=lost").json()["errors"]


def test_the_number_of_queries_does_not_grow_with_the_rows(api, submit):
    def queries(name, jobs):
        node = ScriptedNode(name, ["v100"] * jobs)
        for _ in range(jobs):
            submit()
        node.start_jobs()
        with CaptureQueriesContext(connection) as captured:
            api.get("/api/v1/jobs/")
            api.get("/api/v1/nodes/")
        return len(captured)

    assert queries("small", 1) == queries("large", 6)


def test_nodes_show_their_gpus_and_who_holds_them(node, api, submit):
    job = submit()
    node.start_jobs()
    (shown,) = api.get("/api/v1/nodes/").json()["results"]
    assert (shown["name"], shown["status"]) == ("node-a", "online")
    assert (shown["gpus"][0]["jobs"], shown["gpus"][0]["power_w"]) == ([job], None)


def test_an_unknown_route_or_job_answers_in_json(api):
    assert "slash" in api.post("/api/v1/jobs").json()["detail"]
    assert api.get(f"/api/v1/jobs/{10**30}/").status_code == 404


def test_the_schema_is_valid_openapi_and_lists_the_routes(api, tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", "--file", tmp_path / "schema")
    schema = api.get("/api/v1/schema/?format=json").json()
    assert {"/api/v1/jobs/", "/api/v1/jobs/{id}/cancel/"} <= set(schema["paths"])
    request = schema["components"]["schemas"]["JobRequestRequest"]
    assert {"command", "script"} <= set(request["properties"])
    assert "required" not in request  # either of the two will do


def test_the_migrations_match_the_models():
    call_command("makemigrations", "--check", "--dry-run")
