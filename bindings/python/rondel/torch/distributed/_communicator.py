"""A group's calls on Rondel. Each method takes the full form of its arguments."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from rondel._reductions import Compression
from rondel.torch._tensors import bump_version
from rondel.torch.distributed import _calls, _fsdp, _process_sets
from rondel.torch.distributed._calls import Call
from rondel.torch.distributed._members import Members
from rondel.torch.distributed._order import CallQueue, Collective, MemoryUse
from rondel.torch.distributed._streams import GpuCalls, GpuTransfer
from rondel.torch.distributed._work import Coalesced, Request, Transfer, Work

Tensors = list[Tensor]
Options = Any  # Each call has a class of its own.


def chained(lists: list[Tensors]) -> Tensors:
    return [tensor for tensors in lists for tensor in tensors]


class Coalescing(threading.local):
    calls: list[Work] | None = None  # Those that a coalescing manager has seen, while one is open.


class Communicator:
    def __init__(self, members: Members) -> None:
        self.members = members
        self.queue = CallQueue()  # The pending calls on host memory.
        self.gpu_calls = GpuCalls(members)
        self.coalescing = Coalescing()
        self.collectives = 0
        self.is_closed = False

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            _process_sets.release(self.members.process_set)

    def start(
        self,
        what: str,
        plan: Iterator[Call],
        count: int,
        memory: MemoryUse,
        opts: Options,
    ) -> Work:
        """Start a collective, which takes `count` calls of the engine.

        The plan is a generator, so that it reads no tensor before earlier calls have written it.
        """
        members, tensors = self.members, memory.outputs or memory.inputs
        self.collectives += 1
        if tensors and tensors[0].is_cuda:
            work = self.gpu_calls.start(what, plan, count, memory, opts)
        else:
            if self.queue.pending:
                plan = self.after_conflicts(plan, memory)
            requests = _calls.begin(members, plan, count)
            work = Collective(what, requests, memory, members, opts, self.queue)
        if self.coalescing.calls is not None:
            self.coalescing.calls.append(work)
        return work

    def after_conflicts(self, plan: Iterator[Call], memory: MemoryUse) -> Iterator[Call]:
        """This is part of the plan, so that an earlier call's error fails this one on all ranks."""
        self.queue.wait_for_conflicts(memory)
        yield from plan

    def root_in(self, opts: Options) -> int:
        return self.members.world_rank(opts.rootRank)

    def start_coalescing(self) -> None:
        self.coalescing.calls = []

    def end_coalescing(self) -> Work:
        calls, self.coalescing.calls = self.coalescing.calls or [], None
        return calls[0] if len(calls) == 1 else Coalesced(calls, self.members)

    # ---- Reductions ----

    def allreduce(self, tensors: Tensors, opts: Options) -> Work:
        plan = (_calls.allreduce(self.members, tensor, opts.reduceOp) for tensor in tensors)
        return self.start("all_reduce", plan, len(tensors), MemoryUse((), tensors), opts)

    def average_compressed(
        self, tensor: Tensor, compression: Compression, residual: Tensor | None
    ) -> Work:
        plan = (_calls.average_compressed(self.members, x, compression, residual) for x in [tensor])
        opts = torch.distributed.AllreduceOptions()
        return self.start("all_reduce", plan, 1, MemoryUse((), [tensor]), opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Options) -> Work:
        """On a GPU the list is one call, so that it takes one launch."""
        op = opts.reduceOp
        are_dense_cuda = all(x.is_cuda and not x.is_sparse for x in tensors)
        if tensors and are_dense_cuda and op.op.value in _calls.OPS:
            plan = (_calls.allreduce_list(self.members, x, op) for x in [tensors])
            work = self.start("all_reduce", plan, 1, MemoryUse((), tensors), opts)
        else:
            work = self.allreduce(tensors, opts)
        for tensor in tensors:
            bump_version(tensor)
        return work

    def reduce(self, tensors: Tensors, opts: Options) -> Work:
        plan = (
            _calls.reduce(self.members, x, x, self.root_in(opts), opts.reduceOp) for x in tensors
        )
        return self.start("reduce", plan, len(tensors), MemoryUse((), tensors), opts)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Options) -> Work:
        """Shares of unequal size take one reduce each. On the CPU that also saves a copy."""
        members, op, shares = self.members, opts.reduceOp, chained(inputs)
        pairs = zip(outputs, inputs, strict=True)
        if outputs and outputs[0].is_cuda and _calls.are_equal_in_size(shares):
            plan = (_calls.reduce_scatter_list(members, *pair, op) for pair in pairs)
            count = len(outputs)
        else:
            plan = (
                _calls.reduce(members, output, share, root, op)
                for output, own in pairs
                for root, share in zip(sorted(members.ranks), members.ascending(own), strict=True)
            )
            count = len(outputs) * members.size
        return self.start("reduce_scatter", plan, count, MemoryUse(shares, outputs), opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        plan = (_calls.reduce_scatter(self.members, *pair, opts.reduceOp) for pair in pairs)
        return self.start("reduce_scatter", plan, len(inputs), MemoryUse(inputs, outputs), opts)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Options) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    # ---- Moving data ----

    def broadcast(self, tensors: Tensors, opts: Options) -> Work:
        plan = (_calls.broadcast(self.members, tensor, self.root_in(opts)) for tensor in tensors)
        return self.start("broadcast", plan, len(tensors), MemoryUse((), tensors), opts)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Options) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        plan = (_calls.allgather_list(self.members, *pair) for pair in pairs)
        memory = MemoryUse(inputs, chained(outputs))
        return self.start("all_gather", plan, len(inputs), memory, opts)

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Options) -> Work:
        """Here `outputs` has a list for each rank, not for each input."""
        pairs = zip(zip(*outputs, strict=True), inputs, strict=True)
        plan = (_calls.allgather_list(self.members, *pair) for pair in pairs)
        memory = MemoryUse(inputs, chained(outputs))
        return self.start("all_gather", plan, len(inputs), memory, opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Options) -> Work:
        plan = (_calls.allgather(self.members, *pair) for pair in zip(outputs, inputs, strict=True))
        return self.start("all_gather", plan, len(inputs), MemoryUse(inputs, outputs), opts)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Options) -> Work:
        _fsdp.adapt_if_imported()  # This is FSDP2's first call.
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Options) -> Work:
        parts = chained(outputs)
        plan = (_calls.gather_list(self.members, parts, x, self.root_in(opts)) for x in inputs)
        return self.start("gather", plan, len(inputs), MemoryUse(inputs, parts), opts)

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Options) -> Work:
        plan = (_calls.gather(self.members, output, x, self.root_in(opts)) for x in [tensor])
        return self.start("gather", plan, 1, MemoryUse([tensor], [output]), opts)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Options) -> Work:
        parts = chained(inputs)
        plan = (_calls.scatter(self.members, x, parts, self.root_in(opts)) for x in outputs)
        return self.start("scatter", plan, len(outputs), MemoryUse(parts, outputs), opts)

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_splits: Sequence[int],
        input_splits: Sequence[int],
        opts: Options,
    ) -> Work:
        splits = output_splits, input_splits
        plan = (_calls.alltoall(self.members, output, x, *splits) for x in [tensor])
        return self.start("all_to_all", plan, 1, MemoryUse([tensor], [output]), opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Options) -> Work:
        plan = (_calls.alltoall_list(self.members, outputs, x) for x in [inputs])
        return self.start("all_to_all", plan, 1, MemoryUse(inputs, outputs), opts)

    # ---- Barriers ----

    def barrier(self, opts: Options) -> Work:
        """As with NCCL, a rank that uses a GPU arrives once its current stream has."""
        if torch.cuda.is_initialized() and (gpu := self.gpu_of_barrier(opts)) is not None:
            self.gpu_calls.drain(gpu, self.members.timeout_of(opts))
        return self.host_barrier("barrier", opts)

    def gpu_of_barrier(self, opts: Options) -> int | None:
        if opts.device_ids:
            return int(opts.device_ids[0])
        is_bound = opts.device is not None and opts.device.type == "cuda"
        return opts.device.index if is_bound and self.gpu_calls.gpu is None else self.gpu_calls.gpu

    def monitored_barrier(self, opts: Options) -> None:
        """Every rank that times out names all that are missing, as `wait_all_ranks` asks."""
        self.host_barrier("monitored_barrier", opts).wait()

    def host_barrier(self, what: str, opts: Options) -> Work:
        return self.start(what, iter([_calls.barrier(self.members)]), 1, MemoryUse((), []), opts)

    # ---- Send and receive ----

    def send(self, tensors: Tensors, rank: int, tag: int = 0) -> Work | None:
        peer = self.members.world_rank(rank)
        requests = [_calls.send(self.members, tensor, peer, tag) for tensor in tensors]
        return self.transfer(f"the send to rank {peer}", requests, tensors, [peer])

    def recv(self, tensors: Tensors, rank: int, tag: int = 0) -> Work | None:
        peer = self.members.world_rank(rank)
        requests = [_calls.receive(self.members, tensor, peer, tag) for tensor in tensors]
        return self.transfer(f"the receive from rank {peer}", requests, tensors, [peer])

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work | None:
        requests = [_calls.receive(self.members, tensor, None, tag) for tensor in tensors]
        return self.transfer("the receive from any rank", requests, tensors, self.members.ranks)

    def transfer(
        self, what: str, requests: list[Request], tensors: Tensors, peers: list[int]
    ) -> Work | None:
        """Inside a coalescing manager there is nothing to wait for yet, as with NCCL."""
        if tensors and tensors[0].is_cuda:
            work: Work = GpuTransfer(what, requests, tensors, self.members, peers)
            work.devices = [tensors[0].device]
        else:
            work = Transfer(what, requests, tensors, self.members, peers)
        if self.coalescing.calls is None:
            return work
        self.coalescing.calls.append(work)
        return None
