"""Reloads, pages left open and errors out of view, and putting rows and prices right."""

from playwright.sync_api import expect

from tests.support.logins import log_in
from tests.support.waiting import wait_for

PHONE = {"width": 390, "height": 700}
ROWS = "model,batch_size,gpu_type,throughput,power_w,project\n"
ROWS += "net,8,v100,2100,180,lab-two\nnet,8,k80,4,120,lab-two\n"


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


def test_an_admin_corrects_one_row_and_removes_another(page, stack):
    (stack.home / "rows.csv").write_text(ROWS)
    stack.server("catalog", "import", stack.home / "rows.csv", "--create-projects")
    page.goto("/catalog/?q=lab-two")
    page.get_by_role("link", name="Rows").click()
    page.locator("tr", has_text="2,100").get_by_role("link", name="Correct").click()
    page.get_by_label("Speed (steps/s)").fill("21,5")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("tbody tr").first).to_contain_text("21.5 steps/s")

    page.locator("tr", has_text="k80").get_by_role("checkbox").check()
    page.get_by_role("button", name="Remove the ticked rows").click()
    page.get_by_role("button", name="Remove 1 row").click()
    expect(page.get_by_text("Removed 1 row.")).to_be_visible()
    expect(page.locator("tbody tr")).to_have_count(1)


def test_a_wrong_price_is_questioned_and_can_be_corrected_afterwards(logged_in, stack):
    page = logged_in.new_page()  # The usual tab would count the question's status 400 as an error.
    wait_for(lambda: stack.get("energy/")["total_energy_j"], "some energy to be booked")
    page.goto("/energy/tariff/")
    page.get_by_label("Price of a kWh").fill("21")
    page.get_by_label("Currency").fill("EUR")
    page.get_by_label("Time-of-day bands").fill("Sat 01:00-02:00 0,1\nSun 01:00-02:00 0,1")
    page.get_by_label("Also apply it to all past energy").check()
    page.get_by_role("button", name="Set the tariff").click()
    expect(page.get_by_text("Did you mean 0.21?")).to_be_in_viewport()
    page.get_by_label("The unusual figure is right").check()
    page.get_by_role("button", name="Set the tariff").click()
    expect(page.locator("#in-force")).to_contain_text("21 EUR")

    page.get_by_role("link", name="Correct the tariff").click()
    page.get_by_label("Price of a kWh").press_sequentially("0,")
    page.get_by_label("Reason").fill("Typed in cents")
    page.get_by_role("button", name="Preview the changes").click()
    expect(page.locator("#preview")).to_contain_text("would have 0.21 EUR per kWh")
    page.get_by_role("button", name="Save the correction").click()
    expect(page.locator("#in-force")).to_contain_text("0.21 EUR")
    page.goto("/energy/report/")
    expect(page.locator(".correction")).to_contain_text("Typed in cents")
    expect(page.locator("#by-band")).to_contain_text("× price of a kWh")
