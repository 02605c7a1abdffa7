"""Compares random training set-ups with one process on the joined batch."""

import copy
import random
from contextlib import nullcontext
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.testing import assert_close
from torch_training import random_tensor, reloaded

import horovod.torch
import rondel.torch as hvd

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of", "ignore:Seems like")

STEPS = 5
HAS_SCALER = hasattr(torch.amp, "GradScaler")  # Before torch 2.3 it needs a GPU.

OPTIMIZERS = {
    "SGD": {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01},
    "Adam": {"lr": 0.01, "eps": 1e-3, "amsgrad": True},
    "AdamW": {"lr": 0.01, "eps": 1e-3, "weight_decay": 0.1, "foreach": True},
    "RMSprop": {"lr": 0.01, "eps": 1e-3, "momentum": 0.5},
    "Adagrad": {"lr": 0.05, "eps": 1e-3},
}
SPARSE_OPTIMIZERS = {
    "SGD": {"lr": 0.1},
    "SparseAdam": {"lr": 0.01, "eps": 1e-3},
    "Adagrad": OPTIMIZERS["Adagrad"],
}
# Each has the dtype of the weights, and the error that rounding allows.
PRECISIONS = {
    "float64": (torch.float64, 1e-10),
    "float32": (torch.float32, 2e-5),
    "autocast": (torch.float32, 3e-3),
    "scaler": (torch.float32, 2e-5),
}


@dataclass
class Setup:
    seed: int
    package: str
    optimizer: str
    sparse_optimizer: str | None
    op: str
    groups: int
    declared_passes: int
    passes: list[int]  # Each step has this many.
    clipping: str | None
    clears: str
    has_ema: bool
    has_scheduler: bool
    precision: str
    route: str | None
    saved_at: tuple[int, int]  # It saves before this step and pass.


def draw(seed):
    choose = random.Random(seed).choice
    op, declared = choose(["Average", "Average", "Sum"]), choose([1, 2, 3])
    passes = [choose(range(1, declared + 1 + (op == "Average"))) for _ in range(STEPS)]
    route = choose([None, "state_dict", "root's state_dict", "pickle", "deepcopy", "rebuilt"])
    step = choose(range(1, STEPS))
    # Only a rank's own checkpoint has the passes that it has accumulated.
    part = 0 if route == "root's state_dict" else choose(range(min(passes[step], declared)))
    return Setup(
        seed,
        choose(["rondel", "horovod"]),
        choose(list(OPTIMIZERS)),
        choose([None, None, *SPARSE_OPTIMIZERS]),
        op,
        choose([0, 0, 2]),
        declared,
        passes,
        choose([None, "norm", "value", "by hand"]),
        choose(["optimizer", "model", "in place"]),
        choose([False, True]),
        choose([False, True]),
        choose(["float64", "float32", "autocast", "scaler" if HAS_SCALER else "float64"]),
        route,
        (step, part),
    )


class Network(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        self.table = nn.Embedding(12, 4, sparse=sparse)
        self.dense = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2)])

    def forward(self, seed):
        """Give the loss of one rank's batch, which may not use the middle layer."""
        chance = random.Random(seed)
        rows = self.table(torch.tensor(chance.choices(range(12), k=3)))
        hidden = self.dense[0](rows + random_tensor(3, 4, seed=seed).to(rows.dtype)).tanh()
        if chance.random() < 0.5:
            hidden = self.dense[1](hidden).tanh()
        return (self.dense[2](hidden).to(rows.dtype) - 1).square().mean()


