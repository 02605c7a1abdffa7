"""The blocking collectives, on lists, with the gradients that Horovod defines for them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from rondel._placement import rank
from rondel._process_set import ProcessSet
from rondel._reductions import Sum, choose_op
from rondel.torch._tensors import direct, resizable


class Recorded(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: "Call", *tensors: Tensor) -> tuple[Tensor, ...]:
        results = call.forward(tensors)
        ctx.call = call
        # Only the dtype decides, so that ranks agree even if requires_grad differs.
        ctx.shapes = {
            i: x.shape for i, x in enumerate(tensors) if x.is_floating_point() or x.is_complex()
        }
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        name = ctx.call.name and f"{ctx.call.name}.gradient"
        dense = [
            upstream[i].to_dense() if upstream[i].is_sparse else upstream[i] for i in ctx.shapes
        ]
        gradients = replace(ctx.call, name=name).backward(dense, list(ctx.shapes.values()))
        found = dict(zip(ctx.shapes, gradients, strict=True))
        return None, *map(found.get, range(len(upstream)))


@dataclass
class Call:
    """A differentiable call. Its backward pass is made of such calls, so it has gradients too."""

    name: str | None
    process_set: ProcessSet

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        if torch.is_grad_enabled():
            for tensor in tensors:
                if getattr(tensor, "requires_grad", False):
                    return list(Recorded.apply(self, *tensors))
        return self.forward(tensors)

    def forward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    def backward(self, gradients: list[Tensor], shapes: list[torch.Size]) -> list[Tensor]:
        """Return the gradients of inputs that had these shapes."""
        raise NotImplementedError


@dataclass
class Allreduce(Call):
    op: int | None = None
    average: bool | None = None
    scales: tuple[float, float] = (1.0, 1.0)
    compression: Any = None

    def forward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        options = (self.compression, self.op, *self.scales, self.process_set)
        return direct.grouped_allreduce(tensors, self.average, self.name, *options)

    def backward(self, gradients: list[Tensor], shapes: list[torch.Size]) -> list[Tensor]:
        return self(gradients)


@dataclass
class Reducescatter(Call):
    op: int
    scales: tuple[float, float]
    compression: Any

    def forward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        options = (self.compression, self.op, self.process_set, *self.scales)
        return direct.grouped_reducescatter(tensors, self.name, *options)

    def backward(self, gradients: list[Tensor], shapes: list[torch.Size]) -> list[Tensor]:
        factor = self.scales[0] * self.scales[1]
        if choose_op(None, self.op) == Sum:
            factor *= self.process_set.size() or 1
        return [whole * factor for whole in Allgather(self.name, self.process_set)(gradients)]


@dataclass
class Allgather(Call):
    def forward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return resizable.grouped_allgather(tensors, self.name, self.process_set)

    def backward(self, gradients: list[Tensor], shapes: list[torch.Size]) -> list[Tensor]:
        counts = [shape[0] if shape else 1 for shape in shapes]
        (rows,) = self([torch.tensor([counts], device="cpu")])
        starts = rows[: self.process_set.rank()].sum(0).tolist()
        means = Allreduce(self.name, self.process_set)(gradients)
        return [
            mean.narrow(0, start, count).reshape(shape)
            for mean, start, count, shape in zip(means, starts, counts, shapes, strict=True)
        ]


@dataclass
class Broadcast(Call):
    root_rank: int

    def forward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [direct.broadcast(tensors[0], self.root_rank, self.name, self.process_set)]

    def backward(self, gradients: list[Tensor], shapes: list[torch.Size]) -> list[Tensor]:
        (mean,) = Allreduce(self.name, self.process_set)(gradients)
        # The zeros must depend on `mean`, so that all ranks take part in a second derivative.
        is_root = torch.full((), rank() == self.root_rank, device=mean.device)
        return [mean.where(is_root, 0)]


@dataclass
class Alltoall(Call):
    splits: Iterable[SupportsIndex]
    received: Tensor | None = None  # It is set once the call has run.

    def forward(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        options = (self.splits, self.name, self.process_set)
        result, self.received = resizable.alltoall(tensors[0], *options)
        return [result]

    def backward(self, gradients: list[Tensor], shapes: list[torch.Size]) -> list[Tensor]:
        assert self.received is not None
        (returned,) = Alltoall(self.name, self.process_set, self.received.tolist())(gradients)
        return [returned.reshape(shapes[0])]


def equal_splits(tensor: Tensor, process_set: ProcessSet) -> Iterator[int]:
    """This is a generator so that it raises inside the call, which then fails on the peers too."""
    rows, size = len(tensor), process_set.size() or 1
    if rows % size:
        raise ValueError(f"{rows} rows do not divide among {size} ranks: pass splits")
    yield from [rows // size] * size
