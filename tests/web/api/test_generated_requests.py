"""Schemathesis against our own schema. GOGH_TEST_EXAMPLES sets how many for each operation."""

import os

import hypothesis
import pytest
import schemathesis
from django.core import signals
from django.core.handlers.wsgi import WSGIHandler
from django.db import close_old_connections, transaction
from hypothesis import strategies
from schemathesis import GenerationMode
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks

from tests.web.private_site import private_site  # noqa: F401

EXAMPLES = int(os.environ.get("GOGH_TEST_EXAMPLES", 3))
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture
def application():
    """It keeps its connection, so that each request can be undone."""
    for signal in (signals.request_started, signals.request_finished):
        signal.disconnect(close_old_connections)
    yield WSGIHandler()
    for signal in (signals.request_started, signals.request_finished):
        signal.connect(close_old_connections)


def real_names(places, path):
    """Path parameters that find something, which generated ones never would."""
    by_part = {
        "/jobs/": {"id": places["running"]},
        "/script/": {"id": places["waiting"]},
        "/plans/": {"id": places["plan"]},
        "tokens/": {"id": places["token"]},
        "/node": {"name": "node-a"},
        "/users/": {"name": places["owner"], "username": places["owner"]},
        "/projects/": {"name": places["project"], "username": places["owner"]},
    }
    known = {key: name for part in by_part if part in path for key, name in by_part[part].items()}
    return {key: name for key, name in known.items() if f"{{{key}}}" in path}


def generated(operation):
    cases = []

    @hypothesis.settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(
        strategies.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)
    )
    def collect(case):
        cases.append(case)

    collect()
    return cases


@pytest.mark.timeout(100 * EXAMPLES)
def test_no_request_brings_a_500_or_an_answer_that_the_schema_denies(world, application):
    headers = {role: world.callers[role][0] for role in ("admin", "owner")}
    schema = schemathesis.openapi.from_wsgi(
        "/api/v1/schema/?format=json", application, headers=headers["admin"]
    )
    faults, statuses = {}, []
    for operation in (each.ok() for each in schema.get_all_operations()):
        for number, case in enumerate(generated(operation)):
            if number % 3 != 2:
                case.path_parameters |= real_names(world.places, operation.path)
            for role in headers:
                with transaction.atomic():
                    response = case.call(headers=headers[role])
                    transaction.set_rollback(True)
                statuses.append(response.status_code)
                try:
                    case.validate_response(response, checks=CHECKS)
                except FailureGroup as group:
                    for failure in group.exceptions:
                        told = f"as {role}, {case.query!a} {case.body!a:.300}: {failure!s:.400}"
                        faults.setdefault(f"{operation.label}: {failure.title}", told)
    print(f"{len(statuses)} requests, of which {sum(each < 300 for each in statuses)} succeeded")
    assert not faults, "\n\n".join(f"{name} {told}" for name, told in faults.items())
    assert {200, 201, 204, 400, 403, 404} <= set(statuses)


def test_the_schema_does_not_deny_names_beyond_ascii(api):
    schema = api.get("/api/v1/schema/?format=json")
    assert (schema.status_code, r"\\w" in schema.text) == (200, False)
