"""Translate torch.distributed's calls into the engine's. Roots and peers are ranks of the world.

As with NCCL and Gloo, ranks must agree on the number of elements but not on the shape, so tensors
travel flat. The functions here only check and prepare, so that a call which raises has not yet
taken its number.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

import rondel
from rondel import Handle, ProcessSet, RondelError
from rondel._collectives import Collectives
from rondel.torch._sparse import gather_parts, reduced
from rondel.torch._tensors import TensorAdapter, direct, staged
from rondel.torch.distributed._work import Request

Op = dist.ReduceOp
OPS = {
    Op.SUM: rondel.Sum,
    Op.PREMUL_SUM: rondel.Sum,
    Op.AVG: rondel.Average,
    Op.MIN: rondel.Min,
    Op.MAX: rondel.Max,
    Op.PRODUCT: rondel.Product,
}
BITWISE = {Op.BAND: torch.bitwise_and, Op.BOR: torch.bitwise_or, Op.BXOR: torch.bitwise_xor}

# These calls leave autograd's version counter alone, as they do in Gloo and NCCL. Programs that
# were written for those may overwrite a saved tensor on purpose.
unversioned = Collectives[Tensor, Tensor](TensorAdapter(keeps_cuda=True, bumps_versions=False))


class Call(NamedTuple):
    start: Callable[[], Handle[Any]]
    deliver: Callable[[Any], object] | None = None

    def begin(self) -> Request:
        return Request(self.start(), self.deliver)


def refuse(members: ProcessSet, error: Exception, count: int) -> None:
    """Fail `count` calls on the peers, by passing the extension a list that raises."""

    def raising() -> Iterator[Tensor]:
        yield from ()
        raise ValueError(str(error))

    for _ in range(count):
        with suppress(ValueError, RondelError):
            direct.grouped_allreduce_async(raising(), process_set=members)


def reduction(op: dist.ReduceOp) -> dict[str, Any]:
    kind = op.op
    if kind not in OPS:
        raise ValueError(f"Rondel has ReduceOp.{kind.name} for all_reduce only")
    factor = float(op.__getstate__()[1]) if kind == Op.PREMUL_SUM else 1.0
    return {"op": OPS[kind], "prescale_factor": factor}


def flat(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() == 1 else tensor.detach().reshape(-1)


def joined(tensors: Sequence[Tensor]) -> Tensor:
    if len({tensor.dtype for tensor in tensors}) > 1:
        raise ValueError("the tensors of a list must have one dtype")
    return torch.cat([flat(tensor) for tensor in tensors])


def into(output: Tensor, start: Callable[[Tensor], Handle[Any]]) -> Call:
    """Make a call that writes to the flat form of the output."""
    buffer = flat(output)
    if buffer is output or output.is_contiguous():
        return Call(lambda: start(buffer))
    return Call(lambda: start(buffer), lambda _: direct.adapter.assign(output, buffer))


def split_into(outputs: Sequence[Tensor], result: Tensor) -> None:
    counts = [output.numel() for output in outputs]
    if sum(counts) != result.numel():
        raise ValueError(f"the outputs have {counts} elements, but {result.numel()} have arrived")
    for output, part in zip(outputs, result.split(counts), strict=True):
        direct.adapter.assign(output, part)


def check_splits(expected: list[int], received: Tensor) -> None:
    if received.tolist() != expected:
        raise ValueError(f"the output's splits are {expected}, but {received.tolist()} arrived")


def allreduce(members: ProcessSet, tensor: Tensor, op: dist.ReduceOp) -> Call:
    if tensor.is_sparse:
        return allreduce_sparse(members, tensor, op)
    if fold := BITWISE.get(op.op):
        row = flat(tensor)[None]
        return Call(
            lambda: staged.allgather_async(row, None, members),
            lambda rows: split_into([tensor], functools.reduce(fold, rows)),
        )
    start, options = unversioned.allreduce_async_, reduction(op)
    return into(tensor, lambda buffer: start(buffer, process_set=members, **options))


def allreduce_sparse(members: ProcessSet, tensor: Tensor, op: dist.ReduceOp) -> Call:
    if op.op != Op.SUM:
        raise ValueError(f"a sparse tensor takes ReduceOp.SUM, not {op.op.name}")

    def deliver(parts: list[Tensor]) -> None:
        with torch.no_grad():
            tensor.copy_(reduced(parts, members.size() or 0).coalesce())

    return Call(lambda: gather_parts(tensor.detach(), None, rondel.Sum, members), deliver)


def reduce(
    members: ProcessSet, output: Tensor, tensor: Tensor, root: int, op: dist.ReduceOp
) -> Call:
    own, options = flat(tensor), reduction(op)
    collectives = unversioned if output is tensor else direct

    def start(buffer: Tensor | None = None) -> Handle[Any]:
        return collectives.reduce_async(own, root, process_set=members, out=buffer, **options)

    return into(output, start) if root == rondel.rank() else Call(start)


def reduce_scatter(members: ProcessSet, output: Tensor, tensor: Tensor, op: dist.ReduceOp) -> Call:
    start, own, options = direct.reducescatter_async, flat(tensor), reduction(op)
    return into(output, lambda buffer: start(own, process_set=members, out=buffer, **options))


def broadcast(members: ProcessSet, tensor: Tensor, root: int) -> Call:
    start = unversioned.broadcast_async_
    return into(tensor, lambda buffer: start(buffer, root, None, members))


def allgather(members: ProcessSet, output: Tensor, tensor: Tensor) -> Call:
    own = flat(tensor)
    return into(output, lambda buffer: direct.allgather_async(own, None, members, out=buffer))


def allgather_list(members: ProcessSet, outputs: Sequence[Tensor], tensor: Tensor) -> Call:
    start = functools.partial(staged.allgather_async, flat(tensor), None, members)
    return Call(start, functools.partial(split_into, outputs))


def gather(members: ProcessSet, outputs: Sequence[Tensor], tensor: Tensor, root: int) -> Call:
    start = functools.partial(staged.gather_async, flat(tensor), root, None, members)
    return Call(start, functools.partial(split_into, outputs) if root == rondel.rank() else None)


def scatter(members: ProcessSet, output: Tensor, tensors: Sequence[Tensor], root: int) -> Call:
    if root != rondel.rank():
        count = output.numel() * (members.size() or 0)
        whole = output.new_empty(count)  # Only its shape is used.
    elif any(tensor.numel() != output.numel() for tensor in tensors):
        raise ValueError(f"each tensor to scatter needs the output's {output.numel()} elements")
    else:
        whole = joined(tensors)
    start = unversioned.scatter_async
    return into(output, lambda buffer: start(whole, root, None, members, out=buffer))


def alltoall(
    members: ProcessSet,
    output: Tensor,
    tensor: Tensor,
    output_splits: Sequence[int],
    input_splits: Sequence[int],
) -> Call:
    """Empty lists of splits mean equal splits."""
    size, expected = members.size() or 0, list(map(int, output_splits))
    splits = list(map(int, input_splits)) or [len(tensor) // size] * size
    return Call(
        lambda: unversioned.alltoall_async(tensor, splits, None, members, out=output),
        (lambda result: check_splits(expected, result[1])) if expected else None,
    )


def alltoall_list(
    members: ProcessSet, outputs: Sequence[Tensor], tensors: Sequence[Tensor]
) -> Call:
    def deliver(result: tuple[Tensor, Tensor]) -> None:
        check_splits([output.numel() for output in outputs], result[1])
        split_into(outputs, result[0])

    whole, splits = joined(tensors), [tensor.numel() for tensor in tensors]
    return Call(lambda: staged.alltoall_async(whole, splits, None, members), deliver)


def barrier(members: ProcessSet) -> Call:
    return Call(lambda: rondel.barrier_async(members))


def send(members: ProcessSet, tensor: Tensor, peer: int, tag: int) -> Request:
    return Request(direct.send_async(flat(tensor), peer, tag, members))


def receive(members: ProcessSet, tensor: Tensor, peer: int | None, tag: int) -> Request:
    start = unversioned.receive_async
    return into(tensor, lambda buffer: start(buffer, peer, tag, members)).begin()
