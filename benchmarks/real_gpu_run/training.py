"""The job: trains on random data for a while, and saves its own figures as JSON.

Run with no arguments, it prints what torch sees of the GPUs.
"""

import argparse
import itertools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

GB = 1024**3
CLASSES = 100
WARM_UP_STEPS = 3
LOG_INTERVAL_S = 0.2
MOST_WAIT_S = 20.0


def convnet(is_tiny: bool) -> tuple[nn.Module, Tensor]:
    """Its batch norms make much memory traffic. It takes about 3 GB."""
    width, shape = (4, (4, 3, 16, 16)) if is_tiny else (128, (64, 3, 128, 128))
    widths = [3, *(width * factor for factor in (1, 1, 1, 2, 2, 2, 4, 4))]
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(widths):
        convolution = nn.Conv2d(before, after, 3, 1 if before == after else 2, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], CLASSES)]
    return nn.Sequential(*layers, *head), torch.randn(shape)


def transformer(is_tiny: bool) -> tuple[nn.Module, Tensor]:
    """Mostly matrix products, in half precision on a GPU. It takes about 4 GB."""
    width, depth, shape = (16, 1, (2, 8)) if is_tiny else (1024, 6, (32, 256))
    blocks = [
        nn.TransformerEncoderLayer(width, 8, 4 * width, 0.0, batch_first=True) for _ in range(depth)
    ]
    head = [nn.AdaptiveAvgPool2d((1, width)), nn.Flatten(), nn.Linear(width, CLASSES)]
    model = nn.Sequential(nn.Embedding(CLASSES, width), *blocks, *head)
    return model, torch.randint(CLASSES, shape)


MODELS = {"convnet": convnet, "transformer": transformer}


def loader(batch: Tensor, batch_s: float) -> Iterator[Tensor]:
    """Has a batch ready every `batch_s`, and keeps at most one in stock."""
    ready_s = time.monotonic()
    while True:
        time.sleep(max(0.0, ready_s - time.monotonic()))
        ready_s = max(ready_s + batch_s, time.monotonic())
        yield batch


def meet(folder: Path, name: str) -> None:
    """Waits until its partner has warmed up too, so that they train at the same time."""
    folder.mkdir(exist_ok=True)
    (folder / name).touch()
    until_s = time.monotonic() + MOST_WAIT_S
    while len(list(folder.iterdir())) < 2 and time.monotonic() < until_s:
        time.sleep(0.02)


def uuid_of(index: int) -> str:
    """As NVML writes it."""
    return f"GPU-{torch.cuda.get_device_properties(index).uuid}"


def memory_figures() -> dict[str, float]:
    free, total = torch.cuda.mem_get_info()
    return {
        "peak_reserved_gb": torch.cuda.max_memory_reserved() / GB,
        "peak_allocated_gb": torch.cuda.max_memory_allocated() / GB,
        "last_reserved_gb": torch.cuda.memory_reserved() / GB,
        "cuda_free_gb": free / GB,
        "cuda_total_gb": total / GB,
    }


def train(options: argparse.Namespace) -> dict[str, float]:
    on_gpu = options.card is not None
    if on_gpu and uuid_of(0) != options.card:
        sys.exit(f"CUDA's first device is {uuid_of(0)}, but the job was given {options.card}")
    device = torch.device("cuda:0" if on_gpu else "cpu")
    torch.backends.cudnn.benchmark = True
    model, batch = MODELS[options.model](not on_gpu)
    model.to(device)
    labels = torch.randint(CLASSES, (len(batch),), device=device)
    is_half = on_gpu and options.model == "transformer"

    def step(inputs: Tensor) -> float:
        with torch.autocast("cuda", torch.float16, enabled=is_half):
            scores = model(inputs.to(device, non_blocking=True))
            loss = nn.functional.cross_entropy(scores, labels)
        model.zero_grad()
        loss.backward()
        # Plain SGD, since torch's optimisers import its compiler, which takes seconds.
        with torch.no_grad():
            for weights in model.parameters():
                if weights.grad is not None:
                    weights.add_(weights.grad, alpha=-1e-3)
        return loss.item()  # This waits for the GPU, so the clock times whole steps.

    batch = batch.pin_memory() if on_gpu else batch
    for _ in range(WARM_UP_STEPS):
        step(batch)
    if options.meet_in:
        meet(options.meet_in, options.result.name)
    began_s = logged_s = time.monotonic()
    for steps, inputs in enumerate(loader(batch, options.batch_s), 1):
        loss = step(inputs)
        now_s = time.monotonic()
        if steps == 1:
            began_s = now_s
        elif now_s - began_s >= options.seconds:
            break
        if not options.silent and now_s - logged_s >= LOG_INTERVAL_S:
            print(f"step {steps} loss {loss:.4f}")
            logged_s = now_s
    speed = {"steps_per_s": (steps - 1) / (now_s - began_s)}
    return speed | memory_figures() if on_gpu else speed


def describe() -> dict[str, object]:
    torch.cuda.init()  # Unlike `is_available`, it says why CUDA cannot start.
    return {
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "uuids": [uuid_of(index) for index in range(torch.cuda.device_count())],
    }


def main() -> None:
    if len(sys.argv) == 1:
        print(json.dumps(describe()))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("result", type=Path)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--batch-s", type=float, default=0.0, help="the loader's time for a batch")
    parser.add_argument("--card", help="the GPU's UUID; without it, a tiny model trains on the CPU")
    parser.add_argument("--meet-in", type=Path, help="a folder that its partner is given too")
    parser.add_argument("--silent", action="store_true", help="print no progress")
    options = parser.parse_args()
    options.result.write_text(json.dumps(train(options)))


if __name__ == "__main__":
    main()
