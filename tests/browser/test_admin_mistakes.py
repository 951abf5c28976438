"""Reloads, pages left open and errors out of view, which only a browser can show."""

from playwright.sync_api import expect

from tests.support.logins import log_in

PHONE = {"width": 390, "height": 700}


def test_a_new_user_is_taken_in_through_reloads_and_sees_a_refused_password(browser, page, stack):
    page.goto("/users/")
    page.get_by_text("Add a user").click()
    page.get_by_label("Name", exact=True).fill("newcomer")
    page.get_by_label("Projects").fill("vision")
    page.get_by_role("button", name="Add, and make a login link").click()
    page.get_by_label("Create the project vision").check()
    page.get_by_role("button", name="Add, and make a login link").click()
    link = page.locator("#secret").inner_text()
    expect(page.get_by_text("No node will run the jobs of newcomer")).to_be_visible()
    page.reload()
    expect(page.locator("#secret")).to_have_count(0)

    theirs = browser.new_page(base_url=stack.url, viewport=PHONE)
    assert theirs.request.get(link).ok, "as a chat does, for its preview"
    log_in(theirs, link)
    expect(theirs).to_have_title("Choose a password · GOGH")
    theirs.goto("/account/")
    for field in theirs.locator("[type=password]").all():
        field.fill("short")
    theirs.get_by_role("button", name="Set password").click()
    expect(theirs.get_by_text("This password is too short")).to_be_in_viewport()

    theirs.get_by_label("Token name").fill("laptop")
    theirs.get_by_role("button", name="Create token").click()
    expect(theirs.locator("#secret")).to_be_in_viewport()
    theirs.reload()
    expect(theirs.get_by_role("button", name="Revoke laptop")).to_have_count(1)
    theirs.close()


def test_a_users_page_that_was_left_open_gives_back_no_admin_rights(page, stack):
    stack.server("user", "add", "deputy", "--admin")
    page.goto("/users/")
    page.get_by_role("link", name="deputy").click()
    page.get_by_label("E-mail address").fill("deputy@example.org")
    stack.server("user", "demote", "deputy")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    expect(page.get_by_label("E-mail address")).to_have_value("deputy@example.org")
    expect(page.get_by_role("checkbox", name="Admin")).not_to_be_checked()
