"""Real Chromium, logged in to a real `gogh-server up`."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.logins import log_in
from tests.support.needs import program
from tests.support.stack import EmbeddedStack

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
WITHOUT_GPU = ["--disable-gpu", "--disable-software-rasterizer"]
PATIENCE_MS = 30_000


@pytest.fixture(scope="module")
def browser():
    # Not for the session: while Playwright's event loop runs, Django refuses to query.
    # The shell is Chromium without its own windows, which take half of a test's time.
    path = shutil.which("chromium-headless-shell") or program("chromium")
    with sync_playwright() as playwright:
        expect.set_options(timeout=PATIENCE_MS)
        yield playwright.chromium.launch(executable_path=path, args=QUIET + WITHOUT_GPU)


@pytest.fixture(scope="module")
def stack(browser, tmp_path_factory):
    with EmbeddedStack(tmp_path_factory.mktemp("home")) as running:
        yield running


@pytest.fixture(scope="module")
def logged_in(browser, stack):
    context = browser.new_context(base_url=stack.url)
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    log_in(page, stack.login_link)
    expect(page).to_have_title("Overview · GOGH")
    page.close()
    return context


@pytest.fixture
def page(logged_in, stack):
    """A tab that must see no console error and ask no other host for anything."""
    tab = logged_in.new_page()
    messages, errors, requests = [], [], []
    tab.on("console", lambda message: messages.append(message))
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("request", lambda request: requests.append(request.url))
    yield tab
    tab.close()
    assert errors + [message.text for message in messages if message.type == "error"] == []
    assert [url for url in requests if not url.startswith(f"{stack.url}/")] == []
