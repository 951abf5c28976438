import pytest

from gogh_common.protocol import Outcome
from gogh_web.jobs import logs
from gogh_web.jobs.models import LogChunk


@pytest.fixture
def job(node, submit):
    job_id = submit()
    node.start_jobs()
    return job_id


@pytest.fixture
def read(api, job):
    return lambda **query: api.get(f"/api/v1/jobs/{job}/log/", query).json()


def follow(read):
    """All the pieces that there are now, from the first attempt on."""
    pieces = [read(attempt=1)]
    while pieces[-1]["more"]:
        pieces.append(read(attempt=pieces[-1]["next_attempt"], offset=pieces[-1]["next_offset"]))
    return pieces


def test_overlapping_pieces_are_stored_once(node, job, read):
    for offset, data in [(0, b"abc"), (0, b"abcdef"), (4, b"efgh")]:
        node.write(job, data, offset)
        node.report()
    assert read()["text"] == "abcdefgh"
    assert read(offset=-3)["text"] == "fgh"
    assert LogChunk.objects.count() == 1


def test_a_character_cut_in_two_waits_for_its_other_half_and_bad_bytes_show(node, job, read):
    node.write(job, b"\xff \0 \xe2\x9c")
    node.report()
    first = read()
    node.write(job, b"\x93")
    node.report()
    assert first["text"] + read(offset=first["next_offset"])["text"] == "\ufffd \0 ✓"


def test_a_log_is_finished_only_when_its_last_byte_has_come(node, job, read):
    node.write(job, b"start ")
    node.update(job, log_size=9)
    node.end(job)
    assert not read()["finished"]
    assert job in node.attempts

    node.write(job, b"end", offset=6)
    node.report()
    assert (read()["text"], read()["finished"]) == ("start end", True)
    assert job not in node.attempts


def test_following_goes_on_into_the_next_attempt(node, job, read):
    node.write(job, b"first\n")
    node.end(job, Outcome.LOST, None)
    node.start_jobs()
    node.write(job, b"second\n")
    node.end(job)
    assert [piece["text"] for piece in follow(read)] == ["first\n", "second\n"]
    assert read()["text"] == "second\n"


def test_a_long_log_keeps_its_start_and_end_and_says_what_it_dropped(node, job, read, monkeypatch):
    monkeypatch.setattr(logs, "LOG_HEAD_BYTES", 20)
    monkeypatch.setattr(logs, "LOG_TAIL_BYTES", 20)
    monkeypatch.setattr(logs, "SMALL_CHUNK_BYTES", 10)
    for line in range(10):
        node.write(job, f"line {line:4}\n".encode())
        node.report()
    pieces = follow(read)
    assert [piece["text"].split()[1::2] for piece in pieces] == [["0", "1"], ["8", "9"]]
    assert pieces[1]["skipped_bytes"] == 60
    assert LogChunk.objects.count() == 4
