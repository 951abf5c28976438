import csv
import shlex
import sys

from playwright.sync_api import expect

NAME = "<b>bold</b> & <i>"
TRAINING = (
    "import time, tqdm; print('\\x1b[31m<b>red</b>\\x1b[0m', flush=True); "
    "[time.sleep(0.02) for _ in tqdm.trange(100000)]"
)
PAGES = ["/", "/placements/", "/jobs/", "/jobs/new/", "/energy/", "/predictions/", "/account/"]
PHONE = {"width": 360, "height": 740}
LABEL = "cell => getComputedStyle(cell, '::before').content"


def test_a_job_is_estimated_submitted_watched_and_cancelled(page, stack):
    page.goto("/")
    page.get_by_role("link", name="New job").click()
    page.get_by_label("Command").fill(shlex.join([sys.executable, "-c", TRAINING]))
    expect(page.locator("#estimate")).to_contain_text("rough guess")
    page.get_by_text("More options", exact=True).click()
    page.get_by_label("Name", exact=True).fill(NAME)
    page.get_by_label("Total work").fill("100000")
    expect(page.locator("#estimate td", has_text="kWh")).to_have_count(2)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copied")).to_have_text("Copied.")
    copied = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert copied[:6] == ["gogh", "submit", "--total-work", "100000", "--name", NAME]
    assert copied[-1] == TRAINING
    page.get_by_role("button", name="Submit").dblclick()

    expect(page.locator("h1")).to_contain_text(NAME)
    job_url = page.url
    cancel = page.get_by_role("button", name="Cancel job")
    cancel.focus()
    page.locator("code.block").evaluate("command => getSelection().selectAllChildren(command)")
    expect(page.locator("#summary")).to_contain_text("of steady running")
    expect(page.locator("#log div")).to_have_count(2)
    expect(page.locator("#log div").first).to_have_text("<b>red</b>")
    expect(page.locator("#log div").last).to_contain_text("it/s")
    expect(page.locator("#summary")).to_contain_text("Expected end")
    expect(cancel).to_be_focused()
    assert "tqdm.trange" in page.evaluate("getSelection().toString()")
    assert stack.get("jobs/")["count"] == 1

    page.goto("/placements/")
    expect(page.locator("#timeline .bartext")).to_have_text(NAME)
    page.goto(job_url)
    page.once("dialog", lambda dialog: dialog.accept())
    cancel.click()
    expect(page.locator("h1 .state")).to_have_text("cancelled")
    expect(page.locator("#log-status")).to_have_text("The output has ended.")
    expect(page.locator("#power-plot .main-svg").first).to_be_visible()

    page.goto("/jobs/?state=cancelled")
    with page.expect_download() as export:
        page.get_by_role("link", name="Export CSV").click()
    (row,) = csv.DictReader(export.value.path().read_text("utf-8-sig").splitlines())
    assert (row["name"], row["state"], row["energy_origin"]) == (NAME, "cancelled", "simulated")

    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    figures = 0
    for path in [*PAGES, job_url]:
        page.goto(path)
        drawn = page.locator(".plot:has(.main-svg)")
        expect(drawn).to_have_count(page.locator(".plot").count())
        figures += drawn.count()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
    assert figures >= 5


def test_a_list_gains_rows_without_losing_focus_and_rests_while_hidden(page, stack):
    first = stack.submit(["true"], name="first")
    page.clock.install()
    page.goto("/jobs/")
    link = page.locator(f"#job-{first} a")
    link.focus()
    refreshes = []
    page.on("request", lambda request: refreshes.append(request.url))
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    second = stack.submit(["true"], name="second")
    page.clock.run_for(60_000)
    assert refreshes == []

    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("tbody tr").first).to_have_id(f"job-{second}")
    expect(link).to_be_focused()


def test_a_ticked_array_stays_ticked_as_the_list_changes_and_is_cancelled_whole(page, stack):
    array = stack.submit(["true"], array="0-999", held=True)
    page.clock.install()
    page.goto("/jobs/")
    page.get_by_label(f"Select array {array}").check()
    spared = stack.submit(["true"], held=True)
    page.clock.run_for(5000)
    expect(page.locator("tbody tr").first).to_have_id(f"job-{spared}")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel selected").click()
    expect(page.locator(f"#array-{array}")).to_contain_text("1,000 cancelled")
    expect(page.locator(f"#job-{spared}")).to_contain_text("held")


