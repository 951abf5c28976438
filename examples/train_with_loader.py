"""Trains on images that its data loader has to work for, so its speed depends on its cores.

It needs no data set: each image is drawn and then augmented, as decoding a photograph would be.
Without a GPU, its step is a sleep. With --prepared the images are made once, before training,
and one core is enough. With --busy-ms they are too, and the loader then spends that much CPU time
on each, which is the same work however fast the machine is at the moment.
"""

import argparse
import os
import time
from collections.abc import Callable

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, RandomSampler, TensorDataset
from tqdm import tqdm

from torch_setup.device import choose_device

CLASSES = 10
SIDE = 32
DRAWN_SIDE = 192
PREPARED_IMAGES = 256

Step = Callable[[torch.Tensor, torch.Tensor], None]


class Stripes(Dataset):
    """The class is the number of stripes."""

    def __len__(self) -> int:
        return 50_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        label = index % CLASSES
        across = torch.linspace(0, 2 * torch.pi * (label + 1), DRAWN_SIDE)
        image = torch.sin(across).expand(1, 3, DRAWN_SIDE, DRAWN_SIDE)
        image = image + 4 * torch.randn(image.shape)
        warp = torch.eye(2, 3) + 0.1 * torch.randn(2, 3)
        grid = nn.functional.affine_grid(warp[None], list(image.shape), align_corners=False)
        image = nn.functional.grid_sample(image, grid, mode="bicubic", align_corners=False)
        return nn.functional.adaptive_avg_pool2d(image[0], SIDE), label


def prepared(images: Stripes) -> TensorDataset:
    made, labels = zip(*(images[index] for index in range(PREPARED_IMAGES)), strict=True)
    return TensorDataset(torch.stack(made), torch.tensor(labels))


class Busy(Dataset):
    def __init__(self, images: TensorDataset, cpu_s: float) -> None:
        self._images = images
        self._cpu_s = cpu_s

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        until_s = time.thread_time() + self._cpu_s
        while time.thread_time() < until_s:
            pass
        return self._images[index]


def step_on_gpu() -> Step:
    model = nn.Sequential(
        nn.Conv2d(3, 64, kernel_size=3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * (SIDE // 2) ** 2, CLASSES),
    ).cuda()
    optimizer = torch.optim.Adam(model.parameters())

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images.cuda()), labels.cuda()).backward()
        optimizer.step()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--step-ms", type=int, default=20, help="the sleep, where there is no GPU")
    loading = parser.add_mutually_exclusive_group()
    loading.add_argument("--prepared", action="store_true")
    loading.add_argument("--busy-ms", type=float, default=0.0)
    options = parser.parse_args()
    if min(options.batch_size, options.steps, options.step_ms) < 1:
        parser.error("--batch-size, --steps and --step-ms must be at least 1")

    # Not GOGH_CPUS: a pool of that size could not use the cores that the job is given later.
    workers = 0 if options.prepared else int(os.environ.get("GOGH_MAX_CPUS", "2"))
    torch.set_num_threads(1)
    images: Stripes | TensorDataset | Busy = Stripes()
    if options.prepared or options.busy_ms:
        made = prepared(Stripes())
        images = Busy(made, options.busy_ms / 1000) if options.busy_ms else made
    order = RandomSampler(images, num_samples=options.steps * options.batch_size)
    batches = DataLoader(images, options.batch_size, sampler=order, num_workers=workers)
    step = step_on_gpu() if choose_device().type == "cuda" else None
    print(f"Training with {workers} loader workers, on {'CUDA' if step else 'a sleep for a GPU'}")
    for inputs, labels in tqdm(batches, desc="Training"):
        if step is None:
            time.sleep(options.step_ms / 1000)
        else:
            step(inputs, labels)


if __name__ == "__main__":
    main()
