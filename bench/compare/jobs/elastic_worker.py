"""A rank of elastic_job.py, which trains a network of a million weights.

elastic_worker.py rondel FOLDER    commits after each step, and reports the step
elastic_worker.py gloo FOLDER      does the same with DDP and a checkpoint in the folder
elastic_worker.py turns FOLDER     takes some steps whenever its pipe in the folder has a byte
"""

import json
import os
import sys
import time
from pathlib import Path

import torch
from torch import distributed, nn

STEPS_IN_TURN = 10

mode, folder = sys.argv[1], Path(sys.argv[2])
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 512))
sgd = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
batch = torch.randn(32, 512)


def say(**fields: float) -> None:
    os.write(1, f"{json.dumps(fields)}\n".encode())


def take_step(network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    optimizer.zero_grad()
    network(batch).square().mean().backward()
    optimizer.step()


def train_with_gloo() -> None:
    """The attempt is in the store's keys, or a restarted rank might read an old address."""
    attempt, path = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), folder / "checkpoint"
    store, rank, size = next(distributed.rendezvous("env://"))
    own_keys = distributed.PrefixStore(f"attempt {attempt}", store)
    distributed.init_process_group("gloo", store=own_keys, rank=rank, world_size=size)
    if path.exists():
        for part, saved in zip((model, sgd), torch.load(path), strict=True):
            part.load_state_dict(saved)
    network = nn.parallel.DistributedDataParallel(model)
    while True:
        take_step(network, sgd)
        say(time=time.monotonic(), generation=attempt, rank=rank, size=size, pid=os.getpid())
        if rank == 0:
            torch.save([model.state_dict(), sgd.state_dict()], folder / "draft")
            (folder / "draft").replace(path)


def train_with_rondel() -> None:
    import rondel.torch as rondel

    def recover(state: rondel.elastic.TorchState) -> None:
        place = {"rank": rondel.rank(), "size": rondel.size(), "pid": os.getpid()}
        state.attempts += 1
        while True:
            take_step(model, optimizer)
            state.commit()
            say(time=time.monotonic(), generation=state.attempts, **place)

    def take_turns(_: object) -> None:
        with (folder / f"pipe-{rondel.rank()}").open("rb", buffering=0) as pipe:
            while pipe.read(1):
                take_step(model, optimizer)  # The ranks wake at different times.
                begin = time.monotonic()
                for _ in range(STEPS_IN_TURN):
                    take_step(model, optimizer)
                say(seconds=(time.monotonic() - begin) / STEPS_IN_TURN)

    rondel.init()
    optimizer = rondel.DistributedOptimizer(sgd, model.named_parameters())
    state = rondel.elastic.TorchState(model, optimizer, attempts=0)
    rondel.elastic.run(recover if mode == "rondel" else take_turns)(state)


train_with_gloo() if mode == "gloo" else train_with_rondel()
