"""A Hydra application that logs every fifth step, after a bare bar over its data."""

import logging
import time

import hydra
from tqdm import tqdm


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(config):
    for _ in tqdm(range(300)):
        time.sleep(0.016)
    began_s, step_s = time.monotonic(), config.model.step_s
    for step in range(1, round(config.seconds / step_s) + 1):
        time.sleep(max(0.0, began_s + step * step_s - time.monotonic()))
        if step % 5 == 0:
            logging.getLogger(__name__).info("iteration %d: loss=%.3f", step, 1 / step)


main()
