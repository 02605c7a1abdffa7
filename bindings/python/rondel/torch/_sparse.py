"""Reduce sparse tensors by an allgather, since all ranks' entries together represent their sum."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from rondel._core import Handle, RondelError
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Average, AverageActive, Sum, choose_op
from rondel.torch._compiler import uncompiled
from rondel.torch._tensors import direct, engine_takes_cuda


def sparse_of(indices: Tensor, values: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.sparse_coo_tensor(
        indices, values, shape, device=values.device, check_invariants=False
    )


def is_integer(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def parts_of(tensor: Tensor, op: int) -> Iterator[Tensor]:
    """This is a generator so that it raises inside the call, which then fails on the peers too."""
    if not getattr(tensor, "is_sparse", False):
        raise ValueError("expected a sparse COO tensor: see Tensor.to_sparse_coo()")
    reduction = choose_op(None, op)
    if reduction not in (Sum, Average, AverageActive):
        raise NotImplementedError(
            f"sparse tensors can be summed or averaged, but {reduction.name} needs a dense one"
        )
    if reduction != Sum and is_integer(tensor):  # Repeated entries wrap, as in to_dense().
        tensor = tensor.coalesce()
    yield tensor._indices().t()
    yield tensor._values()
    # The op and the shape travel too, so that they are compared. On a GPU they are the shape of an
    # empty tensor, since reading them as data would make the host wait.
    if tensor.is_cuda and engine_takes_cuda():
        yield torch.empty(
            (1, 0, int(reduction), *tensor.shape), dtype=torch.uint8, device=tensor.device
        )
    else:
        yield torch.tensor([[reduction, *tensor.shape]], device="cpu")


def gather_parts(
    tensor: Tensor, name: str | None, op: int, process_set: ProcessSet
) -> Handle[list[Tensor]]:
    return direct.grouped_allgather_async(parts_of(tensor, op), name, process_set)


def integer_average(indices: Tensor, values: Tensor, shape: Sequence[int], count: int) -> Tensor:
    """Average and truncate toward zero. Quotients and remainders apart cannot overflow."""
    wide = values.long()
    quotients, remainders = (
        sparse_of(indices, part, shape).coalesce() for part in (wide // count, wide % count)
    )
    floor = quotients.values() + remainders.values() // count
    mean = floor + ((floor < 0) & (remainders.values() % count > 0))
    return sparse_of(quotients.indices(), mean.to(values.dtype), shape)


def op_and_shape(calls: Tensor) -> list[int]:
    if calls.is_cuda:
        return list(calls.shape[2:])
    if (calls != calls[0]).any():
        raise RondelError(f"ranks disagree on a sparse tensor's [op, *shape]: {calls.tolist()}")
    return list(calls[0].tolist())


def reduced(parts: list[Tensor], size: int) -> Tensor:
    """Build the result from the gathered parts, in which `calls` has a row for each active rank."""
    indices, values, calls = parts
    op, *shape = op_and_shape(calls)
    if op == Sum:
        return sparse_of(indices.t(), values, shape)
    count = size if op == Average else len(calls)
    if is_integer(values):
        return integer_average(indices.t(), values, shape, count)
    return sparse_of(indices.t(), values / count, shape)


@uncompiled
def sparse_allreduce_async(
    tensor: Tensor,
    name: str | None = None,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
) -> Callable[[], Tensor]:
    """Give a function that waits for the result, which is not coalesced."""
    handle, size = gather_parts(tensor, name, op, process_set), process_set.size() or 0
    return uncompiled(lambda: reduced(handle.wait(), size))
