"""Trains a small convolutional network to tell noisy patterns apart. It needs no data set."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from tqdm import tqdm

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=4)
    options = parser.parse_args()
    if min(options.batch_size, options.epochs) < 1:
        parser.error("--batch-size and --epochs must be at least 1")

    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    patterns = torch.randn(CLASSES, *IMAGE_SHAPE)
    training = DataLoader(make_images(patterns, TRAINING_IMAGES), options.batch_size, shuffle=True)
    test = DataLoader(make_images(patterns, TEST_IMAGES), options.batch_size)
    model = make_model().to(device)
    optimizer = torch.optim.Adam(model.parameters())
    print(f"Training on {device} with batch size {options.batch_size}")

    for epoch in range(1, options.epochs + 1):
        model.train()
        for images, labels in tqdm(training, desc=f"Epoch {epoch}/{options.epochs}"):
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"Test accuracy: {accuracy(model, test, device):.1%}")


if __name__ == "__main__":
    main()
