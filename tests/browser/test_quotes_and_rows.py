"""The quote on a phone, and putting Catalog rows right, in a real browser."""

from playwright.sync_api import expect

ROWS = "model,batch_size,gpu_type,throughput,power_w,project\n"
ROWS += "net,8,v100,2100,180,lab-two\nnet,8,k80,4,120,lab-two\n"
LABEL = "cell => getComputedStyle(cell, '::before').content"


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
