"""A Hydra application that writes down where it ran."""

import os
from pathlib import Path

import hydra


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(config):
    Path(f"seed-{config.seed}").write_text(os.environ["GOGH_ARRAY_INDEX"])


if __name__ == "__main__":
    main()
