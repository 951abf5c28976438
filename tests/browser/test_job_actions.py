"""From a pasted command to an array, whose failed tasks are resubmitted and then cancelled."""

from playwright.sync_api import expect

PASTED = (
    "$ echo task \\\r\n  $GOGH_ARRAY_INDEX \\ \r\n  | tr a-z A-Z &&\r\n"
    "test $GOGH_ARRAY_INDEX = 1 || { test $GOGH_JOB_ID -gt 3 && sleep 300; }"
)


def confirm(page, button):
    """Clicks it, accepts its question, and returns that."""
    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    with page.expect_navigation():
        page.get_by_role("button", name=button).click()
    return asked[0]


def test_a_pasted_array_is_run_resubmitted_and_cancelled(page, stack):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto("/jobs/new/")
    page.evaluate("text => navigator.clipboard.writeText(text)", PASTED)
    page.get_by_label("Command").press("Control+v")
    expect(page.locator("#matching")).to_contain_text("$GOGH_ARRAY_INDEX would be empty")
    page.get_by_text("More options", exact=True).click()
    page.get_by_text("Arrays, dependencies and retries").click()
    page.get_by_label("Array", exact=True).fill("0-2%2")
    expect(page.locator("#in-bash")).to_be_visible()
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("button", name="Resubmit its failed tasks (2)")).to_be_visible()

    page.goto("/jobs/?q=1_2")
    page.locator("#job-3 .name a").click()
    with page.expect_download() as log:
        page.get_by_role("link", name="Download the whole log").click()
    assert (log.value.suggested_filename, log.value.path().read_text()) == (
        "gogh-1_2.log",
        "TASK 2\n",
    )

    page.goto("/jobs/?q=1")
    page.get_by_label("Select array 1").check()
    assert confirm(page, "Resubmit selected failed") == "Resubmit 2 failed jobs?"
    assert stack.get("jobs/4/")["array"] == "0,2%2"
    page.goto("/jobs/?q=4")
    page.get_by_label("Select array 4").check()
    assert confirm(page, "Cancel selected") == "Cancel 2 jobs? This cannot be undone."
    expect(page.locator("#array-4")).to_contain_text("2 cancelled")


def test_enter_submits_a_command_unless_its_line_is_continued(page):
    page.goto("/jobs/new/")
    page.keyboard.type("echo a \\\n  b")
    expect(page.locator("#submit-line")).to_contain_text("-- echo a b")
    page.get_by_label("Command").fill("echo c")
    page.keyboard.press("Enter")
    expect(page.locator("code.block")).to_have_text("echo c")
