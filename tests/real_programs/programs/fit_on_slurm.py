"""Lightning with no code for checkpoints or signals. Only its third run is fast enough to end."""

import os
import time
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader

RUN = int(os.environ.get("SLURM_RESTART_COUNT", "0"))


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        time.sleep(0.5 if RUN < 2 else 0)
        with Path("steps").open("a") as steps:
            print(RUN, self.global_step, file=steps)
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


lightning.Trainer(max_steps=600).fit(Regression(), DataLoader(torch.rand(100, 4)))
