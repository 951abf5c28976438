"""Managing users and projects by page and API. The commands are in test_admin_commands.py."""

import re

import pytest
from django.test import Client

from gogh_web.accounts.models import LoginLink, Project, User
from gogh_web.cluster.models import Node
from gogh_web.tasks.models import TaskState


@pytest.fixture
def admin_api(people, api_as):
    return api_as(people.admin)


@pytest.fixture
def admin_browser(people):
    browser = Client()
    browser.force_login(people.admin)
    return browser


def user_of_link(link):
    return LoginLink.redeem(link.split("/")[-2])


def test_only_an_admin_maps_a_user_and_that_asks_for_a_round(api, admin_api):
    for field in ("unix_name", "admin"):
        assert api.patch("/api/v1/me/", {field: "1"}).json()["errors"] == {
            field: ["No such field."]
        }
    assert not TaskState.objects.filter(name="allocate", wanted=True).exists()
    assert admin_api.patch("/api/v1/users/owner/", {"unix_name": "u1042"}).status_code == 200
    assert TaskState.objects.get(name="allocate").wanted
    assert api.get("/api/v1/me/").json()["unix_name"] == "u1042"
    assert admin_api.patch("/api/v1/users/owner/", {"unix_name": ""}).json()["unix_name"] == ""


def test_root_and_what_is_no_account_name_are_refused(admin_api):
    for name in ("root", " Root ", "0", "-u", "../x", "a b", "a:b", "a\nb", "x" * 65):
        refusal = admin_api.patch("/api/v1/users/owner/", {"unix_name": name})
        assert (refusal.status_code, list(refusal.json()["errors"])) == (400, ["unix_name"]), name
    for name in ("1234567", "a.b@example.org", "LAB\\a"):
        assert admin_api.patch("/api/v1/users/owner/", {"unix_name": name}).status_code == 200


def test_a_user_sees_their_mapping_and_sets_their_address(api, client, people):
    assert api.patch("/api/v1/me/", {"email": "a@example.org"}).json()["email"] == "a@example.org"
    assert api.patch("/api/v1/me/", {"email": "a@example.org\nBcc: b@x.org"}).status_code == 400
    assert api.patch("/api/v1/me/", {}).json()["email"] == "a@example.org"

    client.force_login(people.owner)
    assert "No Unix account is mapped" in client.get("/account/").text
    User.objects.filter(username="owner").update(unix_name="u1042")
    assert "valid email" in client.post("/account/", {"action": "email", "email": "a"}).text
    client.post("/account/", {"action": "email", "email": "b@example.org", "unix_name": "other"})
    page = client.get("/account/").text
    assert ("u1042" in page, "b@example.org" in page) == (True, True)


def test_an_admin_adds_a_user_and_projects_through_the_api(admin_api):
    new = {"username": "n.ew", "projects": ["vision"], "unix_name": "u7", "email": "n@example.org"}
    assert admin_api.post("/api/v1/users/", new).json().items() >= new.items()
    assert "already exists" in admin_api.post("/api/v1/users/", new).json()["detail"]
    link = admin_api.post("/api/v1/users/n.ew/link/").json()["link"]
    assert user_of_link(link).username == "n.ew"

    refusal = admin_api.post("/api/v1/projects/", {"name": "text", "members": ["n.ew", "nobody"]})
    assert "no user named 'nobody'" in refusal.json()["detail"]
    assert admin_api.post("/api/v1/projects/", {"name": "text"}).status_code == 201
    assert admin_api.post("/api/v1/projects/", {"name": "text"}).status_code == 400
    refusal = admin_api.patch("/api/v1/users/n.ew/", {"default_project": "text"})
    assert "not a member" in refusal.json()["detail"]
    assert admin_api.put("/api/v1/projects/text/members/n.ew/").json()["members"] == ["n.ew"]
    assert "n.ew" not in admin_api.delete("/api/v1/projects/vision/members/n.ew/").json()["members"]
    assert admin_api.get("/api/v1/users/n.ew/").json()["default_project"] == "text"


def test_a_user_who_was_left_with_no_project_submits_to_their_next(admin_api, submit, show):
    admin_api.delete("/api/v1/projects/vision/members/owner/")
    admin_api.put("/api/v1/projects/speech/members/owner/")
    assert show(submit())["project"] == "speech"


