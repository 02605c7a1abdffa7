"""Time whole training steps in PyTorch, and check their results. Run it under mpirun.

The ways of training take turns. "horovod" has only its optimizer, "rondel" also has the step alone,
and "ddp" adds DistributedDataParallel on Rondel and on Gloo. It prints one JSON object for each
model and round.
"""

import importlib
from types import ModuleType

import torch
import torch.distributed as dist
import torch_models
from model_sizes import LEARNING_RATE, MODELS, MOMENTUM
from timer import Timer, parse_options

WAYS = {
    "horovod": ["step"],
    "rondel": ["alone", "step"],
    "ddp": ["alone", "step", "ddp", "gloo"],
}


class Training:
    def __init__(self, hvd: ModuleType, model: str, way: str, groups: dict[str, object]) -> None:
        self.model, self.loss = torch_models.build(model, hvd.rank())
        self.weights = list(self.model.parameters())
        self.optimizer = torch.optim.SGD(self.weights, LEARNING_RATE, MOMENTUM)
        if way == "step":
            self.optimizer = hvd.DistributedOptimizer(self.optimizer, self.model.named_parameters())
        elif way != "alone":
            # The optimizers do not broadcast the running statistics either.
            self.model = torch.nn.parallel.DistributedDataParallel(
                self.model,
                process_group=groups[way],
                broadcast_buffers=False,
                gradient_as_bucket_view=True,
            )
        self.step()

    def step(self) -> None:
        self.optimizer.zero_grad()
        self.loss(self.model).backward()
        self.optimizer.step()

    def gradients(self) -> torch.Tensor:
        return torch.cat([weight.grad.flatten() for weight in self.weights])

    def checksum(self) -> float:
        return sum(weight.sum(dtype=torch.float64).item() for weight in self.weights)


def time_model(hvd: ModuleType, timer: Timer, model: str, groups: dict[str, object]) -> None:
    trainings = {way: Training(hvd, model, way, groups) for way in WAYS[timer.options.library]}
    shared = [training for way, training in trainings.items() if way != "alone"]
    for training in shared[:-1]:
        torch.testing.assert_close(training.gradients(), shared[-1].gradients())
    steps = {way: training.step for way, training in trainings.items()}
    timer.report_training(model, steps, lambda: [training.checksum() for training in shared])


def main() -> None:
    options = parse_options(__doc__, list(WAYS), MODELS)
    hvd = importlib.import_module(
        f"{'horovod' if options.library == 'horovod' else 'rondel'}.torch"
    )
    hvd.init()
    groups = {}
    if options.library == "ddp":
        importlib.import_module("rondel.torch.distributed")
        dist.init_process_group("rondel")
        groups = {"ddp": dist.group.WORLD, "gloo": dist.new_group(backend="gloo")}

    def maximum(value: float) -> float:
        tensor = torch.tensor([value], dtype=torch.float64)
        return hvd.allreduce_(tensor, name="maximum", op=hvd.Max).item()

    timer = Timer(maximum, hvd.rank(), options)
    for model in options.workloads:
        time_model(hvd, timer, model, groups)
    if groups:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
