"""Lightning with all its defaults. Validation takes a fifth of the time of a step."""

import argparse
import time

import lightning
import torch
from torch.utils.data import DataLoader

STEP_S = {"small": 0.25, "big": 0.5}


class Regression(lightning.LightningModule):
    def __init__(self, step_s):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.step_s, self.due_s = step_s, 0.0

    def loss(self, batch, takes_s):
        self.due_s = max(self.due_s, time.monotonic() - takes_s / 2) + takes_s
        time.sleep(max(0.0, self.due_s - time.monotonic()))
        return self.layer(batch).square().mean()

    def training_step(self, batch):
        return self.loss(batch, self.step_s)

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch, self.step_s / 5))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


parser = argparse.ArgumentParser()
parser.add_argument("--model", choices=STEP_S)
parser.add_argument("--seed", type=int)
arguments = parser.parse_args()
lightning.seed_everything(arguments.seed)
step_s = STEP_S[arguments.model]
training, validation = (DataLoader(torch.rand(round(count / step_s), 4)) for count in (5, 6))
lightning.Trainer(max_epochs=2).fit(Regression(step_s), training, validation)
