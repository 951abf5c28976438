"""Exporting a bill from the Energy page."""

import csv

import pytest
from playwright.sync_api import expect

from tests.support.waiting import wait_for


def test_the_csv_from_the_page_has_the_job_as_text_and_adds_up(page, stack):
    stack.gogh("run", "--name", "=1+1", "--", "sleep", "1")
    wait_for(lambda: stack.get("energy/")["jobs_energy_j"], "the job's energy to be booked")
    page.goto("/energy/tariff/")
    page.get_by_label("Price of a kWh").fill("1")
    page.get_by_label("Currency").fill("EUR")
    page.get_by_label("Also apply it to all past energy").check()
    page.get_by_role("button", name="Set the tariff").click()
    page.get_by_role("link", name="Energy and cost").click()
    expect(page.locator("#by-job")).to_contain_text("=1+1")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV by job").click()
    assert download.value.suggested_filename.startswith("energy-by-job-")
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert (rows[0]["job"], rows[0]["currency"], rows[0]["simulated"]) == ("'=1+1", "EUR", "true")
    assert float(rows[0]["energy_kwh"]) == pytest.approx(float(rows[0]["cost"]), abs=1e-8)
    jobs_j = sum(float(row["jobs_kwh"]) for row in rows) * 3.6e6
    assert jobs_j == pytest.approx(stack.get("energy/")["jobs_energy_j"], abs=0.01)
