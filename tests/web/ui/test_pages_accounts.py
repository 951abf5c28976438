import re

from django.test import Client
from django.utils import timezone

from gogh_web.accounts.models import ApiToken, LoginLink
from gogh_web.cluster.models import Node

PASSWORD = "sunflowers in a vase"


def test_a_link_logs_in_once_and_then_says_how_to_get_another(client, people):
    link = LoginLink.issue(people.owner)
    assert client.get(link)["Referrer-Policy"] == "same-origin"
    assert client.post(link).status_code == 302
    assert client.get("/").status_code == 200
    assert client.get(link)["Location"] == "/", "whoever is logged in just goes on"

    for again in (Client().get(link), Client().post(link)):
        assert (again.status_code, "gogh-server user link NAME" in again.text) == (410, True)


def test_an_expired_link_logs_nobody_in(client, people):
    link = LoginLink.issue(people.owner)
    LoginLink.objects.update(expires_at=timezone.now())
    assert (client.get(link).status_code, client.post(link).status_code) == (410, 410)
    assert client.get("/").status_code == 302


def test_a_preview_of_a_link_neither_uses_it_up_nor_logs_in(client, people):
    link = LoginLink.issue(people.owner)
    assert client.head(link).status_code == 200
    assert "Log in as owner" in client.get(link).text
    assert client.get("/").status_code == 302
    assert Client(enforce_csrf_checks=True).post(link).status_code == 403
    assert client.post(link).status_code == 302


def test_a_link_leads_to_choosing_a_password_except_for_the_admin_of_up(client, people, node):
    Node.objects.update(first_admin=people.admin)
    assert client.post(LoginLink.issue(people.admin)).url == "/"
    asked = client.post(LoginLink.issue(people.owner)).url
    assert "Choose a password" in client.get(asked).text
    assert "too short" in client.post(asked, {"new_password1": "x", "new_password2": "x"}).text
    assert client.post(asked, {"new_password1": PASSWORD, "new_password2": PASSWORD}).url == "/"
    assert Client().login(username="owner", password=PASSWORD)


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
    client.post(LoginLink.issue(people.owner))
    form = {"action": "password", "new_password1": PASSWORD, "new_password2": PASSWORD}
    assert client.post("/account/", form).status_code == 302
    assert client.post("/account/", form).context["password_form"].errors["old_password"]


def test_a_token_is_shown_once_and_works_until_its_owner_revokes_it(client, people):
    client.force_login(people.owner)
    made = client.post("/account/", {"action": "token", "name": "laptop"})
    assert 'id="secret"' not in client.get(made.url, headers={"X-Refresh": "1"}).text
    page = client.get(made.url)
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