class Training:
    """This trains on this rank's batches, or if it is not distributed, on those of all ranks."""

    def __init__(self, setup, is_distributed):
        self.setup, self.is_distributed = setup, is_distributed
        self.package = horovod.torch if setup.package == "horovod" else hvd
        self.build(setup.seed + is_distributed * hvd.rank())
        self.broadcast()
        if setup.op == "Average" and not is_distributed:
            # Divide the gradients, because autocast would round a divided loss.
            for parameter in self.model.parameters():
                parameter.register_hook(lambda gradient: gradient / hvd.size())
        average = get_ema_multi_avg_fn(0.8)
        self.ema = AveragedModel(self.model, multi_avg_fn=average) if setup.has_ema else None
        self.scaler = None
        if setup.precision == "scaler":
            self.scaler = torch.amp.GradScaler("cpu", init_scale=256, growth_interval=2)

    def build(self, seed, kinds=None):
        """`kinds` are the classes of earlier optimizers, which are not wrapped again."""
        setup = self.setup
        torch.manual_seed(seed)
        self.model = Network(bool(setup.sparse_optimizer)).to(PRECISIONS[setup.precision][0])
        parts = [(self.model, setup.optimizer, OPTIMIZERS)]
        if setup.sparse_optimizer:
            parts = [(self.model.dense, setup.optimizer, OPTIMIZERS)]
            parts.append((self.model.table, setup.sparse_optimizer, SPARSE_OPTIMIZERS))
        self.optimizers = []
        for number, (part, name, settings) in enumerate(parts):
            kind = kinds[number] if kinds else getattr(torch.optim, name)
            optimizer = kind(part.parameters(), **settings[name])
            if self.is_distributed and not kinds:
                optimizer = self.package.DistributedOptimizer(
                    optimizer,
                    self.model.named_parameters(),
                    backward_passes_per_step=setup.declared_passes,
                    op=getattr(hvd, setup.op),
                    groups=setup.groups,
                )
            self.optimizers.append(optimizer)
        schedule = torch.optim.lr_scheduler.ExponentialLR
        self.schedulers = [schedule(x, 0.8) for x in self.optimizers if setup.has_scheduler]

    def broadcast(self):
        if self.is_distributed:
            self.package.broadcast_parameters(self.model.state_dict(), 0)
            for optimizer in self.optimizers:
                self.package.broadcast_optimizer_state(optimizer, 0)

    def stateful(self):
        return [self.model, *self.optimizers, *self.schedulers]

    def save_and_reload(self):
        route = self.setup.route
        if route in ("pickle", "deepcopy"):
            whole = self.model, self.optimizers, self.schedulers
            whole = reloaded(whole) if route == "pickle" else copy.deepcopy(whole)
            self.model, self.optimizers, self.schedulers = whole
            return
        states = reloaded([x.state_dict() for x in self.stateful()])
        self.build(hvd.rank(), list(map(type, self.optimizers)) if route == "rebuilt" else None)
        for part, state in zip(self.stateful(), states, strict=True):
            if route != "root's state_dict" or hvd.rank() == 0 or part in self.schedulers:
                part.load_state_dict(state)
        if route == "root's state_dict":
            self.broadcast()

    def loss_of(self, step, part, rank):
        setup = self.setup
        autocast = torch.autocast("cpu", cache_enabled=False)
        with autocast if setup.precision == "autocast" else nullcontext():
            loss = self.model(((setup.seed * STEPS + step) * 5 + part) * 5 + rank)
        overflows = self.scaler and (step, part, rank) == (setup.seed % STEPS, 0, 1)
        return loss * (1e38 if overflows else 1 / 4)

    def backward(self, step, part):
        ranks = [hvd.rank()] if self.is_distributed else range(hvd.size())
        loss = sum(self.loss_of(step, part, rank) for rank in ranks)
        (self.scaler.scale(loss) if self.scaler else loss).backward()

    def clip(self):
        parameters, clipping = list(self.model.dense.parameters()), self.setup.clipping
        if clipping == "norm":
            nn.utils.clip_grad_norm_(parameters, 0.1)
        elif clipping == "value":
            nn.utils.clip_grad_value_(parameters, 0.02)
        else:
            if self.is_distributed:
                self.optimizers[0].synchronize()
            for gradient in (x.grad for x in parameters if x.grad is not None):
                gradient.clamp_(-0.02, 0.02)

    def update(self):
        if self.setup.clipping:
            if self.scaler:
                self.scaler.unscale_(self.optimizers[0])
            self.clip()
        for optimizer in self.optimizers:
            self.scaler.step(optimizer) if self.scaler else optimizer.step()
        if self.scaler:
            self.scaler.update()
        for scheduler in self.schedulers:
            scheduler.step()
        if self.ema:
            self.ema.update_parameters(self.model)

    def clear(self):
        # Zeros in place of None make weights decay, and a checkpoint does not keep them.
        in_place = self.setup.clears == "in place" and not self.setup.route
        for part in [self.model] if self.setup.clears == "model" else self.optimizers:
            part.zero_grad(set_to_none=not in_place)

    def run(self):
        for step, passes in enumerate(self.setup.passes):
            for part in range(passes):
                if self.is_distributed and self.setup.route and (step, part) == self.setup.saved_at:
                    self.save_and_reload()
                self.backward(step, part)
            self.update()
            self.clear()
        return {
            "weights": self.model.state_dict(),
            "ema": self.ema.state_dict() if self.ema else {},
            "optimizers": [x.state_dict()["state"] for x in self.optimizers],
            "scale": self.scaler.get_scale() if self.scaler else 0,
        }


def check(seeds):
    for setup in map(draw, seeds):
        try:
            ours, expected = (Training(setup, x).run() for x in (True, False))
            error = PRECISIONS[setup.precision][1]
            assert_close(ours, expected, rtol=error, atol=error)
            assert_close(ours, hvd.broadcast_object(ours), rtol=0, atol=0)
        except Exception as failure:
            raise AssertionError(f"{setup}: {failure}") from failure


@pytest.mark.ranks(2)
def test_drawn_setups_train_as_one_process():
    check(range(60))


@pytest.mark.ranks(2)
@pytest.mark.usefixtures("as_between_hosts")
def test_drawn_setups_train_as_one_process_between_hosts():
    check(range(60, 90))


@pytest.mark.slow
@pytest.mark.ranks(2, 3, seconds=600)
@pytest.mark.usefixtures("both_ways")
@pytest.mark.parametrize("first", range(0, 500, 100))
def test_many_drawn_setups_train_as_one_process(first):
    check(range(1000 * hvd.size() + first, 1000 * hvd.size() + first + 100))
