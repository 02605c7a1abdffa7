"""Each collective of torch.distributed and of rondel.torch, with the result that it must give."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from setups import SIZE

import rondel.torch as hvd

ROOT = 1


class Call(NamedTuple):
    # This takes an input, and gives a function that waits and returns the result.
    start: Callable
    # This takes the inputs of all ranks, stacked, and a rank. It gives None for any result.
    expected: Callable


def inputs_of_all(columns=6, step=0):
    """Give small whole numbers, whose sums and averages are exact in any order."""
    generator = torch.Generator().manual_seed(step)
    return torch.randint(-30, 30, (SIZE, SIZE, columns), generator=generator).float()


def check(name, result, inputs, rank):
    expected = CALLS[name].expected(inputs, rank)
    assert expected is None or torch.equal(result.cpu(), expected), f"{name} gave {result}"


def waiter(works, result):
    def wait():
        for work in works:
            work.wait()
        return torch.stack(result) if isinstance(result, list) else result

    return wait


def in_place(collective, **options):
    return lambda tensor: waiter([collective(tensor, async_op=True, **options)], tensor)


def out_of_place(collective, make_output):
    def start(tensor):
        output = make_output(tensor)
        return waiter([collective(output, tensor, async_op=True)], output)

    return start


def on_transposed(start):
    """The engine cannot work on such a tensor, so its result has to be copied back."""
    return lambda tensor: start(tensor.t().contiguous().t())


def ring(tensor):
    rank, received = dist.get_rank(), torch.empty_like(tensor)
    send = dist.P2POp(dist.isend, tensor, (rank + 1) % SIZE)
    receive = dist.P2POp(dist.irecv, received, (rank - 1) % SIZE)
    return waiter(dist.batch_isend_irecv([send, receive]), received)


def by_handle(collective, **options):
    def start(tensor):
        handle = collective(tensor, **options)
        return lambda: hvd.synchronize(handle)

    return start


def all_to_all(tensor):
    wait = by_handle(hvd.alltoall_async)(tensor)
    return lambda: wait()[0]


def total(inputs, _):
    return inputs.sum(0)


def joined(inputs, _):
    return inputs.flatten(0, 1)


def own_rows(inputs, rank):
    return inputs[:, rank]


def own_total(inputs, rank):
    return inputs[:, rank].sum(0, keepdim=True)


def roots(inputs, _):
    return inputs[ROOT]


# NCCL can make each of these directly on the caller's tensors.
PLAIN = {
    "all_reduce": Call(in_place(dist.all_reduce), total),
    "all_reduce with AVG": Call(
        in_place(dist.all_reduce, op=dist.ReduceOp.AVG), lambda inputs, _: inputs.mean(0)
    ),
    "reduce": Call(
        in_place(dist.reduce, dst=ROOT),
        lambda inputs, rank: inputs.sum(0) if rank == ROOT else None,
    ),
    "broadcast": Call(in_place(dist.broadcast, src=ROOT), roots),
    "all_gather_into_tensor": Call(
        out_of_place(dist.all_gather_into_tensor, lambda x: x.new_empty(SIZE * SIZE, x.shape[1])),
        joined,
    ),
    "reduce_scatter_tensor": Call(
        out_of_place(dist.reduce_scatter_tensor, lambda x: torch.empty_like(x[:1])), own_total
    ),
    "all_to_all_single": Call(out_of_place(dist.all_to_all_single, torch.empty_like), own_rows),
}
# These need a temporary tensor.
COPIED = {
    "all_reduce of a strided tensor": Call(on_transposed(in_place(dist.all_reduce)), total),
    "all_gather into a list": Call(
        out_of_place(dist.all_gather, lambda x: [torch.empty_like(x) for _ in range(SIZE)]),
        lambda inputs, _: inputs,
    ),
    "hvd.allreduce_ of a strided tensor": Call(
        on_transposed(by_handle(hvd.allreduce_async_, op=hvd.Sum)), total
    ),
}
NEGOTIATED = {
    "hvd.allreduce": Call(by_handle(hvd.allreduce_async, op=hvd.Sum), total),
    "hvd.broadcast": Call(by_handle(hvd.broadcast_async, root_rank=ROOT), roots),
    "hvd.reducescatter": Call(by_handle(hvd.reducescatter_async, op=hvd.Sum), own_total),
}
# These allocate their results only when the ranks have told each other their sizes.
RAGGED = {
    "hvd.allgather": Call(by_handle(hvd.allgather_async), joined),
    "hvd.alltoall": Call(all_to_all, own_rows),
}
SENDS = {"batch_isend_irecv": Call(ring, lambda inputs, rank: inputs[rank - 1])}

CALLS = PLAIN | COPIED | NEGOTIATED | RAGGED | SENDS
