"""Reducing sparse tensors: all ranks' entries together stand for their sum."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from rondel._core import RondelError
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Average, Sum, choose_op
from rondel.torch._compiler import uncompiled
from rondel.torch._tensors import staged_movers


def sparse_of(indices: Tensor, values: Tensor, shape: torch.Size) -> Tensor:
    return torch.sparse_coo_tensor(
        indices, values, shape, device=values.device, check_invariants=False
    )


def parts_of(tensor: Tensor, op: int) -> Iterator[Tensor]:
    """A generator, so that it raises inside the call, and the peers hear of it."""
    if not getattr(tensor, "is_sparse", False):
        raise ValueError("expected a sparse COO tensor: see Tensor.to_sparse_coo()")
    reduction = choose_op(None, op)
    if reduction not in (Sum, Average):
        raise NotImplementedError(
            f"sparse tensors can be summed or averaged, but {reduction.name} needs a dense one"
        )
    yield tensor._indices().t()
    yield tensor._values()
    # The engine compares neither of these, since they shape no part.
    yield torch.tensor([[reduction, *tensor.shape]], device="cpu")


@uncompiled
def sparse_allreduce_async(
    tensor: Tensor,
    name: str | None = None,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
) -> Callable[[], Tensor]:
    """Give a function that waits for the result, which is not coalesced."""
    handle = staged_movers.grouped_allgather_async(parts_of(tensor, op), name, process_set)
    shape, size = tensor.shape, process_set.size()

    @uncompiled
    def result() -> Tensor:
        indices, values, calls = handle.wait()
        if (calls != calls[0]).any():
            raise RondelError(f"ranks disagree on a sparse tensor's [op, *shape]: {calls.tolist()}")
        if choose_op(None, op) == Average:
            is_whole = not (values.is_floating_point() or values.is_complex())
            if is_whole:  # shares would each be truncated
                total = sparse_of(indices.t(), values, shape).coalesce()
                indices, values = total.indices().t(), total.values()
            values = values.div(size, rounding_mode="trunc" if is_whole else None)
        return sparse_of(indices.t(), values, shape)

    return result
