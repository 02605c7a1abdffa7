"""Train on Fashion-MNIST with DistributedDataParallel: mpirun -n 2 python torch_ddp.py

Or start it with: torchrun --nproc-per-node 2 torch_ddp.py
"""

import argparse
from pathlib import Path

import fashion_mnist
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import rondel.torch.distributed  # registers the backend, which torch 2.5 and later do themselves
from rondel.torch.distributed.hooks import Int8State, int8_hook

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default=fashion_mnist.FOLDER, help="the IDX files' folder")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--batch", type=int, default=128, help="images per rank and step")
parser.add_argument("--int8", action="store_true", help="send gradients between hosts in 8 bits")
options = parser.parse_args()
if options.batch < 1:
    parser.error("--batch must be at least 1")

dist.init_process_group("rondel")
rank, size = dist.get_rank(), dist.get_world_size()
device = torch.device("cpu")
if gpus := torch.cuda.device_count():
    device = torch.device("cuda", rondel.local_rank() % gpus)
    torch.cuda.set_device(device)

train, test = (
    TensorDataset(torch.from_numpy(images), torch.from_numpy(labels).long())
    for images, labels in fashion_mnist.load(options.data)
)
sampler = DistributedSampler(train)
loader = DataLoader(train, options.batch, sampler=sampler)

network = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
model = nn.parallel.DistributedDataParallel(network.to(device))
if options.int8:
    model.register_comm_hook(Int8State(), int8_hook)
optimizer = torch.optim.Adam(model.parameters(), 1e-3 * size**0.5)


@torch.no_grad()
def test_accuracy() -> float:
    images, labels = (part.to(device) for part in test[rank::size])
    hits = (network(images).argmax(1) == labels).sum()
    dist.all_reduce(hits)
    return int(hits) / len(test)


for epoch in range(1, options.epochs + 1):
    sampler.set_epoch(epoch)
    mean_loss = torch.zeros((), device=device)
    for images, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        mean_loss += loss.detach() / len(loader)
    dist.all_reduce(mean_loss, dist.ReduceOp.AVG)
    accuracy = test_accuracy()
    if rank == 0:
        print(f"epoch {epoch}: loss {mean_loss:.4f}, test accuracy {accuracy:.4f}", flush=True)

dist.destroy_process_group()
