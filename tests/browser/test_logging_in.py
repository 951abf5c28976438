"""Taking a user in and signing on, in Chromium, which enforces the pages' security policy."""

import re
import socket

import pytest
from playwright.sync_api import expect

from tests.support.logins import log_in
from tests.support.stack import BIN, Stack, free_port
from tests.support.waiting import wait_for
from tests.web.openid.provider import running_provider


class WebOnly(Stack):
    def __init__(self, home, provider):
        self.port = free_port()
        # The provider is at 127.0.0.1, so to the browser the way back is from another site.
        url = f"http://localhost:{self.port}"
        client = provider.register(f"{url}/login/sso/return/")
        environment = {f"GOGH_{name}": value for name, value in client.items()}
        super().__init__(home, {**environment, "GOGH_PUBLIC_URL": url})
        self.url = url

    def start(self):
        self.login_link = self.server("user", "add", "admin", "--admin").stdout.strip()
        self.spawn("web", BIN / "gogh-server", "web", "--bind", f"127.0.0.1:{self.port}")
        wait_for(self.listens, "the web server to listen", 60)

    def listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture
def site(tmp_path):
    with running_provider(tmp_path) as provider, WebOnly(tmp_path / "home", provider) as running:
        yield running


def test_an_admin_adds_a_user_who_connects_single_sign_on_and_logs_in_with_it(browser, site):
    page = browser.new_page(base_url=site.url)
    console = []
    page.on("console", lambda message: console.append(message.text))
    log_in(page, site.login_link)
    page.get_by_role("link", name="Admin", exact=True).click()
    page.get_by_role("link", name="Users", exact=True).click()
    page.get_by_text("Add a user").click()
    page.get_by_label("Name", exact=True).fill("newcomer")
    page.get_by_label("Unix account").fill("u1042")
    page.get_by_role("button", name="Add, and make a login link").click()
    log_in(page, page.locator("#secret").inner_text())

    def log_in_at_the_provider():
        page.locator("[name=subject]").fill("id-1")
        page.get_by_role("button", name="Go on").click()

    page.get_by_role("button", name="Use single sign-on instead").click()
    log_in_at_the_provider()
    expect(page.get_by_text("You can now log in by single sign-on.")).to_be_visible()

    page.context.clear_cookies()
    page.goto("/account/")
    page.get_by_role("button", name="Use single sign-on").click()
    log_in_at_the_provider()
    expect(page.get_by_role("heading", level=1)).to_have_text(re.compile("^newcomer"))
    expect(page.get_by_text("u1042")).to_be_visible()
    assert [line for line in console if "Content Security Policy" in line] == []
    page.close()
