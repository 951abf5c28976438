"""Trains a small convolutional network to tell noisy patterns apart. It needs no data set.

With --checkpoint FILE it saves on TERM and after each epoch, and resumes from that file, which is
all that a checkpointable job has to do.
"""

import argparse
import math
import signal
import sys
import threading
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset
from tqdm import tqdm

from torch_setup.device import choose_device

CLASSES = 10
IMAGE_SHAPE = (3, 32, 32)
TRAINING_IMAGES = 4096
TEST_IMAGES = 512
NOISE = 6.0


def make_images(patterns: torch.Tensor, count: int) -> TensorDataset:
    labels = torch.randint(CLASSES, (count,))
    return TensorDataset(patterns[labels] + NOISE * torch.randn(count, *IMAGE_SHAPE), labels)


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 32, kernel_size=3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 64, kernel_size=3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * 8 * 8, CLASSES),
    )


@torch.no_grad()
def accuracy(model: nn.Module, batches: DataLoader, device: torch.device) -> float:
    model.eval()
    correct = 0
    for images, labels in tqdm(batches, desc="Evaluating", leave=False):
        correct += int((model(images.to(device)).argmax(dim=1).cpu() == labels).sum())
    return correct / TEST_IMAGES


def rest_of_epoch(images: TensorDataset, batch_size: int, epoch: int, done: int) -> DataLoader:
    """An epoch always has the same order, so a resumed run sees each image once."""
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(epoch))
    return DataLoader(Subset(images, order[done * batch_size :].tolist()), batch_size)


def save(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, steps: int) -> None:
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "steps": steps}
    draft = path.with_name(path.name + ".draft")
    torch.save(state, draft)
    draft.replace(path)


def resume(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    state = torch.load(path, map_location="cpu")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    print(f"Resuming after step {state['steps']}")
    return state["steps"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--checkpoint", type=Path, metavar="FILE")
    options = parser.parse_args()
    if min(options.batch_size, options.epochs) < 1:
        parser.error("--batch-size and --epochs must be at least 1")

    torch.manual_seed(0)
    device = choose_device()
    patterns = torch.randn(CLASSES, *IMAGE_SHAPE)
    training = make_images(patterns, TRAINING_IMAGES)
    test = DataLoader(make_images(patterns, TEST_IMAGES), options.batch_size)
    model = make_model().to(device)
    optimizer = torch.optim.Adam(model.parameters())
    print(f"Training on {device} with batch size {options.batch_size}")

    steps = 0
    warned = threading.Event()
    if options.checkpoint:
        signal.signal(signal.SIGTERM, lambda *_: warned.set())
        if options.checkpoint.exists():
            steps = resume(options.checkpoint, model, optimizer)

    epoch_steps = math.ceil(TRAINING_IMAGES / options.batch_size)
    for epoch in range(steps // epoch_steps + 1, options.epochs + 1):
        model.train()
        done = steps % epoch_steps
        batches = rest_of_epoch(training, options.batch_size, epoch, done)
        label = f"Epoch {epoch}/{options.epochs}"
        for images, labels in tqdm(batches, desc=label, initial=done, total=epoch_steps):
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            steps += 1
            if warned.is_set():
                save(options.checkpoint, model, optimizer, steps)
                sys.exit(f"\nSaved after step {steps}")
        if options.checkpoint:
            save(options.checkpoint, model, optimizer, steps)
        print(f"Test accuracy: {accuracy(model, test, device):.1%}")


if __name__ == "__main__":
    main()
