"""The process group, with the methods that torch calls from Python and from C++."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, Self

import torch.distributed as dist
from torch import Tensor

import rondel
from _rondel_hooks.environment import BACKEND_NAME
from rondel import ProcessSet
from rondel.torch._tensors import bump_version
from rondel.torch.distributed import _calls, _process_sets
from rondel.torch.distributed._calls import Call
from rondel.torch.distributed._order import CallQueue, Collective, MemoryUse
from rondel.torch.distributed._work import Request, Work

Tensors = list[Tensor]
Options = Any  # each call has a class of its own

SUM = dist.ReduceOp(dist.ReduceOp.SUM)


def op_in(opts: Options) -> dist.ReduceOp:
    """Return the op of an options object. torch's own methods also pass the op itself."""
    op = getattr(opts, "reduceOp", SUM if opts is None else opts)
    return op if hasattr(op, "op") else dist.ReduceOp(op)


def listed(tensors: Tensors | Tensor) -> Tensors:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def chained(lists: list[Tensors]) -> Tensors:
    return [tensor for tensors in lists for tensor in tensors]


class ProcessGroupRondel(dist.ProcessGroup):  # type: ignore[misc]
    def __init__(self, members: ProcessSet, name: str, timeout: timedelta) -> None:
        super().__init__(members.rank(), members.size())
        self.members = members
        self.ranks = list(members.ranks or ())
        self.limit = timeout
        self.label = name
        self.description = "undefined"
        self.queue = CallQueue()

    def getBackendName(self) -> str:
        return BACKEND_NAME

    def getGroupName(self) -> str:
        return self.label

    def setGroupName(self, name: str) -> None:
        self.label = name

    def getGroupDesc(self) -> str:
        return self.description

    def setGroupDesc(self, description: str) -> None:
        self.description = description

    name = _get_backend_name = getBackendName
    _set_group_name = setGroupName
    _set_group_desc = setGroupDesc
    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)

    def _get_backend(self, device: object) -> Self:
        """torch asks a group's backend what it supports, and this group is its own backend."""
        return self

    supports_coalescing = supports_splitting = supports_time_estimate = False

    def supports_tensor_alloc(self, device: object) -> bool:
        return False

    def __repr__(self) -> str:
        return f"ProcessGroupRondel(name={self.label!r}, ranks={self.ranks})"

    def set_timeout(self, timeout: timedelta) -> None:
        self.limit = timeout

    def shutdown(self) -> None:
        _process_sets.release(self.members)

    abort = shutdown

    def start(
        self, what: str, plan: Iterator[Call], count: int, inputs: Tensors, outputs: Tensors
    ) -> Work:
        """Start the plan's calls. On an error, `count` calls still take their numbers.

        The plan is a generator, so that it reads no tensor before earlier calls have written it.
        """
        memory, requests = MemoryUse(inputs, outputs), []
        try:
            self.queue.wait_for_conflicts(memory)
            for call in list(plan):
                count -= 1
                requests.append(call.begin())
        except Exception as error:
            _calls.refuse(self.members, error, count)
            raise
        return Collective(what, requests, memory, self.ranks, self.limit, queue=self.queue)

    def world_rank(self, rank: int) -> int:
        if not 0 <= rank < len(self.ranks):
            raise ValueError(f"a group of {len(self.ranks)} ranks has no rank {rank}")
        return self.ranks[rank]

    def root_in(self, opts: Options) -> int:
        return self.world_rank(getattr(opts, "rootRank", opts or 0))

    # ---- Reductions ----

    def allreduce(self, tensors: Tensors | Tensor, opts: Options = None) -> Work:
        tensors = listed(tensors)
        plan = (_calls.allreduce(self.members, tensor, op_in(opts)) for tensor in tensors)
        return self.start("all_reduce", plan, len(tensors), [], tensors)

    def allreduce_coalesced(self, tensors: Tensors, opts: Options = None) -> Work:
        work = self.allreduce(tensors, opts)
        for tensor in tensors:
            bump_version(tensor)
        return work

    def reduce(self, tensors: Tensors, opts: Options = None) -> Work:
        plan = (_calls.reduce(self.members, x, x, self.root_in(opts), op_in(opts)) for x in tensors)
        return self.start("reduce", plan, len(tensors), [], tensors)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Options = None) -> Work:
        """Make one reduce for each rank, since the ranks' shares may differ in size."""
        plan = (
            _calls.reduce(self.members, output, share, root, op_in(opts))
            for output, shares in zip(outputs, inputs, strict=True)
            for root, share in zip(self.ranks, self.one_for_each(shares), strict=True)
        )
        count = len(outputs) * len(self.ranks)
        return self.start("reduce_scatter", plan, count, chained(inputs), outputs)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        plan = (_calls.reduce_scatter(self.members, *pair, op_in(opts)) for pair in pairs)
        return self.start("reduce_scatter", plan, len(inputs), inputs, outputs)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    # ---- Moving data ----

    def one_for_each(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if len(tensors) != len(self.ranks):
            raise ValueError(f"the list has {len(tensors)} tensors for {len(self.ranks)} ranks")
        return tensors

    def at_root(self, lists: list[Tensors], opts: Options) -> Sequence[Tensor]:
        return self.one_for_each(chained(lists)) if self.root_in(opts) == rondel.rank() else []

    def broadcast(self, tensors: Tensors | Tensor, opts: Options = None) -> Work:
        tensors = listed(tensors)
        plan = (_calls.broadcast(self.members, tensor, self.root_in(opts)) for tensor in tensors)
        return self.start("broadcast", plan, len(tensors), [], tensors)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Options = None) -> Work:
        pairs = zip(map(self.one_for_each, outputs), inputs, strict=True)
        plan = (_calls.allgather_list(self.members, *pair) for pair in pairs)
        return self.start("all_gather", plan, len(inputs), inputs, chained(outputs))

    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: Options = None
    ) -> Work:
        """Here `outputs` has a list for each rank, not for each input."""
        pairs = zip(map(self.one_for_each, zip(*outputs, strict=True)), inputs, strict=True)
        plan = (_calls.allgather_list(self.members, *pair) for pair in pairs)
        return self.start("all_gather", plan, len(inputs), inputs, chained(outputs))

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> Work:
        plan = (_calls.allgather(self.members, *pair) for pair in zip(outputs, inputs, strict=True))
        return self.start("all_gather", plan, len(inputs), inputs, outputs)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Work:
        return self.all_gather_single_coalesced([output], [tensor])

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Options = None) -> Work:
        plan = (
            _calls.gather(self.members, self.at_root(outputs, opts), tensor, self.root_in(opts))
            for tensor in inputs
        )
        return self.start("gather", plan, len(inputs), inputs, chained(outputs))

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Work:
        plan = (_calls.gather(self.members, [output], x, self.root_in(opts)) for x in [tensor])
        return self.start("gather", plan, 1, [tensor], [output])

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Options = None) -> Work:
        plan = (
            _calls.scatter(self.members, output, self.at_root(inputs, opts), self.root_in(opts))
            for output in outputs
        )
        return self.start("scatter", plan, len(outputs), chained(inputs), outputs)

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_splits: Sequence[int],
        input_splits: Sequence[int],
        opts: Options = None,
    ) -> Work:
        splits = output_splits, input_splits
        plan = (_calls.alltoall(self.members, output, x, *splits) for x in [tensor])
        return self.start("all_to_all", plan, 1, [tensor], [output])

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Work:
        plan = (_calls.alltoall_list(self.members, outputs, x) for x in [inputs])
        return self.start("all_to_all", plan, 1, inputs, outputs)

    def barrier(self, opts: Options = None) -> Work:
        return self.start("barrier", iter([_calls.barrier(self.members)]), 1, [], [])

    # Older versions of torch use these names.
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    alltoall_base = all_to_all_single

    # ---- Send and receive ----

    def send(self, tensors: Tensors, rank: int, tag: int = 0) -> Work:
        peer = self.world_rank(rank)
        requests = [_calls.send(self.members, tensor, peer, tag) for tensor in tensors]
        return Work(f"the send to rank {peer}", requests, tensors, [peer], self.limit)

    def recv(self, tensors: Tensors, rank: int, tag: int = 0) -> Work:
        peer = self.world_rank(rank)
        requests = [_calls.receive(self.members, tensor, peer, tag) for tensor in tensors]
        return Receive(f"the receive from rank {peer}", requests, tensors, [peer], self)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        requests = [_calls.receive(self.members, tensor, None, tag) for tensor in tensors]
        return Receive("the receive from any rank", requests, tensors, self.ranks, self)

    recvAnysource = recv_anysource


class Receive(Work):
    needs_any = True

    def __init__(
        self,
        what: str,
        requests: Sequence[Request],
        outputs: Tensors,
        peers: Sequence[int],
        group: ProcessGroupRondel,
    ) -> None:
        super().__init__(what, requests, outputs, peers, group.limit)
        self.handle = requests[0].handle
        self.ranks = group.ranks

    def source_rank(self) -> int:
        self.wait()
        return self.ranks.index(self.handle.wait())

    _source_rank = source_rank
