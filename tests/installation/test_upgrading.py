"""What each release stored opens whole in this one, and moves to Postgres under a running job."""

import pytest

from tests.installation import stored_sites
from tests.installation.databases import contents
from tests.support.stack import EmbeddedStack, Stack
from tests.support.waiting import wait_for

THREE_STEPS = """
echo once >>starts
for step in one two three; do
    echo $step
    until [ -e $step ]; do sleep 0.1; done
done
exit 5
"""


@pytest.fixture(scope="module", params=stored_sites.RELEASES)
def site(request, tmp_path_factory):
    """`up` on a stored GOGH_HOME. `then` is what that release answered."""
    home = tmp_path_factory.mktemp("stored")
    then = stored_sites.unpack(request.param, home)
    stored_token = (home / "demo/admin-token").read_text()
    with EmbeddedStack(home, *stored_sites.UP_OPTIONS) as stack:
        assert stack.token == stored_token
        stack.then = then
        yield stack


def without_additions(now, then):
    """A later release may add fields to an answer."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: without_additions(now[name], then[name]) for name in now if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_additions, now, then))
    return now


def without_values(then):
    """Those of an environment are given only on request."""
    if isinstance(then, dict):
        return {
            name: value and dict.fromkeys(value) if name == "environment" else without_values(value)
            for name, value in then.items()
        }
    return list(map(without_values, then)) if isinstance(then, list) else then


def check_stored_answers(site):
    for path, then in site.then["api"].items():
        assert without_additions(site.get(path), then) == without_values(then), path
    billed = site.get(f"energy/?since={site.then['since']}")["jobs"]
    amounts = [row["amount"] for row in site.then["billed_jobs"] if row["kind"] == "named"]
    assert amounts
    for then in amounts:
        assert then in [without_additions(row["amount"], then) for row in billed]
    as_student = {"Authorization": f"Bearer {site.then['student_token']}"}
    assert site.request("GET", "me/", headers=as_student)[1]["username"] == "student"


def test_users_jobs_logs_bills_and_plans_are_as_they_were(site):
    check_stored_answers(site)


def test_the_catalog_is_whole_and_the_trained_model_still_serves(site):
    assert site.server("catalog", "export").stdout == site.then["catalog"]

    _, now = site.request("POST", "estimate/", stored_sites.ESTIMATE)
    then = site.then["estimate"]["gpu_types"]
    speeds = {row["gpu_type"]: row["unlimited_throughput"] for row in now["gpu_types"]}
    assert speeds == pytest.approx(
        {row["gpu_type"]: row["throughput"]["expected"] for row in then}, rel=0.01
    )
    assert "cannot be used" not in site.output("up")


def test_the_agent_settles_what_it_had_and_the_queue_goes_on(site):
    live = site.then["live"]
    unseen = site.wait_for_state(live["ended_unseen"])
    assert (unseen["state"], unseen["exit_code"], len(unseen["attempts"])) == ("failed", 7, 1)
    assert site.log(unseen["id"]) == "before\nafter\n"

    interrupted = site.wait_for_state(live["interrupted"])
    assert [each["end_reason"] for each in interrupted["attempts"]] == ["node_lost", "completed"]
    assert site.wait_for_state(live["dependent"])["state"] == "succeeded"
    assert site.get(f"jobs/{live['held']}/")["held"]


def test_a_job_runs_on_while_its_site_moves_to_postgres(site, postgres_url, tmp_path, request):
    request.addfinalizer(site.__exit__)  # before its database goes
    job_id = site.submit(["sh", "-c", THREE_STEPS], directory=str(tmp_path))
    try:
        wait_for(lambda: site.log(job_id) == "one\n", "the job's first line")
        site.server("backup", tmp_path / "site.backup")
        # The old database alone hears of these two.
        (tmp_path / "one").touch()
        wait_for(lambda: site.log(job_id) == "one\ntwo\n", "the job's second line")
        forgotten_id = site.submit(["true"], dependency=f"afterok:{job_id}")
        site.stop("up")
    finally:
        for step in ("one", "two"):
            (tmp_path / step).touch()

    site.environment["DATABASE_URL"] = postgres_url
    try:
        site.server("restore", tmp_path / "site.backup")
        site.start()
        assert site.get(f"jobs/{job_id}/")["state"] == "running"
    finally:
        (tmp_path / "three").touch()
    job = site.wait_for_state(job_id)
    assert (job["exit_code"], len(job["attempts"])) == (5, 1)
    assert (tmp_path / "starts").read_text() == "once\n"
    wait_for(lambda: site.log(job_id) == "one\ntwo\nthree\n", "the whole log")
    assert site.request("GET", f"jobs/{forgotten_id}/")[0] == 404
    assert site.wait_for_state(site.submit(["true"]))["id"] > forgotten_id
    check_stored_answers(site)

    stored = contents(postgres_url)
    intervals = stored["energy_energyinterval"].values()
    charges = stored["energy_energycharge"].values()
    attempts = stored["jobs_attempt"]
    charged_mj = sum(
        each["energy_mj"] for each in charges if attempts[each["attempt_id"]]["job_id"] == job_id
    )
    assert charged_mj / 1000 == job["energy_j"] > 0
    assert not any(interval["foreign_mj"] for interval in intervals)


@pytest.mark.parametrize("release", stored_sites.RELEASES)
def test_a_stored_backup_restores(release, tmp_path):
    then = stored_sites.unpack(release, tmp_path / "then")
    Stack(tmp_path / "now").server("restore", stored_sites.backup_of(release))
    before, after = (contents(tmp_path / name / "demo/gogh.sqlite3") for name in ("then", "now"))
    assert len(after["jobs_job"]) > len(then["live"])
    for table in ("accounts_apitoken", "jobs_job", "jobs_logchunk", "energy_energyinterval"):
        assert after[table].keys() == before[table].keys()
    assert (
        without_additions(after["jobs_logchunk"], before["jobs_logchunk"])
        == before["jobs_logchunk"]
    )
