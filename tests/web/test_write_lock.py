"""Writers on SQLite, against a file whose lock another connection holds."""

import sqlite3

import pytest
from django.db import OperationalError, connection
from django.db.backends.sqlite3.base import DatabaseWrapper

from gogh_web.infra import write_lock


@pytest.fixture
def rivals(tmp_path, django_db_blocker):
    path = tmp_path / "site.sqlite3"
    holder = sqlite3.connect(path, isolation_level=None)
    holder.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t (n); BEGIN IMMEDIATE")
    ours = DatabaseWrapper({**connection.settings_dict, "NAME": path, "OPTIONS": {"timeout": 30}})
    with django_db_blocker.unblock(), ours.cursor() as cursor:
        yield holder, cursor
        ours.close()
    holder.close()


def test_a_writer_tries_again_at_short_pauses_and_writes_once(rivals, monkeypatch):
    (holder, cursor), pauses_s = rivals, []

    def pause(pause_s):
        pauses_s.append(pause_s)
        if len(pauses_s) == 3:
            holder.execute("COMMIT")

    monkeypatch.setattr(write_lock.time, "sleep", pause)
    cursor.execute("INSERT INTO t VALUES (%s)", [7])
    assert len(pauses_s) == 3
    assert cursor.execute("SELECT n FROM t").fetchall() == [(7,)]
    assert cursor.execute("PRAGMA busy_timeout").fetchall() == [(30_000,)]


def test_it_gives_up_after_the_timeout_and_repeats_no_other_error(rivals):
    _, cursor = rivals
    with pytest.raises(OperationalError, match="no such table"):
        cursor.execute("INSERT INTO missing VALUES (1)")
    cursor.execute("PRAGMA busy_timeout = 5")
    with pytest.raises(OperationalError, match="is locked"):
        cursor.execute("BEGIN IMMEDIATE")