def test_the_last_admin_cannot_lock_the_site(admin_api, admin_browser, people):
    admin_api.patch("/api/v1/users/teammate/", {"admin": True, "active": False})
    for change in ({"admin": False}, {"active": False}):
        refusal = admin_api.patch("/api/v1/users/admin/", {**change, "unix_name": "u1"})
        assert "last admin" in refusal.json()["detail"]
    for action in ("save", "disable"):
        page = admin_browser.post(
            f"/users/{people.admin.pk}/", {"action": action, "initial-admin": "True"}
        )
        assert "last admin" in page.text
    assert User.objects.get(username="admin").unix_name == ""

    admin_api.patch("/api/v1/users/teammate/", {"active": True})
    assert admin_api.patch("/api/v1/users/admin/", {"admin": False}).status_code == 200
    assert admin_api.get("/api/v1/users/").status_code == 403


def test_a_demoted_first_admin_no_longer_runs_jobs_as_the_agent(admin_api, node, people):
    Node.objects.update(first_admin=people.admin)
    admin_api.patch("/api/v1/users/admin/", {"admin": True})
    assert Node.objects.get().first_admin == people.admin
    admin_api.patch("/api/v1/users/owner/", {"admin": True})
    admin_api.patch("/api/v1/users/admin/", {"admin": False})
    assert Node.objects.get().first_admin is None


def test_enabling_a_user_again_revives_no_token_link_or_session(api, admin_api, client, people):
    client.force_login(people.owner)
    link = LoginLink.issue(people.owner)
    for active in (False, True):
        admin_api.patch("/api/v1/users/owner/", {"active": active})
    assert api.get("/api/v1/me/").status_code == 401
    assert client.get("/").status_code == 302
    assert user_of_link(link) is None


def test_a_disabled_users_jobs_run_on_or_wait_until_they_are_cancelled(
    submit, node, admin_api, admin_browser, people
):
    def states():
        return [admin_api.get(f"/api/v1/jobs/{job}/").json()["state"] for job in jobs]

    jobs = [submit()]
    node.start_jobs()
    jobs += [submit(), submit()]
    page = f"/users/{people.owner.pk}/"
    admin_browser.post(page, {"action": "disable"})
    node.start_jobs()
    assert states() == ["running", "queued", "queued"]
    node.end(jobs[0])
    node.start_jobs()
    assert states() == ["succeeded", "queued", "queued"]
    assert "disabled" in admin_api.get(f"/api/v1/jobs/{jobs[1]}/").json()["reason"]

    admin_browser.post(page, {"action": "enable"})
    node.start_jobs()
    assert states() == ["succeeded", "running", "queued"]
    assert (
        "Jobs cancelled: 2" in admin_browser.post(page, {"action": "cancel_jobs"}, follow=True).text
    )
    assert states()[2] == "cancelled"


def test_an_admin_needs_only_the_pages_to_take_a_user_in(admin_browser, people):
    form = {"username": "new", "projects": "text, vision", "unix_name": "root"}
    assert "never run as root" in admin_browser.post("/users/", form).text
    assert "A name has" in admin_browser.post("/users/", {"username": "new", "projects": "/"}).text
    page = admin_browser.post("/users/", {**form, "unix_name": "u7", "create": "text"}, follow=True)
    user = user_of_link(re.search(r'id="secret"[^>]*>([^<]+)<', page.text)[1])
    assert (user.username, user.unix_name, user.default_project.name) == ("new", "u7", "text")
    assert "no-store" in page["Cache-Control"]
    assert list(admin_browser.get("/users/?q=u7").context["page"]) == [user]

    change = {"action": "save", "unix_name": "u7", "admin": "on", "default_project": "vision"}
    page = admin_browser.post(f"/users/{people.owner.pk}/", change, follow=True)
    assert "u7 is also the Unix account of new" in page.text
    assert page.context["person"].role == "admin"

    admin_browser.post("/projects/", {"project": "text", "users": "owner teammate"})
    text = Project.objects.get(name="text")
    admin_browser.post(f"/projects/{text.pk}/remove/{user.pk}/")
    assert set(text.members.all()) == {people.owner, people.teammate}
