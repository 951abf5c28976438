"""What a researcher is told of a script's saving, and of a job that left its GPU unused."""

import sys

from playwright.sync_api import expect

from tests.support.waiting import wait_for

SCRIPT = """
import time
for step in range(1, 121):
    time.sleep(0.05)
    print(f"step {step}/120", flush=True)
"""


def saving_of(stack, job_id):
    row = next((row for row in stack.get("energy/")["jobs"] if row["id"] == job_id), {})
    return row.get("saved_j") is not None and row


def test_a_saving_is_revised_once_the_other_type_is_measured(page, stack, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, str(tmp_path / "train.py")]
    first = stack.submit(command)
    sleeper = stack.submit(["sleep", "4"])
    own_type = stack.wait_for_state(first)["attempts"][0]["gpu_type"]
    guessed = wait_for(lambda: saving_of(stack, first), "a saving")
    assert guessed["saved_low_j"] <= 0 < guessed["saved_high_j"]
    page.goto(f"/jobs/{first}/")
    expect(page.locator("#saving")).to_contain_text("than with default placement")

    others = {gpu["gpu_type"] for node in stack.get("nodes/")["results"] for gpu in node["gpus"]}
    for job in [stack.submit(command, gpu_types=[name]) for name in others - {own_type}]:
        stack.wait_for_state(job)

    def width_j(row):
        return row["saved_high_j"] - row["saved_low_j"]

    wait_for(lambda: width_j(saving_of(stack, first)) < width_j(guessed) / 2, "a narrower range")
    page.goto(f"/jobs/{sleeper}/")
    expect(page.locator("main")).to_contain_text("It never used its GPU")
    expect(page.locator("#saving")).to_have_count(0)
