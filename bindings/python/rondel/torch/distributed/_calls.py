"""Translate torch.distributed's calls into the engine's. Roots and peers are ranks of the world.

As with NCCL and Gloo, ranks must agree on the number of elements but not on the shape, so tensors
travel flat. The functions here only check and prepare, so that a call which raises has not yet
taken its number.

A call takes the engine's form for equal sizes wherever every rank can tell that they are equal.
That form needs no exchange of sizes, so the engine can launch it at once.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import rondel
from rondel import Handle, RondelError
from rondel._collectives import Collectives
from rondel._reductions import Compression
from rondel.torch._sparse import gather_parts, reduced
from rondel.torch._streams import use_on_current_stream
from rondel.torch._tensors import TensorAdapter
from rondel.torch.distributed._members import Members
from rondel.torch.distributed._work import Deliver, Request

Op = dist.ReduceOp
# The keys are numbers, since looking up one of torch's enums takes half a microsecond.
PREMUL_SUM = Op.PREMUL_SUM.value
OPS = {
    Op.SUM.value: rondel.Sum,
    PREMUL_SUM: rondel.Sum,
    Op.AVG.value: rondel.Average,
    Op.MIN.value: rondel.Min,
    Op.MAX.value: rondel.Max,
    Op.PRODUCT.value: rondel.Product,
}
BITWISE = {
    Op.BAND.value: torch.bitwise_and,
    Op.BOR.value: torch.bitwise_or,
    Op.BXOR.value: torch.bitwise_xor,
}

versioned = Collectives[Tensor, Tensor](TensorAdapter(keeps_cuda=True, ordered=True))
# These calls leave autograd's version counter alone, as they do in Gloo and NCCL. Programs that
# were written for those may overwrite a saved tensor on purpose.
unversioned = Collectives[Tensor, Tensor](
    TensorAdapter(keeps_cuda=True, bumps_versions=False, ordered=True)
)
assign = TensorAdapter.assign

# The function that starts a call of the engine, and the one that delivers its result.
Call = tuple[Callable[[], Handle[Any]], Deliver | None]
# Starts a call of the engine that writes to the given flat tensor.
Start = Callable[[Tensor], Handle[Any]]


def begin(members: Members, plan: Iterator[Call], count: int) -> list[Request]:
    """Start the plan's calls. On an error, `count` calls still take their numbers."""
    requests = []
    try:
        for start, deliver in list(plan):
            count -= 1
            requests.append((start(), deliver))
    except Exception as error:
        refuse(members, error, count)
        raise
    return requests


def refuse(members: Members, error: Exception, count: int) -> None:
    """Fail `count` calls on the peers, by passing the extension a list that raises."""

    def raising() -> Iterator[Tensor]:
        yield from ()
        raise ValueError(str(error))

    for _ in range(count):
        with suppress(ValueError, RondelError):
            versioned.grouped_allreduce_async(raising(), process_set=members.process_set)


def reduction(op: dist.ReduceOp) -> dict[str, Any]:
    kind = op.op.value
    if kind not in OPS:
        raise ValueError(f"Rondel has no ReduceOp.{op.op.name}")
    factor = float(op.__getstate__()[1]) if kind == PREMUL_SUM else 1.0
    return {"op": OPS[kind], "prescale_factor": factor}


# ---- Layouts ----


