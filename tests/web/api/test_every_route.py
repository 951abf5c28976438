"""Every route, called as everyone."""

import json
import re
from collections import defaultdict
from types import SimpleNamespace

from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import URLResolver, get_resolver, resolve

from gogh_web.jobs.models import Attempt, Job
from tests.web.private_site import FOR_THE_OWNER, filled, private_site  # noqa: F401
from tests.web.route_table import LOGIN, ROLES, TABLE

METHODS = {"GET", "POST", "PUT", "PATCH", "DELETE"}
FOR_THE_PROJECT = {
    f"hush-{word}"
    for word in ("owner", "project", "name", "command", "model", "directory", "log", "script")
}


def owners_work(world):
    jobs = Job.objects.filter(pk__in=[world.places[name] for name in ("running", "service")])
    jobs |= Job.objects.filter(array=world.places["waiting"])
    attempts = Attempt.objects.filter(job__in=jobs)
    return list(jobs.order_by("pk").values()), list(attempts.order_by("pk").values())


def call(world, role, request, body=None):
    """Make the request, and undo it."""

    method, path = filled(world, request).split()
    is_api = path.startswith("/api/")
    data = world.report.decode() if body == "{report}" else filled(world, json.dumps(body or {}))
    client = Client(headers=world.callers[role][0 if is_api else 1])
    with transaction.atomic():
        with CaptureQueriesContext(connection) as queries:
            if method == "POST" and not is_api:
                response = client.post(path, json.loads(data))
            else:
                response = client.generic(method, path, data, "application/json")
            text = response.getvalue().decode()  # a download is streamed
        writes = [query for query in queries if re.match("INSERT|UPDATE|DELETE", query["sql"])]
        work = owners_work(world) if writes else None
        transaction.set_rollback(True)
    is_login = response.get("Location", "").startswith("/login/")
    # Messages for the next page travel in a cookie.
    notices = " ".join(map(str, getattr(response.wsgi_request, "_messages", [])))
    told = private_words(f"{text} {response.headers} {notices}")
    return SimpleNamespace(
        status=LOGIN if is_login else response.status_code,
        text=text,
        learnt=told - private_words(f"{path} {data}"),
        has_written=bool(writes),
        work=work,
    )


def private_words(text):
    return set(re.findall(r"hush-[a-z]+", text))


def test_each_route_tells_and_changes_only_what_its_caller_may(world):
    before = owners_work(world)
    learnt, faults = defaultdict(set), []
    for request, statuses, *body in TABLE:
        for role, status in zip(ROLES, statuses, strict=True):
            answer = call(world, role, request, *body)
            learnt[role] |= answer.learnt
            forbidden = {
                "owner": set(),
                "admin": answer.learnt & {FOR_THE_OWNER, "hush-token"},
                "teammate": answer.learnt - FOR_THE_PROJECT,
            }.get(role, answer.learnt)
            if answer.status != status:
                faults.append(f"{request} gave {role} {answer.status}: {answer.text[:150]!r}")
            if forbidden:
                faults.append(f"{request} told {role} {forbidden}")
            if answer.has_written and answer.status in (401, 403, 404):
                faults.append(f"{request} wrote to the database though it refused {role}")
            if role not in ("owner", "admin") and answer.work not in (None, before):
                faults.append(f"{request} let {role} change the owner's jobs")
    assert not faults, "\n".join(faults)
    assert learnt["teammate"] == FOR_THE_PROJECT, "the words are there to be found"
    assert FOR_THE_OWNER in learnt["owner"]
    for overview in ("/", "/energy/", "/predictions/", "/nodes/", "/shares/", "/api/v1/energy/"):
        assert call(world, "teammate", f"GET {overview}").learnt, overview


def routes_of(patterns, prefix=""):
    for pattern in patterns:
        route = prefix + str(pattern.pattern).removeprefix("^")
        if isinstance(pattern, URLResolver):
            yield from routes_of(pattern.url_patterns, route)
        else:
            yield route


def test_the_table_has_every_route_and_method(world):
    methods, paths = defaultdict(set), {}
    for request, *_ in TABLE:
        method, path = request.split()
        route = resolve(path.format(**world.places).partition("?")[0]).route
        methods[route].add(method)
        paths[route] = path
    assert set(methods) == set(routes_of(get_resolver().url_patterns))
    for route, path in paths.items():
        for method in METHODS - methods[route]:
            assert call(world, "admin", f"{method} {path}").status == 405, f"{method} {path}"
        assert not call(world, "outsider", f"OPTIONS {path}").learnt, path
