"""Trains the starting model that ships in the package.

    GOGH_DATASETS=FOLDER python -m benchmarks.estimation_starting

Gavel's and Zeus's data are left out, since the simulations and `evaluate` are scored on them.
"""

from dataclasses import replace

from benchmarks.public_data import READERS
from scheduler.catalog import Observation
from scheduler.estimation.model import STARTING_MODEL_PATH, Model, starting_model
from scheduler.estimation.training.starting_model import train_starting_model

# Each data set with the precision of its runs, where its workloads' names do not give it.
TRAINED_ON = {"timm": "amp", "neusight": "ieee", "torchvision": "", "clocks": ""}


def training_rows(name: str) -> list[Observation]:
    """Without FP64, nor torchvision's rows of several GPUs, which are of DataParallel."""
    rows = []
    for row in READERS[name]():
        workload = replace(row.setting.workload, variant=TRAINED_ON[name])
        if row.setting.gpus == 1 and "fp64" not in workload.model:
            rows.append(replace(row, setting=replace(row.setting, workload=workload)))
    return rows


def starting_model_without(name: str) -> Model:
    """A starting model that may be scored on this data set."""
    if name not in TRAINED_ON:
        return starting_model()
    return train_starting_model([training_rows(other) for other in TRAINED_ON if other != name])


if __name__ == "__main__":
    model = train_starting_model([training_rows(name) for name in TRAINED_ON])
    size = STARTING_MODEL_PATH.write_bytes(model.to_bytes())
    print(f"Wrote {STARTING_MODEL_PATH} ({size:,} bytes): {model.description}, {model.laws}")
