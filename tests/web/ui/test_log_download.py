import pytest
from django.utils import timezone

from gogh_web.jobs import logs
from gogh_web.jobs.models import Part


@pytest.fixture
def job(client, people, node, submit):
    client.force_login(people.owner)
    job_id = submit(name='"; filename=x.html\r\n')
    node.start_jobs()
    return job_id


def write(job, offset, data):
    part = Part.objects.filter(attempt__job=job).latest("pk")
    logs.append({part: logs.Output(offset, data)})
    part.save()


def test_a_running_jobs_log_comes_byte_for_byte_in_pieces_and_as_a_file(client, job):
    output = b"<script>\xff\r\0" * 100_000
    write(job, 0, output[: logs.PIECE_BYTES])
    write(job, 0, output)
    assert f'href="/jobs/{job}/log.txt"' in client.get(f"/jobs/{job}/").text
    answer = client.get(f"/jobs/{job}/log.txt")
    pieces = list(answer.streaming_content)
    assert (len(pieces), b"".join(pieces)) == (2, output)
    assert answer["Content-Disposition"] == f'attachment; filename="gogh-{job}.log"'
    assert answer["Content-Type"] == "text/plain; charset=utf-8"
    assert answer["X-Content-Type-Options"] == "nosniff"
    assert "no-store" in answer["Cache-Control"]


def test_attempts_and_gaps_are_marked(client, api, node, job):
    write(job, 0, b"first")
    node.end(job)
    api.post(f"/api/v1/jobs/{job}/requeue/")
    node.start_jobs()
    write(job, 0, b"head")
    write(job, 2004, b"tail\n")
    assert client.get(f"/jobs/{job}/log.txt").getvalue().decode().splitlines() == [
        *("[gogh: attempt 1]", "first", "[gogh: attempt 2]", "head"),
        *("[gogh: 2,000 bytes were dropped here]", "tail"),
    ]
    Part.objects.update(log_expired_at=timezone.now())
    assert client.get(f"/jobs/{job}/log.txt").status_code == 404


def test_whoever_may_read_a_log_may_download_it(client, people, submit):
    for options, expected in (
        ({}, [200, 200, 404, 200]),
        ({"interactive": True}, [200, 403, 404, 403]),
    ):
        job, statuses = submit(**options), []
        for user in (people.owner, people.teammate, people.outsider, people.admin):
            client.force_login(user)
            statuses.append(client.get(f"/jobs/{job}/log.txt").status_code)
        assert statuses == expected