def test_a_filtered_list_is_sorted_ticked_whole_and_released(page, stack):
    jobs = [stack.submit(["true"], name=f"pick {letter}", held=True) for letter in "ba"]
    spared = stack.submit(["true"], held=True)
    page.goto("/jobs/")
    page.get_by_label("Search").fill("pick")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Name", exact=True).click()
    expect(page).to_have_url(f"{stack.url}/jobs/?q=pick&sort=name")
    expect(page.locator("tbody .name")).to_have_text(["pick a", "pick b"])
    page.get_by_label("All on this page").check()
    page.get_by_role("button", name="Release").click()
    expect(page.locator(".notice")).to_have_text("Released 2 jobs.")
    assert [stack.get(f"jobs/{job}/")["held"] for job in (*jobs, spared)] == [False, False, True]


def test_a_refused_field_is_unfolded_and_the_form_needs_no_javascript(page, browser, stack):
    page.goto("/jobs/new/")
    page.get_by_label("Command").fill("true")
    page.get_by_label("Retries", exact=True).evaluate("field => { field.value = '1.5'; }")
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_label("Retries", exact=True)).to_be_focused()

    session = page.context.storage_state()
    with browser.new_context(storage_state=session, java_script_enabled=False) as plain:
        tab = plain.new_page()
        tab.goto(f"{stack.url}/jobs/new/")
        tab.get_by_label("Command").fill("echo 'a b'")
        tab.get_by_role("button", name="Estimate").click()
        expect(tab.locator("#submit-line")).to_contain_text("-- echo 'a b'")
        tab.get_by_role("button", name="Submit").click()
        expect(tab.locator("h1")).to_contain_text("echo")


def test_the_log_draws_progress_bars_as_a_terminal_would_in_bounded_space(page):
    def screen(*pieces):
        return page.evaluate(
            """async (pieces) => {
                const terminal = new (await import("/static/terminal.js")).Terminal();
                pieces.forEach((piece) => terminal.write(piece));
                return terminal.lines.map((line) => line.text);
            }""",
            list(pieces),
        )

    page.goto("/account/")
    assert screen("a\r\n 10%\r 2", "0%") == ["a", " 20%"]
    assert screen("\router 0\n\rinner 0\x1b[A", "\n\rinner 1\x1b[A\router 1") == [
        "outer 1",
        "inner 1",
    ]
    assert screen("\x1b", "[1;3", "2mgreen\x1b[0m\x1b]0;ti", "tle\x07!") == ["green!"]
    assert screen("a long line\r\x1b[Kshort 1\b2") == ["short 2"]
    flood = screen("line\n" * 50_000, "x" * 100_000)
    assert (len(flood), max(map(len, flood))) == (2000, 2000)


def test_a_phone_keeps_the_estimates_labels(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("/jobs/new/")
    page.get_by_label("Total work").fill("1000")
    page.get_by_label("Command", exact=True).fill("python train.py")
    expect(page.locator("#choice")).to_contain_text("It would start now on")
    row = page.locator("#estimate tr.continued", has_text="v100")
    expect(row.locator("td.number")).to_have_count(4)
    labels = [cell.evaluate(LABEL).strip('" ') for cell in row.locator("td.number").all()]
    assert labels == ["duration", "energy", "speed", "GPU power"]


def test_an_admin_on_a_phone_reaches_everything_without_scrolling_sideways(page):
    page.set_viewport_size(PHONE)
    page.goto("/users/")
    page.get_by_text("Add a user").click()
    page.locator("[name=username]").fill("a_name_too_long_for_one_line_of_a_phone_with_no_break")
    page.get_by_role("button", name="Add, and make a login link").click()
    page.get_by_role("link", name="Shares and quota").click()
    page.get_by_label("Quota").fill("2")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("Saved")
    for path in ["/shares/", "/users/", "/projects/", "/audit/", "/nodes/"]:
        page.goto(path)
        edges = page.locator("a, button").evaluate_all(
            "controls => controls.map(control => control.getBoundingClientRect().right)"
        )
        assert max(edges) <= PHONE["width"], path
