"""The Trainer and Lightning go through a real move, as they come and with the manual's recipes.

Their steps are slow in the first attempt, so that all are under way when the urgent job comes. So
are the first of the second, since a jump in a count can be told from steps only at a like speed.
"""

import re
from pathlib import Path

import pytest

from tests.support.needs import variable
from tests.support.stack import EmbeddedStack
from tests.support.waiting import wait_for

pytestmark = pytest.mark.timeout(600)

CHECKOUT = Path(__file__).parents[2]
MANUAL = CHECKOUT / "docs/checkpoints.md"
STEPS = 600
PACE = """
import itertools, os, time
taken = itertools.count()
def pace(step):
    time.sleep(0.3 if os.environ["GOGH_ATTEMPT"] == "1" or next(taken) < 15 else 0.002)
    with open("steps", "a") as steps:
        print(step, file=steps)
"""
TRAINER = f"""
import torch
from transformers import Trainer, TrainingArguments
class Model(torch.nn.Linear):
    def forward(self, x):
        pace(trainer.state.global_step)
        return {{"loss": super().forward(x).square().mean()}}
model, dataset = Model(4, 1), [{{"x": torch.rand(4)}} for _ in range(800)]
args = TrainingArguments("out", max_steps={STEPS})
"""
LIGHTNING = f"""
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch):
        pace(self.global_step)
        return self.layer(batch).square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)
model, loader, epochs = Model(), torch.utils.data.DataLoader(torch.rand(15, 4)), {STEPS // 15}
"""


def recipe(heading):
    return re.search(rf"### {heading}\n.*?```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]


PROGRAMS = {
    "trainer": TRAINER + recipe("The Hugging Face Trainer"),
    "lightning": LIGHTNING + recipe("Lightning"),
    "stock_trainer": TRAINER + "(trainer := Trainer(model, args, train_dataset=dataset)).train()",
    "stock_lightning": LIGHTNING + "lightning.Trainer(max_epochs=epochs).fit(model, loader)",
}


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """Each program's job, its events, and the steps that it took."""
    environment = variable("GOGH_TEST_PROGRAMS", "a virtual environment with requirements.txt")
    python, home = Path(environment).absolute() / "bin/python", tmp_path_factory.mktemp("moves")
    with EmbeddedStack(home / "site", "--idle", "--gpus", f"v100={len(PROGRAMS)}") as stack:
        ids = {}
        for name, code in PROGRAMS.items():
            (folder := home / name).mkdir()
            (folder / f"run_{name}.py").write_text(f"{PACE}{code}\nopen('result', 'x')\n")
            options = {"checkpointable": True, "may_share": False, "directory": str(folder)}
            options["environment"] = {"PYTHONPATH": str(CHECKOUT / "agents")}
            ids[name] = stack.submit([str(python), f"run_{name}.py"], **options)

        def are_under_way():
            jobs = [stack.get(f"jobs/{job_id}/") for job_id in ids.values()]
            assert not (ended := [job for job in jobs if job["ended_at"]]), stack.log(
                ended[0]["id"]
            )
            return all((job["work_done"] or 0) > 20 for job in jobs)

        wait_for(are_under_way, "the programs to train", 240, 1.0)
        stack.submit(["true"], gpus=len(PROGRAMS), priority=10)
        jobs = {name: stack.wait_for_state(ids[name], timeout_s=240) for name in ids}
        yield {
            name: (
                job,
                " ".join(event["message"] for event in stack.get(f"jobs/{job['id']}/events/")),
                list(map(int, (home / name / "steps").read_text().split())),
            )
            for name, job in jobs.items()
        }


@pytest.mark.parametrize("name", ["trainer", "lightning"])
def test_with_the_recipe_every_step_is_taken_once(moved, name):
    job, story, steps = moved[name]
    assert [attempt["end_reason"] for attempt in job["attempts"]] == ["moved", "completed"]
    assert steps == list(range(STEPS))
    assert "It saved its state and ended. It will resume from its checkpoint" in story
    assert "It has resumed where it stopped" in story
    assert "lost" not in story


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("stock_trainer", "It had no handler for TERM"),
        ("stock_lightning", "without writing to its"),
    ],
)
def test_a_stock_program_is_said_to_have_lost_its_work_and_is_never_half_done(moved, name, cause):
    job, story, steps = moved[name]
    assert [attempt["end_reason"] for attempt in job["attempts"]] == ["moved", "completed"]
    assert steps[-STEPS:] == list(range(STEPS)) != steps
    assert cause in story
    assert "restarted from zero" in story
    assert "resume from its checkpoint" not in story
