"""Real programs, submitted with no option, are measured, told apart, and placed by their first run.

They all run side by side on one site, twice. Their steps are paced by the clock, so that their true
speeds are known on a busy machine too.
"""

import csv
import json
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.needs import variable
from tests.support.stack import EmbeddedStack
from tests.support.waiting import wait_for

pytestmark = pytest.mark.timeout(600)

TRAINER = "--eval_on_start --eval_strategy epoch --save_strategy no --output_dir runs/{run}"
SILENT = f"{sys.executable} -m gogh_agent.demo_workload --silent --batch-size 32"


class Program(NamedTuple):
    """`speeds` has the true speed of each of its two models. Power limits leave `least_share`."""

    command: str
    model: str
    speeds: dict
    unit: str = "steps"
    speed_source: str = "output"
    least_share: float = 1.0

    def has_speed(self, model, speed, tolerance=0.05):
        return self.least_share - tolerance <= speed / self.speeds[model] <= 1 + tolerance


PROGRAMS = {
    "trainer": Program(
        "python finetune.py --model {model} --max_steps 24 " + TRAINER,
        "finetune.py",
        {"small": 4, "big": 2},
    ),
    "lightning": Program(
        "python fit.py --model {model} --seed {run}", "fit.py", {"small": 4, "big": 2}
    ),
    "hydra": Program(
        "python experiment.py model={model} seed={run}", "experiment.py", {"small": 20, "big": 8}
    ),
    "array": Program("sweep.sh", "train.py", {"wide": 10, "deep": 5}),
    "print": Program(
        "python train.py --model {model} --seed {run}", "train.py", {"small": 20, "big": 8}
    ),
    # On its best type of card, any demo workload moves 60% of a simulated card's 1,000 GB/s.
    "silent": Program(
        SILENT + " --model {model} --steps 35{run}",
        "gogh_agent.demo_workload",
        {"demo-vision": 600, "demo-speech": 600},
        "GB moved",
        "counters",
        least_share=0.7,
    ),
}


class Lab:
    """A user in a folder of programs, with their environment active."""

    def __init__(self, stack, folder, programs_bin):
        self.stack, self.folder = stack, folder
        self.environment = {
            **stack.environment,
            "GOGH_URL": stack.url,
            "GOGH_TOKEN": stack.token,
            "PATH": f"{programs_bin}{os.pathsep}{os.environ['PATH']}",
        }

    def submit(self, program, run):
        """The ids of its jobs, by model."""
        if program.command.endswith(".sh"):
            array_id = self._gogh_submit(program.command)["array_id"]
            tasks = self.stack.get(f"jobs/?array={array_id}")["results"]
            return {list(program.speeds)[task["array_index"]]: task["id"] for task in tasks}
        commands = {name: program.command.format(model=name, run=run) for name in program.speeds}
        return {
            name: self._gogh_submit("--", *command.split())["id"]
            for name, command in commands.items()
        }

    def run_all(self, run):
        submitted = {name: self.submit(program, run) for name, program in PROGRAMS.items()}
        live = "jobs/?state=queued&state=running&page_size=1"
        wait_for(lambda: self.stack.get(live)["count"] == 0, "the programs to end", 280, 1.0)
        return {
            name: {model: self.stack.get(f"jobs/{job_id}/") for model, job_id in ids.items()}
            for name, ids in submitted.items()
        }

    def _gogh_submit(self, *words):
        result = self.stack.gogh("submit", "--json", *words, cwd=self.folder, env=self.environment)
        return json.loads(result.stdout)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    environment = variable("GOGH_TEST_PROGRAMS", "a virtual environment with requirements.txt")
    home = tmp_path_factory.mktemp("real")
    folder = shutil.copytree(Path(__file__).with_name("programs"), home / "programs")
    with EmbeddedStack(home / "site", "--idle", "--gpus", "v100=12") as stack:
        yield Lab(stack, folder, Path(environment).absolute() / "bin")


@pytest.fixture(scope="module")
def runs(lab):
    return [lab.run_all(run) for run in (1, 2)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_is_measured_right(lab, runs, name):
    program = PROGRAMS[name]
    for run in runs:
        for model, job in run[name].items():
            assert job["state"] == "succeeded", lab.stack.log(job["id"])
            assert (job["speed_source"], job["unit"]) == (program.speed_source, program.unit)
            assert program.has_speed(model, job["measured_throughput"]), job["measured_throughput"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_its_models_are_told_apart_and_a_new_seed_or_folder_is_the_same_work(runs, name):
    first, second = (
        {model: (job["model"], job["variant"]) for model, job in run[name].items()} for run in runs
    )
    assert first == second
    assert len(set(first.values())) == 2
    for model, (script, variant) in first.items():
        assert script == PROGRAMS[name].model
        assert model in variant


@pytest.mark.parametrize("name", PROGRAMS)
def test_its_second_run_is_placed_by_its_first(runs, name):
    for model, speed in PROGRAMS[name].speeds.items():
        first, second = (run[name][model]["attempts"][0]["forecasts"][0] for run in runs)
        assert first["source"] in ("prior", "p1")
        assert second["source"] in ("measured", "counters", "p2")
        assert second["unit"] == PROGRAMS[name].unit
        # It may start under a power limit, which is expected to slow it a little.
        assert 0.7 * speed <= second["throughput"] <= 1.05 * speed


def test_the_catalog_has_no_other_speed_than_the_training(lab, runs):
    rows = list(csv.DictReader(lab.stack.server("catalog", "export").stdout.splitlines()))
    truth = {
        (job["model"], job["variant"]): (PROGRAMS[name], model)
        for name, jobs in runs[0].items()
        for model, job in jobs.items()
    }
    assert {(row["model"], row["variant"]) for row in rows} == set(truth)
    for row in rows:
        program, model = truth[row["model"], row["variant"]]
        if not row["power_limit_w"]:
            program = program._replace(least_share=1.0)
        # A row may be of 3 seconds, of which a busy machine can take a part.
        assert program.has_speed(model, float(row["throughput"]), tolerance=0.2), row
