"""Values that databases and arithmetic refuse, in each field of the API, the pages and reports.

Each test takes a seeded sample. With GOGH_TEST_EXAMPLES set to 100, it takes every pair.
"""

import copy
import json
import os
import random
import re
import traceback
from dataclasses import replace
from urllib.parse import parse_qsl, urlencode

from django.db import transaction
from django.test import Client
from django.urls import resolve

from gogh_common import wire
from gogh_common.protocol import REPORT_PATH, Ending, HostEnergy, Outcome
from tests.support.scripted_node import allocate
from tests.web.private_site import filled, private_site  # noqa: F401
from tests.web.route_table import TABLE

JSON = "application/json"
SHARE = min(1.0, int(os.environ.get("GOGH_TEST_EXAMPLES", 3)) / 100)

TEXTS = [
    "a\0b",
    "9" * 30,
    "-1",
    "nan",
    "1e308",
    "²",
    "0001-01-01T00:00+23:59",
    "9999-12-31",
    "x" * 3000,
]
ANYTHING = ["a\0b", "\ud800", "x" * 3000, float("nan"), 10**400, 2**63, 2**31, 1e308, 5e-324, None]
IN_BODIES = [*ANYTHING, ["a\0\ud800"], {"\ud800\0": "a"}, "0001-01-01T00:00+23:59"]
IN_REPORTS = [*ANYTHING[:3], 2**31, 10**18, 1e18, 1e308, 5e-324, 0, -1, None]


def assert_none_fails(requests, afterwards=None):
    """Each is a caller's headers, the field and its value, and the arguments of `generic`."""
    faults, statuses = {}, set()
    for headers, field, *request in random.Random(0).sample(requests, int(len(requests) * SHARE)):
        with transaction.atomic():
            try:
                response = Client(headers=headers).generic(*request)
                statuses.add(response.status_code)
                assert response.status_code < 500, response.text
                response.getvalue()
                if afterwards and request[0] != "GET" and response.status_code < 300:
                    afterwards()
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                last = [each for each in frames if "site-packages" not in each.filename][-1]
                told = f"{request[0]} {request[1]:.50} {field!a:.70}: {error!a:.120}"
                faults.setdefault((last.filename, last.lineno, field[0]), told)
            transaction.set_rollback(True)
    assert not faults, "\n".join(f"{at[0]}:{at[1]} {told}" for at, told in faults.items())
    assert {200, 400} <= statuses


def go_on(world):
    """A value that was taken must not stop the next round, or a list that all share."""
    allocate()
    for kind, path in [(0, "/api/v1/jobs/"), (1, "/jobs/"), (1, "/")]:
        assert Client(headers=world.callers["admin"][kind]).get(path).status_code == 200


def rows(world, of_api):
    """For each route, the first request that succeeds or is read, with its caller's headers."""
    found = {}
    for request, statuses, *body in TABLE:
        method, path = filled(world, request).split()
        role = "admin" if statuses[0] in (403, 404) else "owner"
        headers = world.callers[role][0 if of_api else 1]
        if path.startswith("/api/") == of_api:
            fields = json.loads(filled(world, json.dumps(body).replace("{report}", "")))
            path = path.partition("?")[0]
            row = (headers, method, path, fields[0] if fields else {})
            found.setdefault((method, resolve(path).route), row)
    return list(found.values())


def test_no_value_in_the_api_brings_a_500(world):
    schema = Client(headers=world.callers["admin"][0]).get("/api/v1/schema/?format=json").json()
    requests = []
    for headers, method, path, body in rows(world, of_api=True):
        for pattern, operations in schema["paths"].items():
            operation = operations.get(method.lower())
            if not operation or not re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", pattern), path):
                continue
            requests += [
                (headers, (each["name"], text), method, f"{path}?{urlencode({each['name']: text})}")
                for each in operation.get("parameters", [])
                for text in TEXTS * (each["in"] == "query")
            ]
            for model in re.findall(r"schemas/(\w+)", str(operation.get("requestBody")))[:1]:
                requests += [
                    (headers, (name, value), method, path, json.dumps(body | {name: value}), JSON)
                    for name in schema["components"]["schemas"][model]["properties"]
                    for value in IN_BODIES
                ]
    assert_none_fails(requests + awkward_paths(world, of_api=True), lambda: go_on(world))


def awkward_paths(world, of_api):
    known = {str(name) for name in world.places.values()} | {"node-a", "999"}
    return [
        (headers, ("path", text), method, path.replace(f"/{part}/", f"/{text}/"))
        for headers, method, path, _ in rows(world, of_api)
        for part in sorted(known & set(path.split("/")))
        for text in ("a%00b", "9" * 30, "%ED%A0%80")
    ]


def names_on(page):
    """The fields of its forms and of its links' queries, each with a value that it suggests."""
    found = dict.fromkeys(re.findall(r'<(?:input|select|textarea|button)[^>]* name="(\w+)"', page))
    for query in re.findall(r'href="[^"?]*\?([^"#]*)', page):
        found |= dict(parse_qsl(query.replace("&amp;", "&")))
    return sorted(found.keys() - {"csrfmiddlewaretoken"})


def test_no_value_in_a_query_or_a_form_brings_a_500(world):
    requests, form = [], "application/x-www-form-urlencoded"
    for headers, method, path, body in rows(world, of_api=False):
        shown = Client(headers=headers).get(path).getvalue().decode()
        fields = [(name, text) for name in [*names_on(shown), *body, "page"] for text in TEXTS]
        for name, text in fields:
            data = urlencode(body | {name: text})
            request = (f"{path}?{data}",) if method == "GET" else (path, data, form)
            requests.append((headers, (name, text), method, *request))
    assert_none_fails(requests + awkward_paths(world, of_api=False))


def leaves(value, trail=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value))[:1]:
            yield from leaves(value[key], (*trail, key))
    else:
        yield trail


def test_no_value_in_a_report_brings_a_500(world, node):
    job = world.places["running"]
    node.measure(job, 8.0, cpus=2)
    node.write(job, b"more")
    node.observe_use(0, "someone", 1000)
    node.update(job, ending=Ending(Outcome.EXITED, 0.0, 1, "why"))
    node.update(job, speed_samples=node.attempts[job].speed_samples[-1:])
    report = json.loads(wire.encode(replace(node.message(), host_energy=HostEnergy(5))))
    headers, requests = {"Authorization": f"Bearer {node.token}"}, []
    for *trail, last in leaves(report):
        for value in IN_REPORTS:
            changed = holder = copy.deepcopy(report)
            for key in trail:
                holder = holder[key]
            holder[last] = value
            request = ("POST", REPORT_PATH, json.dumps(changed), JSON)
            requests.append((headers, (f"{trail} {last}", value), *request))
    assert_none_fails(requests, lambda: go_on(world))
