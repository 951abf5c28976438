import re

from django.test import Client
from django.utils import timezone

from gogh_web.accounts.models import ApiToken, LoginLink
from gogh_web.cluster.models import Node

PASSWORD = "sunflowers in a vase"


def test_a_link_logs_in_once_and_then_says_how_to_get_another(client, people):
    link = LoginLink.issue(people.owner)
    first = client.get(link)
    assert (first["Location"], first["Referrer-Policy"]) == ("/", "no-referrer")
    assert client.get("/").status_code == 200
    assert client.get(link)["Location"] == "/", "whoever is logged in just goes on"

    again = Client().get(link)
    assert (again.status_code, again["Referrer-Policy"]) == (410, "no-referrer")
    assert "gogh-server user link NAME" in again.text


def test_an_expired_link_logs_nobody_in(client, people):
    link = LoginLink.issue(people.owner)
    LoginLink.objects.update(expires_at=timezone.now())
    assert client.get(link).status_code == 410
    assert client.get("/").status_code == 302


def test_a_link_checker_does_not_use_the_link_up(client, people):
    link = LoginLink.issue(people.owner)
    client.head(link)
    assert client.get(link).status_code == 302


def test_a_first_password_needs_no_old_one_but_a_change_does(client, people):
    def set_password(password, **old):
        fields = {"new_password1": password, "new_password2": password, **old}
        return client.post("/account/", {"action": "password", **fields})

    client.force_login(people.owner)
    assert "too short" in set_password("x1").text
    assert set_password(PASSWORD).status_code == 302
    assert set_password("another long phrase").context["password_form"].errors["old_password"]
    assert set_password("another long phrase", old_password=PASSWORD).status_code == 302

    client.post("/logout/")
    assert client.get("/").status_code == 302
    assert client.post("/login/", {"username": "owner", "password": PASSWORD}).status_code == 200
    client.post("/login/", {"username": "owner", "password": "another long phrase"})
    assert client.get("/").status_code == 200


def test_a_link_lets_a_forgotten_password_be_replaced_once(client, people):
    people.owner.set_password("long forgotten")
    people.owner.save()
    client.get(LoginLink.issue(people.owner))
    form = {"action": "password", "new_password1": PASSWORD, "new_password2": PASSWORD}
    assert client.post("/account/", form).status_code == 302
    assert client.post("/account/", form).context["password_form"].errors["old_password"]


def test_a_token_is_shown_once_and_works_until_its_owner_revokes_it(client, people):
    client.force_login(people.owner)
    page = client.post("/account/", {"action": "token", "name": "laptop"})
    secret = re.search(r'id="secret"[^>]*>([^<]+)<', page.text)[1]
    assert "no-store" in page["Cache-Control"]
    assert "gogh login http://testserver" in page.text
    assert secret not in client.get("/account/").text
    revoke = f"/account/tokens/{ApiToken.find(secret).pk}/revoke/"

    client.force_login(people.admin)
    assert client.post(revoke).status_code == 404
    assert ApiToken.find(secret).user == people.owner
    client.force_login(people.owner)
    client.post(revoke)
    assert ApiToken.find(secret) is None


def test_a_form_without_its_csrf_token_changes_nothing(people):
    client = Client(enforce_csrf_checks=True)
    client.force_login(people.owner)
    page = client.post("/account/", {"action": "token", "name": "laptop"})
    assert (page.status_code, "The form has expired" in page.text) == (403, True)
    assert not ApiToken.objects.exists()


def test_the_first_admin_is_told_that_their_jobs_need_no_unix_account(client, people, node):
    Node.objects.update(first_admin=people.admin)
    for person, is_told in [(people.admin, True), (people.owner, False)]:
        client.force_login(person)
        assert ("under the Unix account that started" in client.get("/account/").text) == is_told
