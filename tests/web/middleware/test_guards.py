"""Limits on bodies and rates, outages, and TLS behind a proxy."""

import io
import ipaddress
from collections import OrderedDict
from types import SimpleNamespace

import pytest
from django.db import OperationalError, connection
from django.test import Client

from gogh_common.protocol import JOIN_PATH, REPORT_PATH
from gogh_web.middleware import rates

MIB = 2**20
JSON, UPLOAD = "application/json", "multipart/form-data; boundary=x"
PUBLIC = "gogh.example.org"


class Unread(io.RawIOBase):
    def read(self, size=-1):
        raise AssertionError("the body was read")


def browser_of(user):
    client = Client(raise_request_exception=False)
    client.force_login(user)
    return client


def announce(client, path, content_type, size_bytes):
    body = {"CONTENT_TYPE": content_type, "CONTENT_LENGTH": str(size_bytes), "wsgi.input": Unread()}
    return client.generic("POST", path, content_type=content_type, **body)


def test_a_body_over_the_limit_is_refused_unread_on_every_kind_of_route(people, api, client):
    for caller, path, content_type in [
        (api, "/api/v1/jobs/", JSON),
        (api, "/api/v1/catalog/import/", UPLOAD),
        (browser_of(people.owner), "/jobs/new/", "application/x-www-form-urlencoded"),
        (client, "/login/", UPLOAD),
        (client, REPORT_PATH, JSON),
    ]:
        answer = announce(caller, path, content_type, 8 * MIB + 1)
        assert (answer.status_code, "larger than 8 MiB" in answer.text) == (413, True), path
        assert (answer["Content-Type"] == JSON) == path.startswith("/api/")


def test_an_admin_may_upload_more_up_to_a_limit(people, api_as):
    api = api_as(people.admin)
    for caller, path in [(api, "/api/v1/plans/"), (browser_of(people.admin), "/planner/")]:
        answer = announce(caller, path, UPLOAD, 280 * MIB + 1)
        assert (answer.status_code, "larger than 280 MiB" in answer.text) == (413, True)
    trace = io.BytesIO(bytes(16 * MIB + 1))
    answer = api.post("/api/v1/plans/", {"budget": 1, "trace": trace}, format="multipart")
    assert "larger than 16 MiB" in answer.json()["errors"]["trace"][0]


