"""The collectives, send and receive on any adapter's tensors, with horovod.torch's arguments.

Each method calls the extension directly, since one more Python call adds a tenth to a small call.
"""

from collections.abc import Iterable
from typing import Generic, SupportsIndex, TypeVar, overload

from rondel._adapter import Adapter, Dense, Input, Target
from rondel._core import (
    ALLGATHER,
    ALLREDUCE,
    ALLTOALL,
    BARRIER,
    BROADCAST,
    EQUAL_ROWS,
    GATHER,
    GROUPED,
    JOIN,
    RECEIVE,
    REDUCE,
    REDUCE_SCATTER,
    SCATTER,
    SEND,
    Handle,
    run,
    submit,
)
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Average, Compression


class Collectives(Generic[Input, Dense]):
    def __init__(self, adapter: Adapter[Input, Dense]) -> None:
        self.adapter = adapter

    def allreduce(
        self,
        tensor: Input,
        average: bool | None = None,
        name: str | None = None,
        compression: Compression = Compression.none,
        op: int | None = None,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        process_set: ProcessSet = global_process_set,
        *,
        residual: Dense | None = None,
    ) -> Dense:
        """Reduce across the ranks, by default to the average. All get the same bits."""
        return run(
            self.adapter, ALLREDUCE, tensor, None, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression, None, residual,
        )  # fmt: skip

    def allreduce_async(
        self,
        tensor: Input,
        average: bool | None = None,
        name: str | None = None,
        op: int | None = None,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        process_set: ProcessSet = global_process_set,
        *,
        compression: Compression = Compression.none,
        residual: Dense | None = None,
    ) -> Handle[Dense]:
        return submit(
            self.adapter, ALLREDUCE, tensor, None, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression, None, residual,
        )  # fmt: skip

    def allreduce_(
        self,
        tensor: Target,
        average: bool | None = None,
        name: str | None = None,
        op: int | None = None,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        process_set: ProcessSet = global_process_set,
        *,
        compression: Compression = Compression.none,
        residual: Dense | None = None,
    ) -> Target:
        """As allreduce(), in place."""
        return run(
            self.adapter, ALLREDUCE, tensor, tensor, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression, None, residual,
        )  # fmt: skip

    def allreduce_async_(
        self,
        tensor: Target,
        average: bool | None = None,
        name: str | None = None,
        op: int | None = None,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        process_set: ProcessSet = global_process_set,
        *,
        compression: Compression = Compression.none,
        residual: Dense | None = None,
    ) -> Handle[Target]:
        return submit(
            self.adapter, ALLREDUCE, tensor, tensor, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression, None, residual,
        )  # fmt: skip

    def grouped_allreduce(
        self,
        tensors: Iterable[Input],
        average: bool | None = None,
        name: str | None = None,
        compression: Compression = Compression.none,
        op: int | None = None,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        process_set: ProcessSet = global_process_set,
        *,
        residual: Iterable[Dense | None] | None = None,
    ) -> list[Dense]:
        """As allreduce(), on a list that completes together."""
        return run(
            self.adapter, ALLREDUCE | GROUPED, tensors, None, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression, None, residual,
        )  # fmt: skip

    def grouped_allreduce_async(
        self,
        tensors: Iterable[Input],
        average: bool | None = None,
        name: str | None = None,
        op: int | None = None,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        process_set: ProcessSet = global_process_set,
        *,
        compression: Compression = Compression.none,
        residual: Iterable[Dense | None] | None = None,
    ) -> Handle[list[Dense]]:
        return submit(
            self.adapter, ALLREDUCE | GROUPED, tensors, None, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression, None, residual,
        )  # fmt: skip

    def grouped_allreduce_(
        self,
        tensors: Iterable[Target],
        average: bool | None = None,
        name: str | None = None,
        op: int | None = None,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        process_set: ProcessSet = global_process_set,
        *,
        compression: Compression = Compression.none,
        residual: Iterable[Dense | None] | None = None,
    ) -> list[Target]:
        """As grouped_allreduce(), in place."""
        return run(
            self.adapter, ALLREDUCE | GROUPED, tensors, tensors, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression, None, residual,
        )  # fmt: skip

    def grouped_allreduce_async_(
        self,
        tensors: Iterable[Target],
        average: bool | None = None,
        name: str | None = None,
        op: int | None = None,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        process_set: ProcessSet = global_process_set,
        *,
        compression: Compression = Compression.none,
        residual: Iterable[Dense | None] | None = None,
    ) -> Handle[list[Target]]:
        return submit(
            self.adapter, ALLREDUCE | GROUPED, tensors, tensors, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression, None, residual,
        )  # fmt: skip

    def reducescatter(
        self,
        tensor: Input,
        name: str | None = None,
        compression: Compression = Compression.none,
        op: int = Average,
        process_set: ProcessSet = global_process_set,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        *,
        out: Input | None = None,
    ) -> Dense:
        """As allreduce(), but each rank gets its share of the rows."""
        return run(
            self.adapter, REDUCE_SCATTER, tensor, out, name, process_set,
            None, op, None, prescale_factor, postscale_factor, compression,
        )  # fmt: skip

    def reducescatter_async(
        self,
        tensor: Input,
        name: str | None = None,
        op: int = Average,
        process_set: ProcessSet = global_process_set,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        *,
        compression: Compression = Compression.none,
        out: Input | None = None,
    ) -> Handle[Dense]:
        return submit(
            self.adapter, REDUCE_SCATTER, tensor, out, name, process_set,
            None, op, None, prescale_factor, postscale_factor, compression,
        )  # fmt: skip

    def grouped_reducescatter(
        self,
        tensors: Iterable[Input],
        name: str | None = None,
        compression: Compression = Compression.none,
        op: int = Average,
        process_set: ProcessSet = global_process_set,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
    ) -> list[Dense]:
        """As reducescatter(), on a list that completes together."""
        return run(
            self.adapter, REDUCE_SCATTER | GROUPED, tensors, None, name, process_set,
            None, op, None, prescale_factor, postscale_factor, compression,
        )  # fmt: skip

    def grouped_reducescatter_async(
        self,
        tensors: Iterable[Input],
        name: str | None = None,
        op: int = Average,
        process_set: ProcessSet = global_process_set,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        *,
        compression: Compression = Compression.none,
    ) -> Handle[list[Dense]]:
        return submit(
            self.adapter, REDUCE_SCATTER | GROUPED, tensors, None, name, process_set,
            None, op, None, prescale_factor, postscale_factor, compression,
        )  # fmt: skip

    def reduce(
        self,
        tensor: Input,
        root_rank: int,
        name: str | None = None,
        *,
        op: int = Average,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        compression: Compression = Compression.none,
        process_set: ProcessSet = global_process_set,
        out: Input | None = None,
    ) -> Dense | None:
        """As allreduce(), but all ranks except the root get None."""
        return run(
            self.adapter, REDUCE, tensor, out, name, process_set,
            root_rank, op, None, prescale_factor, postscale_factor, compression,
        )  # fmt: skip

    def reduce_async(
        self,
        tensor: Input,
        root_rank: int,
        name: str | None = None,
        *,
        op: int = Average,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        compression: Compression = Compression.none,
        process_set: ProcessSet = global_process_set,
        out: Input | None = None,
    ) -> Handle[Dense | None]:
        return submit(
            self.adapter, REDUCE, tensor, out, name, process_set,
            root_rank, op, None, prescale_factor, postscale_factor, compression,
        )  # fmt: skip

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
        equal_rows: bool = False,
    ) -> Dense:
        """Join all ranks' rows in rank order. Their number may differ, and a scalar is one."""
        kind = ALLGATHER | EQUAL_ROWS if equal_rows else ALLGATHER
        return run(self.adapter, kind, tensor, out, name, process_set)

    def allgather_async(
        self,
        tensor: Input,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
        *,
        out: Input | None = None,
        equal_rows: bool = False,
    ) -> Handle[Dense]:
        kind = ALLGATHER | EQUAL_ROWS if equal_rows else ALLGATHER
        return submit(self.adapter, kind, tensor, out, name, process_set)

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
        equal_rows: bool = False,
    ) -> Dense | None:
        """As allgather(), but all ranks except the root get None."""
        kind = GATHER | EQUAL_ROWS if equal_rows else GATHER
        return run(self.adapter, kind, tensor, out, name, process_set, root_rank)

    def gather_async(
        self,
        tensor: Input,
        root_rank: int,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
        *,
        out: Input | None = None,
        equal_rows: bool = False,
    ) -> Handle[Dense | None]:
        kind = GATHER | EQUAL_ROWS if equal_rows else GATHER
        return submit(self.adapter, kind, tensor, out, name, process_set, root_rank)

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
        equal_rows: bool = ...,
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
        equal_rows: bool = ...,
    ) -> tuple[Dense, Dense]: ...
    def alltoall(
        self,
        tensor: Input,
        splits: Iterable[SupportsIndex] | None = None,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
        *,
        out: Input | None = None,
        equal_rows: bool = False,
    ) -> object:
        """Send each rank equal rows, or `splits[rank]`, which also gives the splits received."""
        kind = ALLTOALL | EQUAL_ROWS if equal_rows else ALLTOALL
        return run(self.adapter, kind, tensor, out, name, process_set, splits)

    @overload
    def alltoall_async(
        self,
        tensor: Input,
        splits: None = None,
        name: str | None = ...,
        process_set: ProcessSet = ...,
        *,
        out: Input | None = ...,
        equal_rows: bool = ...,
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
        equal_rows: bool = ...,
    ) -> Handle[tuple[Dense, Dense]]: ...
    def alltoall_async(
        self,
        tensor: Input,
        splits: Iterable[SupportsIndex] | None = None,
        name: str | None = None,
        process_set: ProcessSet = global_process_set,
        *,
        out: Input | None = None,
        equal_rows: bool = False,
    ) -> Handle[object]:
        kind = ALLTOALL | EQUAL_ROWS if equal_rows else ALLTOALL
        return submit(self.adapter, kind, tensor, out, name, process_set, splits)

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


