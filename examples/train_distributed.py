"""Fits a linear model on any number of GPUs and nodes, and resumes after a move.

gogh run --gpus 2-8 --max-nodes 2 --checkpointable -- torchrun examples/train_distributed.py
"""

import argparse
import os
import sys

import torch
from torch import distributed, nn

import gogh_client
from gogh_client import checkpoint
from torch_setup.device import choose_device

FEATURES = 256


def anyone_should_stop(device: torch.device) -> bool:
    """The ranks hear the warning at different moments, and must leave at the same step."""
    warned = torch.tensor(int(checkpoint.should_stop()), device=device)
    distributed.all_reduce(warned)
    return bool(warned)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=64, help="for each rank")
    parser.add_argument("--steps", type=int, default=5000)
    options = parser.parse_args()

    state_path = checkpoint.directory("checkpoints") / "linear.pt"
    device = choose_device(int(os.environ.get("LOCAL_RANK", 0)))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, ranks = distributed.get_rank(), distributed.get_world_size()

    torch.manual_seed(0)
    weights = torch.randn(FEATURES, 1, device=device)
    model = nn.parallel.DistributedDataParallel(nn.Linear(FEATURES, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    first = 0
    if state_path.exists():
        state = torch.load(state_path, map_location=device)
        model.load_state_dict(state["model"])
        first = state["steps"]
    print(f"Rank {rank} of {ranks} starts at step {first}")

    for step in gogh_client.track(range(first, options.steps), total=options.steps):
        torch.manual_seed(step * ranks + rank)
        inputs = torch.randn(options.batch_size, FEATURES, device=device)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), inputs @ weights).backward()
        optimizer.step()
        if anyone_should_stop(device):
            if rank == 0:
                with checkpoint.saving(state_path) as draft:
                    torch.save({"model": model.state_dict(), "steps": step + 1}, draft)
            # torchrun ends the other ranks as soon as one fails, so none leaves before the save.
            distributed.barrier()
            sys.exit(f"Rank {rank} stops after step {step + 1}")

    error = nn.functional.mse_loss(model.module.weight.T, weights).item()
    print(f"Rank {rank} is done; the weights' mean squared error is {error:.2g}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
