"""No page asks the database more often for having more to show."""

from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from benchmarks import page_addresses
from gogh_web.accounts.enrolment import add_user
from gogh_web.accounts.models import User
from tests.support import filled_site

LISTS = [
    f"/api/v1/{name}/"
    for name in ("jobs", "nodes", "partitions", "shares", "users", "projects", "audit")
]


def query_counts(user, paths, earlier=None):
    """The first request fills what is cached, so a second counts, unless it cannot matter."""
    client, counts = Client(), {}
    client.force_login(user)
    for path in paths:
        key = user.username, path
        for _ in range(2):
            with CaptureQueriesContext(connection) as queries:
                response = client.get(path)
            assert response.status_code in ((200,) if user.is_superuser else (200, 403)), path
            counts[key] = len(queries)
            if earlier and counts[key] <= earlier[key]:
                break
    return counts


def test_query_counts_do_not_grow_with_rows():
    filled_site.fill(filled_site.FEW)
    paths = [*page_addresses.pages("user0"), *page_addresses.long_reports(), *LISTS]
    admin, user = add_user("admin", admin=True), User.objects.get(username="user0")
    few = query_counts(admin, paths) | query_counts(user, paths)
    filled_site.fill(filled_site.MORE, "more-")
    more = query_counts(admin, paths, few) | query_counts(user, paths, few)
    assert {key: (few[key], more[key]) for key in few if more[key] > few[key]} == {}
