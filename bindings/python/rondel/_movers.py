"""The calls that move data, on the tensors of any adapter, with horovod.torch's arguments."""

from collections.abc import Iterable
from typing import Generic, SupportsIndex, overload

from rondel._adapter import Adapter, Dense, Input, Target
from rondel._core import (
    ALLGATHER,
    ALLTOALL,
    BROADCAST,
    GATHER,
    GROUPED,
    RECEIVE,
    SCATTER,
    SEND,
    Handle,
    run,
    submit,
)
from rondel._process_set import ProcessSet, global_process_set


class Movers(Generic[Input, Dense]):
    def __init__(self, adapter: Adapter[Input, Dense]) -> None:
        self.adapter = adapter

    def broadcast(
        self,
        tensor: Input,
        root_rank: int,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
    ) -> Dense:
        """Give every rank the root's tensor. The others pass one of its shape and dtype."""
        return run(self.adapter, BROADCAST, tensor, None, name, process_set, root_rank)

    def broadcast_async(
        self,
        tensor: Input,
        root_rank: int,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
    ) -> Handle[Dense]:
        return submit(self.adapter, BROADCAST, tensor, None, name, process_set, root_rank)

    def broadcast_(
        self,
        tensor: Target,
        root_rank: int,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
    ) -> Target:
        """As broadcast(), in place."""
        return run(self.adapter, BROADCAST, tensor, tensor, name, process_set, root_rank)

    def broadcast_async_(
        self,
        tensor: Target,
        root_rank: int,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
    ) -> Handle[Target]:
        return submit(self.adapter, BROADCAST, tensor, tensor, name, process_set, root_rank)

    def allgather(
        self,
        tensor: Input,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
        *,
        out: Input | None = None,
    ) -> Dense:
        """Join all ranks' rows in rank order. Their number may differ, and a scalar is one."""
        return run(self.adapter, ALLGATHER, tensor, out, name, process_set)

    def allgather_async(
        self,
        tensor: Input,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
        *,
        out: Input | None = None,
    ) -> Handle[Dense]:
        return submit(self.adapter, ALLGATHER, tensor, out, name, process_set)

    def grouped_allgather(
        self,
        tensors: Iterable[Input],
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
    ) -> list[Dense]:
        """As allgather(), on a list that completes together."""
        return run(self.adapter, ALLGATHER | GROUPED, tensors, None, name, process_set)

    def grouped_allgather_async(
        self,
        tensors: Iterable[Input],
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
    ) -> Handle[list[Dense]]:
        return submit(self.adapter, ALLGATHER | GROUPED, tensors, None, name, process_set)

    def gather(
        self,
        tensor: Input,
        root_rank: int,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
        *,
        out: Input | None = None,
    ) -> Dense | None:
        """As allgather(), but all ranks except the root get None."""
        return run(self.adapter, GATHER, tensor, out, name, process_set, root_rank)

    def gather_async(
        self,
        tensor: Input,
        root_rank: int,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
        *,
        out: Input | None = None,
    ) -> Handle[Dense | None]:
        return submit(self.adapter, GATHER, tensor, out, name, process_set, root_rank)

    def scatter(
        self,
        tensor: Input,
        root_rank: int,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
        *,
        out: Input | None = None,
    ) -> Dense:
        """Share out the root's rows. The others pass a tensor of its shape and dtype."""
        return run(self.adapter, SCATTER, tensor, out, name, process_set, root_rank)

    def scatter_async(
        self,
        tensor: Input,
        root_rank: int,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
        *,
        out: Input | None = None,
    ) -> Handle[Dense]:
        return submit(self.adapter, SCATTER, tensor, out, name, process_set, root_rank)

    @overload
    def alltoall(
        self,
        tensor: Input,
        splits: None = None,
        name: str | None = ...,
        process_set: ProcessSet = ...,
        *,
        out: Input | None = ...,
    ) -> Dense: ...
    @overload
    def alltoall(
        self,
        tensor: Input,
        splits: Iterable[SupportsIndex],
        name: str | None = ...,
        process_set: ProcessSet = ...,
        *,
        out: Input | None = ...,
    ) -> tuple[Dense, Dense]: ...
    def alltoall(
        self,
        tensor: Input,
        splits: Iterable[SupportsIndex] | None = None,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
        *,
        out: Input | None = None,
    ) -> object:
        """Send each rank equal rows, or `splits[rank]`, which also gives the splits received."""
        return run(self.adapter, ALLTOALL, tensor, out, name, process_set, splits)

    @overload
    def alltoall_async(
        self,
        tensor: Input,
        splits: None = None,
        name: str | None = ...,
        process_set: ProcessSet = ...,
        *,
        out: Input | None = ...,
    ) -> Handle[Dense]: ...
    @overload
    def alltoall_async(
        self,
        tensor: Input,
        splits: Iterable[SupportsIndex],
        name: str | None = ...,
        process_set: ProcessSet = ...,
        *,
        out: Input | None = ...,
    ) -> Handle[tuple[Dense, Dense]]: ...
    def alltoall_async(
        self,
        tensor: Input,
        splits: Iterable[SupportsIndex] | None = None,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
        *,
        out: Input | None = None,
    ) -> Handle[object]:
        return submit(self.adapter, ALLTOALL, tensor, out, name, process_set, splits)

    def send(
        self, tensor: Input, peer: int, tag: int = 0, process_set: ProcessSet = global_process_set
    ) -> None:
        """Send to one rank. Completes once that has received."""
        run(self.adapter, SEND, tensor, None, tag, process_set, peer)

    def send_async(
        self, tensor: Input, peer: int, tag: int = 0, process_set: ProcessSet = global_process_set
    ) -> Handle[None]:
        return submit(self.adapter, SEND, tensor, None, tag, process_set, peer)

    def receive(
        self,
        tensor: Input,
        peer: int | None = None,
        tag: int = 0,
        process_set: ProcessSet = global_process_set,
    ) -> int:
        """Fill the tensor from one rank, by default any, and give the sender's rank."""
        return run(self.adapter, RECEIVE, tensor, tensor, tag, process_set, peer)

    def receive_async(
        self,
        tensor: Input,
        peer: int | None = None,
        tag: int = 0,
        process_set: ProcessSet = global_process_set,
    ) -> Handle[int]:
        return submit(self.adapter, RECEIVE, tensor, tensor, tag, process_set, peer)