def test_too_many_fields_or_files_and_a_strange_host_are_named(people, api_as):
    browser, files = browser_of(people.admin), [io.BytesIO(b"x") for _ in range(101)]
    upload = api_as(people.admin).post("/api/v1/catalog/import/", {"files": files}, "multipart")
    for answer, cause in [
        (browser.post("/jobs/selected/", {"jobs": [1] * 1001}), "at most 1000 fields"),
        (upload, "at most 100 files"),
        (browser.get("/", headers={"Host": "elsewhere.example"}), "GOGH_ALLOWED_HOSTS"),
    ]:
        assert (answer.status_code, cause in answer.text) == (400, True), cause


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({"command": ["x"] * 10_001}, "10000 elements"),
        ({"command": ["x" * (128 * 1024 + 1)]}, "131072 characters"),
        ({"environment": {f"V{number}": "x" * 100_000 for number in range(11)}}, "1 MiB"),
        ({"script": "é" * (MIB // 2 + 1)}, "1 MiB"),
        ({"array": "0-10000"}, "10,000 tasks"),
        ({"array": "1-1000", "command": ["x" * 100_000]}, "64 MiB"),
        ({"dependency": "afterok" + "".join(f":{job}" for job in range(1, 1002))}, "1,000"),
    ],
)
def test_a_job_over_a_limit_is_refused_with_that_limit(api, fields, limit):
    answer = api.post("/api/v1/jobs/", {"command": ["true"], **fields})
    assert (answer.status_code, limit in answer.json()["detail"]) == (400, True), answer.text


def test_selections_and_pages_of_lists_are_bounded(api, submit):
    refused = api.post("/api/v1/jobs/cancel/", {"ids": [1] * 10_001})
    assert (refused.status_code, "10000 elements" in refused.text) == (400, True)
    submit(array="0-500")
    assert len(api.get("/api/v1/jobs/?page_size=501").json()["results"]) == 500


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now_s=0.0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr(rates, "time", clock)
    monkeypatch.setattr(rates, "_paid_at_s", OrderedDict())
    return clock


def test_a_users_tokens_and_pages_share_one_rate_and_waiting_mends_it(
    people, api_as, settings, clock, django_assert_num_queries
):
    settings.REQUESTS_PER_S = 0.02
    first, second, browser = api_as(people.owner), api_as(people.owner), browser_of(people.owner)
    assert [each.get("/api/v1/me/").status_code for each in (first, browser)] == [200, 200]
    with django_assert_num_queries(2):  # the token and its user
        refused = second.get("/api/v1/me/")
    assert (refused.status_code, refused["Retry-After"]) == (429, "50")
    assert "a user may make 0.02 a second" in refused.json()["detail"]
    assert "Too many requests" in browser.get("/account/").text
    assert api_as(people.teammate).get("/api/v1/me/").status_code == 200
    clock.now_s += 50
    assert [first.get("/api/v1/me/").status_code for _ in range(2)] == [200, 429]
    settings.REQUESTS_PER_S = 0
    assert first.get("/api/v1/me/").status_code == 200


def test_strangers_are_counted_by_address_and_never_stop_a_node_a_probe_or_a_user(
    client, node, api, settings, clock
):
    settings.ANONYMOUS_REQUESTS_PER_S = settings.REQUESTS_PER_S = 0.01
    wrong = {"Authorization": "Bearer wrong"}
    assert [client.get("/api/v1/me/", headers=wrong).status_code for _ in range(2)] == [401, 429]
    assert client.get("/login/", headers={"X-Forwarded-For": "192.0.2.9"}).status_code == 429
    assert client.get("/login/", REMOTE_ADDR="192.0.2.9").status_code == 200
    for _ in range(3):
        node.report()
        assert client.get("/healthz").status_code == 200
        assert client.post(JOIN_PATH).status_code == 401
    assert api.get("/api/v1/me/").status_code == 200


def test_the_default_rate_lets_a_sweep_and_a_hundred_followed_logs_through(people, rf, clock):
    def refusals(count):
        return sum(rates.check(request, people.owner) is not None for _ in range(count))

    request = rf.get("/api/v1/jobs/")
    assert refusals(10_000) == 0
    for _ in range(600):
        clock.now_s += 0.5
        assert refusals(100) == 0
    assert refusals(10_010) > 0


def test_an_outage_is_a_503_with_its_cause_on_pages_and_api_alike(people, api, node):
    def away(execute, sql, *_):
        raise OperationalError("connection to server at db.internal failed")

    browser, stranger = browser_of(people.owner), Client(raise_request_exception=False)
    with connection.execute_wrapper(away):
        answers = [api.get("/api/v1/jobs/"), browser.get("/"), node.post(node.message())]
        answers += [stranger.get("/login/"), stranger.get("/no/such/page/")]
        assert stranger.get("/healthz").status_code == 200
    for answer in answers:
        assert (answer.status_code, "cannot use its database" in answer.text) == (503, True)
        assert "db.internal" not in answer.text


@pytest.fixture
def proxied(settings):
    settings.PUBLIC_URL, settings.SECURE_HSTS_SECONDS = f"https://{PUBLIC}", 60
    settings.ALLOWED_HOSTS = [PUBLIC, "127.0.0.1"]
    settings.TRUSTED_PROXIES = [ipaddress.ip_network("192.0.2.1")]


@pytest.mark.parametrize(
    ("peer", "host", "headers", "status", "is_tls"),
    [
        ("192.0.2.1", PUBLIC, {"X-Forwarded-Proto": "https"}, 200, True),
        ("192.0.2.1", PUBLIC, {}, 200, True),
        ("192.0.2.1", "127.0.0.1:8000", {}, 200, False),
        ("192.0.2.1", "127.0.0.1:8000", {"X-Forwarded-Proto": "https"}, 200, True),
        ("192.0.2.1", PUBLIC, {"X-Forwarded-Proto": "http"}, 302, False),
        (
            "192.0.2.1",
            PUBLIC,
            {"X-Forwarded-Proto": "http", "Sec-Fetch-Mode": "navigate"},
            200,
            True,
        ),
        ("192.0.2.2", PUBLIC, {"X-Forwarded-Proto": "http"}, 200, True),
        ("127.0.0.1", "127.0.0.1:8000", {"X-Forwarded-Proto": "https"}, 200, False),
    ],
)
def test_only_a_page_known_to_be_plain_is_redirected(
    client, proxied, peer, host, headers, status, is_tls
):
    request = {"REMOTE_ADDR": peer, "headers": {"Host": host, **headers}}
    answer = client.get("/login/?next=/", **request)
    assert (answer.status_code, "Strict-Transport-Security" in answer) == (status, is_tls)
    assert status == 200 or answer["Location"] == f"https://{PUBLIC}/login/?next=/"
    assert client.get("/healthz", **request).status_code == 200


def test_behind_a_proxy_the_next_page_is_not_a_plain_link(api, node, submit, request):
    submit(array="1-2")
    request.getfixturevalue("proxied")
    listing = api.get("/api/v1/jobs/?page_size=1", headers={"Host": PUBLIC}).json()
    assert listing["next"].startswith(f"https://{PUBLIC}/")