def flat(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() == 1 else tensor.detach().reshape(-1)


def empty(like: Tensor, count: int) -> Tensor:
    return torch.empty(count, dtype=like.dtype, device=like.device)


def counts_of(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def are_equal_in_size(tensors: Sequence[Tensor]) -> bool:
    return len(set(counts_of(tensors))) <= 1


def joined(tensors: Sequence[Tensor]) -> Tensor:
    if len({tensor.dtype for tensor in tensors}) > 1:
        raise ValueError("the tensors of a list must have one dtype")
    return torch.cat([flat(tensor) for tensor in tensors])


def parts_of(tensor: Tensor, size: int, splits: Sequence[int] = ()) -> Sequence[Tensor]:
    """Cut a tensor into runs of `splits` rows, or without those into `size` equal parts."""
    if splits:
        return tensor.detach().split(list(splits))  # type: ignore[no-any-return]
    if tensor.numel() % size:
        raise ValueError(f"{tensor.numel()} elements cannot be shared equally by {size} ranks")
    return flat(tensor).detach().tensor_split(size)  # type: ignore[no-any-return]


def into(output: Tensor, start: Start) -> Call:
    """Make a call that writes to the flat form of the output."""
    buffer = flat(output)
    if buffer is output or output.is_contiguous():
        return lambda: start(buffer), None
    return lambda: start(buffer), lambda _: assign(output, buffer)


def into_list(outputs: Sequence[Tensor], like: Tensor, start: Start) -> Call:
    """Make a call whose result is the outputs, one after another."""
    counts = counts_of(outputs)
    buffer = empty(like, sum(counts))

    def deliver(_: object) -> None:
        for output, part in zip(outputs, buffer.split(counts), strict=True):
            assign(output, part)

    return lambda: start(buffer), deliver


def by_parts(output: Tensor, make: Callable[[Tensor], Call]) -> Call:
    """Make a call that writes to views of its output, which must be contiguous for that."""
    if output.is_contiguous():
        return make(output)
    buffer = empty(output, output.numel()).view(output.shape)
    return followed_by(make(buffer), lambda _: assign(output, buffer))


def followed_by(call: Call, then: Deliver) -> Call:
    start, deliver = call
    return start, (lambda result: (deliver(result), then(result))) if deliver else then


# ---- Reductions ----


def allreduce(members: Members, tensor: Tensor, op: dist.ReduceOp) -> Call:
    if tensor.is_sparse:
        return allreduce_sparse(members, tensor, op)
    if op.op.value in BITWISE:
        return bitwise(
            members, tensor, op, functools.partial(versioned.allgather_async, flat(tensor))
        )
    start, options = unversioned.allreduce_async_, reduction(op)
    return into(tensor, lambda buffer: start(buffer, process_set=members.process_set, **options))


def average_compressed(
    members: Members, tensor: Tensor, compression: Compression, residual: Tensor | None
) -> Call:
    start = functools.partial(
        unversioned.allreduce_async_, compression=compression, residual=residual
    )
    return into(tensor, lambda buffer: start(buffer, process_set=members.process_set))


def allreduce_list(members: Members, tensors: Sequence[Tensor], op: dist.ReduceOp) -> Call:
    start, options = unversioned.grouped_allreduce_async_, reduction(op)
    buffers = list(map(flat, tensors))

    def deliver(_: object) -> None:
        for tensor, buffer in zip(tensors, buffers, strict=True):
            if buffer is not tensor and not tensor.is_contiguous():
                assign(tensor, buffer)

    return lambda: start(buffers, process_set=members.process_set, **options), deliver


def bitwise(
    members: Members, output: Tensor, op: dist.ReduceOp, collect: Callable[..., Handle[Any]]
) -> Call:
    """The engine has no bitwise reductions, so collect a row from each rank and fold those."""
    if output.is_floating_point() or output.is_complex():
        raise ValueError(f"ReduceOp.{op.op.name} takes integers, not {output.dtype}")
    fold, count = BITWISE[op.op.value], output.numel()
    rows = empty(output, members.size * count)
    return (
        lambda: collect(process_set=members.process_set, out=rows, equal_rows=True),
        lambda _: assign(output, functools.reduce(fold, rows.view(members.size, count))),
    )


def allreduce_sparse(members: Members, tensor: Tensor, op: dist.ReduceOp) -> Call:
    if op.op != Op.SUM:
        raise ValueError(f"a sparse tensor takes ReduceOp.SUM, not {op.op.name}")

    def deliver(parts: list[Tensor]) -> None:
        if tensor.is_cuda:  # The copy frees its parts, while this stream may still read them.
            use_on_current_stream([tensor])
        with torch.no_grad():
            tensor.copy_(reduced(parts, members.size).coalesce())

    return lambda: gather_parts(tensor.detach(), None, rondel.Sum, members.process_set), deliver


def reduce(members: Members, output: Tensor, tensor: Tensor, root: int, op: dist.ReduceOp) -> Call:
    if op.op.value in BITWISE:
        collect = functools.partial(versioned.gather_async, flat(tensor), root)
        if root == rondel.rank():
            return bitwise(members, output, op, collect)
        return lambda: collect(process_set=members.process_set, equal_rows=True), None
    own, options = flat(tensor), reduction(op)
    collectives = unversioned if output is tensor else versioned

    def start(buffer: Tensor | None = None) -> Handle[Any]:
        return collectives.reduce_async(
            own, root, process_set=members.process_set, out=buffer, **options
        )

    return into(output, start) if root == rondel.rank() else (start, None)


def reduce_scatter(members: Members, output: Tensor, tensor: Tensor, op: dist.ReduceOp) -> Call:
    if members.is_ascending:
        return reduce_scatter_flat(members, output, flat(tensor), op)
    return reduce_scatter_list(members, output, parts_of(tensor, members.size), op)


def reduce_scatter_list(
    members: Members, output: Tensor, shares: Sequence[Tensor], op: dist.ReduceOp
) -> Call:
    """The shares must be equal in size."""
    return reduce_scatter_flat(members, output, joined(members.ascending(shares)), op)


def reduce_scatter_flat(members: Members, output: Tensor, own: Tensor, op: dist.ReduceOp) -> Call:
    if op.op.value in BITWISE:
        return bitwise(members, output, op, functools.partial(versioned.alltoall_async, own))
    start, options = versioned.reducescatter_async, reduction(op)
    return into(output, lambda out: start(own, process_set=members.process_set, out=out, **options))


# ---- Moving data ----


def broadcast(members: Members, tensor: Tensor, root: int) -> Call:
    start = unversioned.broadcast_async_
    return into(tensor, lambda buffer: start(buffer, root, None, members.process_set))


def allgather(members: Members, output: Tensor, tensor: Tensor) -> Call:
    if not members.is_ascending:
        return by_parts(
            output, lambda x: allgather_list(members, parts_of(x, members.size), tensor)
        )
    start, own, process_set = versioned.allgather_async, flat(tensor), members.process_set
    return into(output, lambda out: start(own, None, process_set, out=out, equal_rows=True))


def allgather_list(members: Members, outputs: Sequence[Tensor], tensor: Tensor) -> Call:
    ordered, equal = members.ascending(outputs), are_equal_in_size(outputs)
    check_own_part(members, outputs, tensor)
    start = functools.partial(versioned.allgather_async, flat(tensor), None, members.process_set)
    return into_list(ordered, tensor, lambda out: start(out=out, equal_rows=equal))


def check_own_part(members: Members, outputs: Sequence[Tensor], tensor: Tensor) -> None:
    """The engine checks only the total size, so each rank vouches for its own part."""
    if outputs[members.rank].numel() != tensor.numel():
        raise ValueError(
            f"the outputs have {counts_of(outputs)} elements, but this rank passes {tensor.numel()}"
        )


def gather(members: Members, output: Tensor, tensor: Tensor, root: int) -> Call:
    gather_own = functools.partial(versioned.gather_async, flat(tensor), root, None)

    def start(out: Tensor | None = None) -> Handle[Any]:
        return gather_own(members.process_set, out=out, equal_rows=True)

    if root != rondel.rank():
        return start, None
    if members.is_ascending:
        return into(output, start)
    return by_parts(
        output, lambda x: into_list(members.ascending(parts_of(x, members.size)), tensor, start)
    )


def gather_list(members: Members, outputs: Sequence[Tensor], tensor: Tensor, root: int) -> Call:
    """Only the root knows the sizes, so the others cannot tell whether they are equal."""
    start = functools.partial(versioned.gather_async, flat(tensor), root, None, members.process_set)
    if root != rondel.rank():
        return start, None
    return into_list(members.ascending(outputs), tensor, lambda out: start(out=out))


def scatter(members: Members, output: Tensor, tensors: Sequence[Tensor], root: int) -> Call:
    if root != rondel.rank():
        whole = empty(output, output.numel() * members.size)  # Only its shape is used.
    elif any(tensor.numel() != output.numel() for tensor in tensors):
        raise ValueError(f"each tensor to scatter needs the output's {output.numel()} elements")
    else:
        whole = joined(members.ascending(tensors))
    start = unversioned.scatter_async
    return into(output, lambda out: start(whole, root, None, members.process_set, out=out))


def alltoall(
    members: Members,
    output: Tensor,
    tensor: Tensor,
    output_splits: Sequence[int],
    input_splits: Sequence[int],
) -> Call:
    """Empty lists of splits mean equal splits."""
    size, expected, splits = members.size, [*map(int, output_splits)], [*map(int, input_splits)]
    if not members.is_ascending:
        parts = parts_of(tensor, size, splits)
        return by_parts(
            output, lambda x: alltoall_list(members, parts_of(x, size, expected), parts)
        )
    start, process_set = unversioned.alltoall_async, members.process_set
    # On the CPU the exchange of sizes costs little, and lets only some ranks pass splits.
    if tensor.is_cuda and not (splits or expected):
        own = flat(tensor)
        return into(
            output, lambda out: start(own, None, None, process_set, out=out, equal_rows=True)
        )
    splits = splits or [len(tensor) // size] * size
    return (
        lambda: start(tensor, splits, None, process_set, out=output),
        functools.partial(check_splits, expected) if expected else None,
    )


def alltoall_list(members: Members, outputs: Sequence[Tensor], tensors: Sequence[Tensor]) -> Call:
    outputs, tensors = members.ascending(outputs), members.ascending(tensors)
    whole, splits = joined(tensors), counts_of(tensors)
    start = functools.partial(versioned.alltoall_async, whole, splits, None, members.process_set)
    call = into_list(outputs, whole, lambda out: start(out=out))
    return followed_by(call, functools.partial(check_splits, counts_of(outputs)))


def check_splits(expected: list[int], result: tuple[Tensor, Tensor]) -> None:
    if (received := result[1].tolist()) != expected:
        raise ValueError(f"the output's splits are {expected}, but {received} arrived")


def barrier(members: Members) -> Call:
    return lambda: rondel.barrier_async(members.process_set), None


def send(members: Members, tensor: Tensor, peer: int, tag: int) -> Request:
    return versioned.send_async(flat(tensor), peer, tag, members.process_set), None


def receive(members: Members, tensor: Tensor, peer: int | None, tag: int) -> Request:
    receive_into = unversioned.receive_async
    start, deliver = into(tensor, lambda out: receive_into(out, peer, tag, members.process_set))
    return start(), deliver
