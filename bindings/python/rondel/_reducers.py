"""The calls that reduce, on the tensors of any adapter, with horovod.torch's arguments.

Each is one step from the extension, since a step in Python costs a tenth of a small call.
"""

from collections.abc import Iterable
from typing import Generic

from rondel._adapter import Adapter, Dense, Input, Target
from rondel._core import ALLREDUCE, GROUPED, REDUCE, REDUCE_SCATTER, Handle, run, submit
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Average, Compression


class Reducers(Generic[Input, Dense]):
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
    ) -> Dense:
        """Reduce across the ranks, by default to the average. All get the same bits."""
        return run(
            self.adapter, ALLREDUCE, tensor, None, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression,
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
    ) -> Handle[Dense]:
        return submit(
            self.adapter, ALLREDUCE, tensor, None, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression,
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
    ) -> Target:
        """As allreduce(), in place."""
        return run(
            self.adapter, ALLREDUCE, tensor, tensor, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression,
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
    ) -> Handle[Target]:
        return submit(
            self.adapter, ALLREDUCE, tensor, tensor, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression,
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
    ) -> list[Dense]:
        """As allreduce(), on a list that completes together."""
        return run(
            self.adapter, ALLREDUCE | GROUPED, tensors, None, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression,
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
    ) -> Handle[list[Dense]]:
        return submit(
            self.adapter, ALLREDUCE | GROUPED, tensors, None, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression,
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
    ) -> list[Target]:
        """As grouped_allreduce(), in place."""
        return run(
            self.adapter, ALLREDUCE | GROUPED, tensors, tensors, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression,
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
    ) -> Handle[list[Target]]:
        return submit(
            self.adapter, ALLREDUCE | GROUPED, tensors, tensors, name, process_set,
            None, op, average, prescale_factor, postscale_factor, compression,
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
