"""A submission does a fixed amount of work, whatever came before it."""

import pytest
from django.db import connection
from django.db.models.sql.compiler import SQLCompiler
from django.test.utils import CaptureQueriesContext
from rest_framework.fields import Field

from gogh_web.operations import submission


def test_a_submission_composes_no_query_and_builds_no_field(node, submit, monkeypatch):
    submit(["python", "train.py"])
    made = []
    for kind in (SQLCompiler, Field):

        def note(self, *arguments, build=kind.__init__, **options):
            made.append(type(self))
            build(self, *arguments, **options)

        monkeypatch.setattr(kind, "__init__", note)
    submit(["python", "train.py"], environment={"NAME": "value"})
    assert made == []


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Postgres scans any small table")
def test_an_idempotency_key_is_found_by_its_index(db):
    with CaptureQueriesContext(connection) as queries:
        submission._jobs_with_key(1, "key")
    with connection.cursor() as cursor:
        cursor.execute(f"EXPLAIN QUERY PLAN {queries[0]['sql']}")
        assert "one_job_per_idempotency_key" in str(cursor.fetchall())
