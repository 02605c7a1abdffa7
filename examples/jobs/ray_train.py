"""Fit a line with Ray Train, on Rondel: ray job submit --working-dir . -- python ray_train.py

Without a cluster, `python ray_train.py` starts Ray on this host. Every node needs Rondel.
"""

import torch
from ray.train import ScalingConfig, get_context
from ray.train.torch import TorchConfig, TorchTrainer, get_device, prepare_model

WORKERS = 2
USE_GPU = False


def train() -> None:
    rank, size = get_context().get_world_rank(), get_context().get_world_size()
    inputs = torch.linspace(-1, 1, 64 * size, device=get_device()).unsqueeze(1).chunk(size)[rank]
    targets = 3 * inputs + 1

    line = torch.nn.Linear(1, 1)
    model = prepare_model(line)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(50):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    backend = torch.distributed.get_backend()
    print(f"rank {rank} on {backend}: y = {line.weight.item():.3f} x + {line.bias.item():.3f}")


if __name__ == "__main__":
    TorchTrainer(
        train,
        torch_config=TorchConfig(backend="rondel"),
        scaling_config=ScalingConfig(num_workers=WORKERS, use_gpu=USE_GPU),
    ).fit()
