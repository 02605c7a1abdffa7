"""Train on Fashion-MNIST with a plain PyTorch loop: mpirun -n 2 python torch_loop.py

Or start it with: torchrun --nproc-per-node 2 torch_loop.py
"""

import argparse
from pathlib import Path

import fashion_mnist
import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import rondel.torch as hvd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default=fashion_mnist.FOLDER, help="the IDX files' folder")
parser.add_argument("--batch", type=int, default=128, help="images in a step, on each rank")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--int8", action="store_true", help="send gradients between hosts in 8 bits")
options = parser.parse_args()

hvd.init()
device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", hvd.local_rank() % torch.cuda.device_count())
    torch.cuda.set_device(device)

train, test = (TensorDataset(*map(torch.from_numpy, x)) for x in fashion_mnist.load(options.data))

# The sampler gives every rank the same number of images, and so of steps.
sampler = DistributedSampler(train, hvd.size(), hvd.rank())
loader = DataLoader(train, options.batch, sampler=sampler)

model = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3 * hvd.size() ** 0.5)
compression = hvd.Compression.int8 if options.int8 else hvd.Compression.none
optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters(), compression)

# Each rank drew its own random weights. Start all from rank 0's.
hvd.broadcast_parameters(model.state_dict(), root_rank=0)

for epoch in range(1, options.epochs + 1):
    sampler.set_epoch(epoch)
    total = torch.zeros([], device=device)
    for images, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device).long())
        loss.backward()  # averages the gradients
        optimizer.step()
        total += loss.detach()

    with torch.no_grad():
        images, labels = test[hvd.rank() :: hvd.size()]
        hits = hvd.allgather(model(images.to(device)).argmax(1).cpu() == labels, name="hits")
    loss = hvd.allreduce(total / len(loader), name="loss")
    if hvd.rank() == 0:
        print(f"epoch {epoch}: loss {loss:.4f}, test accuracy {hits.float().mean():.4f}")
