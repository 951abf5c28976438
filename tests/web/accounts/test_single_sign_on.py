import socket
from urllib.parse import parse_qs, urlsplit

import pytest
from django.test import Client

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.models import SsoIdentity, User
from gogh_web.operations import user_admin
from tests.web.openid.provider import running_provider

RETURN_URL = "http://localhost/login/sso/return/"
DISCOVERY = "/.well-known/openid-configuration"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with running_provider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture
def provider(running, settings):
    running.reset()
    for name, value in running.register(RETURN_URL).items():
        setattr(settings, name, value)
    return running


@pytest.fixture
def connected(provider, people):
    SsoIdentity.objects.create(user=people.owner, issuer=provider.url, subject="id-1")


def new_browser(user=None):
    browser = Client(headers={"Host": "localhost"})
    if user:
        browser.force_login(user)
    return browser


def way_back(provider, browser, subject, start="/login/sso/", **form):
    return provider.log_in(browser.post(start, form)["Location"], subject)


def sign_on(provider, subject, **form):
    """The last answer, and who is then logged in."""
    browser = new_browser()
    return browser.get(way_back(provider, browser, subject, **form)), name_in(browser)


def connect(provider, user, subject):
    browser = new_browser(user)
    return browser.get(way_back(provider, browser, subject, "/account/sso/connect/"))


def name_in(browser):
    return browser.get("/api/v1/me/").json().get("username")


def test_a_user_connects_an_identity_and_logs_in_with_it_until_it_is_disconnected(provider, people):
    assert "Use single sign-on" in new_browser().get("/login/").text
    assert connect(provider, people.owner, "id-1")["Location"] == "/account/"
    answer, name = sign_on(provider, "id-1", next="/jobs/")
    assert (answer["Location"], name) == ("/jobs/", "owner")
    assert sign_on(provider, "id-1", next="//elsewhere.invalid/")[0]["Location"] == "/"

    new_browser(people.owner).post("/account/", {"action": "disconnect"})
    assert sign_on(provider, "id-1")[1] is None
    actions = list(AuditEntry.objects.values_list("action", flat=True))
    assert actions == ["user.disconnect_sso", "user.connect_sso"]


def test_an_identity_has_one_account_and_an_account_one_identity(provider, people, connected):
    assert connect(provider, people.teammate, "id-1").status_code == 403
    assert connect(provider, people.owner, "id-2").status_code == 403
    assert SsoIdentity.objects.get().user == people.owner


@pytest.mark.parametrize("new_users", ["none", "all"])
def test_a_name_or_address_takes_over_no_account_or_project(provider, people, settings, new_users):
    settings.OIDC_NEW_USERS = new_users
    user_admin.set_email(None, people.admin, "admin@example.org")
    for name in ("admin", "Admin", "\N{CYRILLIC SMALL LETTER A}dmin", "vision", "", "a b", "a\0"):
        claims = {"preferred_username": name, "email": "admin@example.org", "email_verified": True}
        provider.knows("admin", **claims)
        answer, logged_in = sign_on(provider, "admin")
        assert (answer.status_code, logged_in) == (403, None)
        assert "connect single sign-on on your account page" in answer.text
    assert User.objects.count() == 4


@pytest.mark.parametrize("verified", [True, False])
def test_a_new_account_gets_no_rights_and_only_a_verified_address(provider, settings, verified):
    settings.OIDC_NEW_USERS = "all"
    claims = {"email": "new@example.org", "email_verified": verified, "groups": ["admin"]}
    provider.knows("id-3", preferred_username="new", unix_name="new", admin=True, **claims)
    assert sign_on(provider, "id-3")[1] == "new"
    user = User.objects.get()
    assert (user.role, user.unix_name, user.has_usable_password()) == ("user", "", False)
    assert user.email == ("new@example.org" if verified else "")

    provider.knows("id-3", preferred_username="renamed")
    assert sign_on(provider, "id-3")[1] == "new"


def test_a_new_account_can_be_made_to_wait_for_an_admin(provider, settings):
    settings.OIDC_NEW_USERS = "approved"
    provider.alters("/userinfo/", preferred_username="new")
    answer, name = sign_on(provider, "id-4")
    assert (answer.status_code, name, "Ask an admin" in answer.text) == (403, None, True)
    user_admin.set_active(None, User.objects.get(), True)
    assert sign_on(provider, "id-4")[1] == "new"


def test_the_same_subject_at_another_issuer_is_someone_else(provider, connected):
    SsoIdentity.objects.update(issuer="https://earlier.invalid")
    assert sign_on(provider, "id-1")[1] is None


def test_an_id_token_must_be_signed_fresh_and_meant_for_this_login(provider, connected):
    def refusal():
        answer, name = sign_on(provider, "id-1")
        assert (answer.status_code, name) == (502, None)
        return answer.context["cause"]

    provider.reissues()
    assert sign_on(provider, "id-1")[1] == "owner", "signing it again is no fault"
    for claim, value in {"iss": "https://other.invalid", "aud": "other", "nonce": "old"}.items():
        provider.reissues(**{claim: value})
        assert f"'{claim}'" in refusal()
    provider.reissues(exp=1_000_000)
    assert "expired" in refusal()
    provider.reissues("stranger")
    assert "bad_signature" in refusal()
    provider.reissues("nobody")
    assert "algorithm" in refusal()
    provider.reset()
    provider.alters("/token/", id_token=None, userinfo={"sub": "id-1"})
    assert "no ID token" in refusal()


def test_an_answer_works_once_and_only_in_the_browser_that_asked(provider, people, connected):
    browser, other = new_browser(), new_browser(people.teammate)
    back = way_back(provider, browser, "id-1")
    assert new_browser().get(back).status_code == 400
    others_start = other.post("/account/sso/connect/")["Location"]
    assert other.get(back).status_code == 400

    state, code = (parse_qs(urlsplit(url).query) for url in (others_start, back))
    mixed = other.get(RETURN_URL, {"state": state["state"], "code": code["code"]})
    assert "invalid_grant" in mixed.text, "the code is bound to the first browser's verifier"
    assert name_in(other) == "teammate"

    assert (browser.get(back).status_code, name_in(browser)) == (302, "owner")
    assert browser.get(back).status_code == 400


def test_a_refusal_at_the_provider_is_shown_as_text(provider):
    browser = new_browser()
    state = parse_qs(urlsplit(browser.post("/login/sso/")["Location"]).query)["state"]
    refusal = {"state": state, "error": "access_denied", "error_description": "<b>no</b>"}
    answer = browser.get(RETURN_URL, refusal)
    assert (answer.status_code, "&lt;b&gt;no" in answer.text) == (403, True)


def test_a_provider_that_takes_the_secret_only_in_the_body_works(provider, connected):
    provider.tell(refuses_basic=True)
    provider.alters(DISCOVERY, token_endpoint_auth_methods_supported=["client_secret_post"])
    assert sign_on(provider, "id-1")[1] == "owner"


def test_a_provider_that_is_away_or_set_up_wrongly_is_named(provider, connected, settings):
    settings.OIDC_CLIENT_SECRET = "wrong"
    assert "invalid_client" in sign_on(provider, "id-1")[0].text

    provider.alters(DISCOVERY, issuer="https://other.invalid")
    assert "does not match" in new_browser().post("/login/sso/").text
    provider.alters(DISCOVERY, jwks_uri="http://keys.invalid")
    assert "jwks_uri is not an https address" in new_browser().post("/login/sso/").text

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        settings.OIDC_ISSUER = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        answer = new_browser().post("/login/sso/")
    assert (answer.status_code, "could not be reached" in answer.text) == (502, True)
