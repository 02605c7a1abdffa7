"""Train on Fashion-MNIST while workers come and go.

Start it with: rondel run -n 3 --min-np 2 python torch_elastic.py
Then kill a worker. The others go on from their last commit, and a new one joins them.
"""

import argparse
import os
from pathlib import Path

import fashion_mnist
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import rondel.torch as hvd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default=fashion_mnist.FOLDER, help="the IDX files' folder")
parser.add_argument("--batch", type=int, default=128, help="images in a step, on each rank")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--folder", type=Path, help="write commits here, and resume from them")
options = parser.parse_args()

hvd.init()
print(f"rank {hvd.rank()} is process {os.getpid()}", flush=True)
device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", hvd.local_rank() % torch.cuda.device_count())
    torch.cuda.set_device(device)

images, test = (TensorDataset(*map(torch.from_numpy, x)) for x in fashion_mnist.load(options.data))
sampler = hvd.elastic.ElasticSampler(images)
loader = DataLoader(images, options.batch, sampler=sampler)

model = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
optimizer = hvd.DistributedOptimizer(torch.optim.Adam(model.parameters()), model.named_parameters())


def scale_learning_rate() -> None:
    for group in optimizer.param_groups:
        group["lr"] = 1e-3 * hvd.size() ** 0.5


def accuracy() -> float:
    with torch.no_grad():
        inputs, labels = test[hvd.rank() :: hvd.size()]
        hits = hvd.allgather(model(inputs.to(device)).argmax(1).cpu() == labels, name="hits")
    return float(hits.float().mean())


@hvd.elastic.run
def train(state: hvd.elastic.TorchState) -> None:
    """After each change of workers this is called again, so it starts from where the state is."""
    while state.epoch < options.epochs:
        for number, (inputs, labels) in enumerate(loader):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device).long())
            loss.backward()
            optimizer.step()
            sampler.record_batch(number, options.batch)
            if number % 20 == 19:
                state.commit()

        state.epoch += 1
        sampler.set_epoch(state.epoch)
        result = accuracy()
        if hvd.rank() == 0:
            print(f"epoch {state.epoch}: test accuracy {result:.4f}", flush=True)
        state.commit()


scale_learning_rate()
state = hvd.elastic.TorchState(model, optimizer, sampler=sampler, epoch=0)
state.register_reset_callbacks([scale_learning_rate])
if options.folder:
    state.use_folder(options.folder, every=10)
train(state)