T = TypeVar("T")


def checked(handle: Handle[T]) -> Handle[T]:
    if not isinstance(handle, Handle):
        raise ValueError(f"{handle!r} is not the handle of an asynchronous call")
    return handle


def poll(handle: Handle[object]) -> bool:
    """Whether the call has completed, so that synchronize() would not wait."""
    return checked(handle).done()


def synchronize(handle: Handle[T]) -> T:
    """Wait for the call, and give its result or raise its error."""
    return checked(handle).wait()


def barrier(process_set: ProcessSet = global_process_set, *, name: str | None = None) -> None:
    """Wait until all ranks have called this. It does not wait for asynchronous calls."""
    run(None, BARRIER, None, None, name, process_set)


def barrier_async(
    process_set: ProcessSet = global_process_set, *, name: str | None = None
) -> Handle[None]:
    return submit(None, BARRIER, None, None, name, process_set)


def join(device: int = -1, process_set: ProcessSet = global_process_set) -> int:
    """Let the others go on without this rank until all have joined, and give the last to.

    A joined rank needs no memory on a device, so Horovod's `device` changes nothing.
    """
    return run(None, JOIN, None, None, None, process_set)


def join_async(process_set: ProcessSet = global_process_set) -> Handle[int]:
    return submit(None, JOIN, None, None, None, process_set)
