"""What is done to many jobs, or summed over them, takes a fixed number of statements."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from benchmarks import large_site
from gogh_web.jobs.models import Attempt, Job


@pytest.mark.parametrize(
    ("action", "state"), [("cancel", "running"), ("requeue", "running"), ("requeue", "succeeded")]
)
def test_an_action_takes_the_same_statements_for_any_number_of_jobs(people, api_as, action, state):
    large_site.fill(large_site.Size(nodes=2, jobs=40, waiting=1, users=1, projects=1, workloads=2))
    ids = list(Job.objects.filter(state=state).order_by("pk").values_list("pk", flat=True))
    admin, counts = api_as(people.admin), []
    for chosen in (ids[:1], ids[1:2], ids[2:]):
        with CaptureQueriesContext(connection) as queries:
            assert admin.post(f"/api/v1/jobs/{action}/", {"ids": chosen}).json()["jobs"] == chosen
        counts.append(len(queries))
    assert len(ids) > 10
    assert counts[2] <= counts[1]
    reason = {"cancel": "cancelled", "requeue": "requeued"}[action]
    assert Attempt.objects.filter(stop_reason=reason).count() == len(ids)


def test_a_report_sums_the_raw_intervals_of_each_kind_once(api):
    with CaptureQueriesContext(connection) as queries:
        assert api.get("/api/v1/energy/").status_code == 200
    for table in ("energyinterval", "energycharge"):
        assert sum(f'FROM "energy_{table}"' in query["sql"] for query in queries) == 1
