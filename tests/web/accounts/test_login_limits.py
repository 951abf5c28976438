import ipaddress
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.db.models import F
from django.test import Client, RequestFactory

from gogh_web.accounts import addresses, login_limits
from gogh_web.accounts.login_limits import TRIES_PER_ACCOUNT, TRIES_PER_ADDRESS, TRIES_PER_CLIENT
from gogh_web.accounts.models import LoginLink, LoginTry

PASSWORD = "sunflowers in a vase"


@pytest.fixture(autouse=True)
def passwords(people):
    for user in (people.owner, people.outsider):
        user.set_password(PASSWORD)
        user.save()


def log_in(password, name="owner", address="192.0.2.1", browser=None):
    form = {"username": name, "password": password}
    return (browser or Client()).post("/login/", form, REMOTE_ADDR=address)


def guess_from_many_addresses():
    return {log_in("x", address=f"198.51.100.{n}").status_code for n in range(TRIES_PER_ACCOUNT)}


@pytest.mark.parametrize(("name", "afterwards"), [("owner", 302), ("nobody", 200)])
def test_guessing_is_stopped_for_a_while_whether_the_account_exists_or_not(name, afterwards):
    assert {log_in("wrong", name).status_code for _ in range(TRIES_PER_CLIENT)} == {200}
    refused = log_in(PASSWORD, f" {name} ")
    assert refused.status_code == 429
    assert "Too many failed logins. Try again in 15 minutes" in refused.text
    assert 840 < int(refused["Retry-After"]) <= 900
    assert log_in(PASSWORD, name, address="192.0.2.2").status_code == afterwards
    assert name not in repr(list(LoginTry.objects.values()))

    LoginTry.objects.update(at=F("at") - login_limits.WINDOW / 2)
    assert {log_in("wrong", name).status_code for _ in range(TRIES_PER_CLIENT)} == {429}
    LoginTry.objects.update(at=F("at") - login_limits.WINDOW / 2)
    assert log_in(PASSWORD, name).status_code == afterwards


def test_right_passwords_use_nothing_up():
    assert {log_in(PASSWORD).status_code for _ in range(TRIES_PER_CLIENT + 1)} == {302}


def test_one_address_cannot_try_every_account():
    assert {log_in("wrong", f"user{n}").status_code for n in range(TRIES_PER_ADDRESS)} == {200}
    assert log_in(PASSWORD).status_code == 429
    assert log_in(PASSWORD, address="192.0.2.2").status_code == 302


def test_strangers_close_an_account_to_new_browsers_but_not_to_its_user(people):
    usual, strangers, by_link = Client(), Client(), Client()
    log_in(PASSWORD, browser=usual)
    log_in(PASSWORD, "outsider", browser=strangers)
    usual.post("/logout/")
    assert guess_from_many_addresses() == {200}
    assert log_in(PASSWORD).status_code == log_in(PASSWORD, browser=strangers).status_code == 429

    assert log_in(PASSWORD, browser=usual).status_code == 302
    assert by_link.post(LoginLink.issue(people.owner)).status_code == 302
    assert log_in(PASSWORD, browser=by_link).status_code == 302
    statuses = [log_in("wrong", browser=usual).status_code for _ in range(TRIES_PER_CLIENT + 1)]
    assert statuses == [200] * TRIES_PER_CLIENT + [429]


def test_guesses_made_at_once_do_not_slip_past_the_limit():
    def guess(_):
        try:
            return log_in("wrong").status_code
        finally:
            connection.close()

    with ThreadPoolExecutor(12) as pool:
        statuses = list(pool.map(guess, range(24)))
    assert set(statuses) <= {200, 429}
    assert statuses.count(200) <= TRIES_PER_CLIENT


def test_a_forwarded_address_is_believed_only_from_a_trusted_proxy(settings):
    def address(peer, forwarded=""):
        request = RequestFactory().get("/", REMOTE_ADDR=peer, HTTP_X_FORWARDED_FOR=forwarded)
        return addresses.client_address(request)

    assert address("10.0.0.1", "192.0.2.1") == "10.0.0.1"
    settings.TRUSTED_PROXIES = [ipaddress.ip_network("10.0.0.0/24")]
    assert address("10.0.0.1", "made up, 203.0.113.9, 192.0.2.1, 10.0.0.2") == "192.0.2.1"
    assert address("::ffff:10.0.0.1", "192.0.2.1:4711") == "192.0.2.1"
    assert address("192.0.2.7", "192.0.2.1") == "192.0.2.7"
    assert address("10.0.0.1") == address("10.0.0.1", "192.0.2.1, unknown") == "10.0.0.1"
    assert address("2001:db8::1") == address("10.0.0.1", "[2001:db8::2]:443") == "2001:db8::/64"
