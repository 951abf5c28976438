"""The short fault run on `up`, and the proof that its audit can fail."""

import subprocess

import pytest

from tests.faults.audit import CHECKS
from tests.faults.jobs import MARK_VARIABLE
from tests.faults.run import FEWEST_JOBS, Run, running_site

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with running_site("embedded", tmp_path_factory.mktemp("embedded"), seed=2) as site:
        run = Run(site, FEWEST_JOBS, seed=2)
        run.push_jobs_through_faults()
        print(run.summary())
        yield run


def test_the_embedded_form_keeps_its_promises_through_every_kind_of_fault(run):
    assert run.audit() == {}


def test_every_check_of_the_audit_finds_its_kind_of_damage(run):
    first, second, third, fourth = [job for job in run.jobs if job.kind == "exiting"][:4]
    run.site.query(f"UPDATE jobs_job SET name = 'gone' WHERE id = {min(first.ids)}")
    run.site.query(f"UPDATE jobs_job SET exit_code = 99 WHERE id = {min(second.ids)}")
    third.diary.write_text(third.diary.read_text() * 2)
    run.site.query(
        "UPDATE jobs_logchunk SET data = CAST(replace(data, 'oops', 'oopz') AS BLOB) "
        "WHERE part_id IN (SELECT jobs_part.id FROM jobs_part JOIN jobs_attempt "
        f"ON jobs_attempt.id = attempt_id WHERE job_id = {min(fourth.ids)})"
    )
    run.site.query(
        "UPDATE energy_energyinterval SET device_mj = device_mj + 1, idle_mj = idle_mj + 1 "
        "WHERE id = (SELECT max(id) FROM energy_energyinterval)"
    )
    with fourth.diary.open("a") as diary:
        diary.write("started 2 t4 0 300000\n")
    run.site.query("DELETE FROM jobs_jobevent WHERE message LIKE 'Unreachable%'")
    run.site.query("UPDATE jobs_attempt SET end_reason = 'moved' WHERE end_reason = 'superseded'")
    run.site.query("UPDATE cluster_node SET power_problem = ''")
    run.site.machines[0].cards[1].set(limit_mw=200_000)
    run.site.proxies[0].statuses[500] += 1
    marked = {MARK_VARIABLE: str(first.diary)}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=marked):
        assert run.audit().keys() == CHECKS.keys()
