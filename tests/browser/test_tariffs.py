"""A price of 21 for 0.21, from the question about it to the corrected report."""

from playwright.sync_api import expect

from tests.support.waiting import wait_for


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
