from django.db import connection
from django.test.utils import CaptureQueriesContext

from gogh_common.protocol import ArrayTask
from gogh_web.allocation import live_jobs
from gogh_web.jobs.models import Job, JobArray, JobEvent, Script
from gogh_web.jobs.readiness import kept_back
from tests.support.scripted_node import ScriptedNode

JOBS = "/api/v1/jobs/"


def test_a_thousand_tasks_take_one_request_and_store_what_they_share_once(node, api):
    def post(array, key):
        shared = {"script": "#!/bin/sh\necho hi", "environment": {"BIG": "x" * 100_000}}
        with CaptureQueriesContext(connection) as queries:
            answer = api.post(JOBS, {"array": array, **shared}, headers={"Idempotency-Key": key})
        return answer, len(queries)

    post("1-2", "first of its workload")
    _, for_two = post("1-2", "small")
    answer, for_a_thousand = post("0-999", "large")
    first = answer.json()
    assert (answer.status_code, for_a_thousand) == (201, for_two)
    assert (first["array_id"], first["array_index"]) == (first["id"], 0)
    assert (first["array"], first["array_states"]) == ("0-999", {"queued": 1000})
    assert len(Job.objects.get(pk=first["id"]).variables["BIG"]) == 100_000

    tasks = Job.objects.filter(array=first["id"]).order_by("pk")
    assert list(tasks.values_list("array_index", flat=True)) == list(range(1000))
    assert all(stored == {} for stored in tasks.values_list("environment", flat=True))
    assert (Script.objects.count(), JobArray.objects.count()) == (3, 3)
    assert JobEvent.objects.filter(job__in=tasks).count() == 1000

    again, _ = post("0-999", "large")
    assert (again.status_code, again.json()["id"]) == (200, first["id"])
    assert post("0-998", "large")[0].status_code == 409
    assert Job.objects.count() == 1004


def test_no_more_tasks_run_than_the_limit_and_a_held_one_takes_no_turn(api, submit, show):
    node = ScriptedNode("node-a", ["v100"] * 4)
    first = submit(array="1-5:2,10%2", environment={"SEED": "1"})
    api.post(f"{JOBS}{first + 1}/hold/")
    assert node.start_jobs() == node.start_jobs() == [first, first + 2]
    assert "2 at a time" in show(first + 3)["reason"]
    assignment = node.assignments[first + 2]
    assert assignment.array == ArrayTask(first, index=5, count=4, first=1, last=10)
    variables = {"SEED": "1", "GOGH_ARRAY_ID": str(first), "GOGH_ARRAY_INDEX": "5"}
    assert assignment.environment == variables

    api.post(f"{JOBS}{first + 1}/release/")
    assert node.start_jobs() == [first, first + 2]
    node.end(first)
    assert node.start_jobs() == [first + 1, first + 2]


def test_a_bad_array_is_refused_with_the_cause(api):
    causes = {
        "a-b": "not an index",
        "1,,2": "not an index",
        "-1": "not an index",
        "٣": "not an index",
        "5-1": "ends before",
        "1-5:0": "step of 0",
        "1-5%": "After %",
        "1%2%3": "After %",
        "0-10000": "at most 10,000",
        "0-999999999": "at most 10,000",
    }
    for text, cause in causes.items():
        assert cause in api.post(JOBS, {"command": ["true"], "array": text}).json()["detail"]
    long = {"command": ["echo", "x" * 100_000], "array": "1-1000"}
    assert "in a script" in api.post(JOBS, long).json()["detail"]
    by_shebang = {"script": f"#!/bin/sh {'x' * 100_000}", "array": "1-1000"}
    assert "over 64 MiB" in api.post(JOBS, by_shebang).json()["detail"]
    assert not Job.objects.exists()


def test_tasks_are_listed_apart_or_folded_and_keep_their_checkpoints_apart(node, api, submit, show):
    def ids(query):
        return [job["id"] for job in api.get(f"{JOBS}?{query}").json()["results"]]

    first = submit(array="0-2", checkpointable=True, checkpoint_directory="/c")
    plain = submit()
    api.post(f"{JOBS}{first}/cancel/")
    assert ids(f"array={first}") == [first + 2, first + 1, first]
    assert ids(f"array={first}&array_index=0") == [first]
    assert ids("fold=true") == [plain, first]
    assert ids("fold=true&state=queued") == [plain, first + 1]
    assert ids(f"array={10**30}") == ids(f"array_index={10**30}") == []
    assert show(first + 2)["checkpoint_directory"] == "/c/2"
    assert [show(plain)[name] for name in ("array", "array_id", "array_states")] == ["", None, None]


def test_what_is_kept_back_is_found_in_a_fixed_number_of_queries(submit):
    def queries(tasks):
        first = submit(array=f"1-{tasks}%1")
        submit(array=f"1-{tasks}", dependency=f"aftercorr:{first},singleton")
        with CaptureQueriesContext(connection) as captured:
            kept = kept_back(live_jobs.read(), ())
        return len(captured), len(kept)

    (few, kept_of_few), (many, kept_of_all) = queries(2), queries(2000)
    assert (many, kept_of_few, kept_of_all) == (few, 3, 3 + 3999)
