"""The estimators' error on public measurements, against the targets.

    GOGH_DATASETS=FOLDER python benchmarks/estimation.py [--seeds N] [gavel] [zeus] [torchvision]

Exits with 1 if a target is missed.
"""

import argparse
import sys

from benchmarks.estimation_starting import starting_model_without
from benchmarks.public_data import gavel, torchvision, zeus
from benchmarks.simulations import verdict
from scheduler.estimation.evaluation import report
from scheduler.estimation.evaluation.scoring import DEFAULT, NEAREST, SCENARIOS, Scenario, evaluate
from scheduler.estimation.training.holdout import HeldOut, Shown
from scheduler.text_tables import percent, table

GAVEL_TARGETS = {
    (HeldOut.BATCH_SIZE, Shown.NOTHING): 0.16,
    (HeldOut.BATCH_SIZE, Shown.ONE_PARTNER): 0.065,
    (HeldOut.BATCH_SIZE, Shown.THREE_PARTNERS): 0.055,
    (HeldOut.FAMILY, Shown.ALONE_ON_ONE): 0.40,
    (HeldOut.FAMILY, Shown.ONE_PARTNER): 0.15,
    (HeldOut.PAIR_CELLS, Shown.NOTHING): 0.045,
}
SHARE_OF_NEAREST = 0.8
COVERAGE = (0.72, 0.88)
ON_ONE_TYPE = [scenario for scenario in SCENARIOS if scenario[1] is Shown.ALL_ON_ONE]
NEW_TYPE = (HeldOut.GPU_TYPE, Shown.NOTHING)


def run(name: str, seeds: range) -> bool:
    scenarios: list[Scenario]
    if name == "gavel":
        rows, scenarios = gavel(), [scenario for scenario in SCENARIOS if scenario != NEW_TYPE]
    else:
        rows = zeus() if name == "zeus" else torchvision()
        scenarios = [*ON_ONE_TYPE, NEW_TYPE]
    results = evaluate(
        rows, scenarios, seeds, show_progress=True, start=starting_model_without(name)
    )
    print(f"== {name}, {len(seeds)} seed(s)\n\n{report.as_text(results, rows[0].unit)}\n")

    verdicts = []
    for scenario, result in results.items():
        target = GAVEL_TARGETS.get(scenario) if name == "gavel" else None
        if scenario in ON_ONE_TYPE:
            target = SHARE_OF_NEAREST * result.speed[NEAREST].error
        if target is None:
            continue
        score = result.speed[DEFAULT]
        is_covered = COVERAGE[0] <= (score.coverage or 0) <= COVERAGE[1]
        error = [f"{100 * score.error:.2f}%", percent(target), verdict(score.error <= target)]
        verdicts.append([*scenario, *error, percent(score.coverage), verdict(is_covered)])
    header = ["Held out", "Observed", "Error", "Target", "", "Coverage", "72% to 88%"]
    print(table(header, verdicts, text_columns=2), end="\n\n", flush=True)
    return not any(verdict(False) in row for row in verdicts)


def main() -> None:
    names = ("gavel", "zeus", "torchvision")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(names))
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"unknown data set: {', '.join(sorted(unknown))}")
    outcomes = [run(name, range(arguments.seeds)) for name in arguments.names or names]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
