"""Plans: calls that are described and checked once, and then started together in every step."""

from typing import Any, Generic

from rondel import _core
from rondel._adapter import Input, PlanAdapter
from rondel._core import EQUAL_ROWS, Handle
from rondel._process_set import ProcessSet
from rondel._reductions import Average, Compression


class Plan(Generic[Input]):
    """The methods that are named after a collective add a call, and communicate nothing.

    A start describes the calls again if any tensor has changed its memory, shape or dtype.
    """

    def __init__(
        self, adapter: PlanAdapter[Input, Any], name: str | None, process_set: ProcessSet
    ) -> None:
        self._adapter = adapter
        self._identity = name, process_set
        self._calls: list[tuple[object, ...]] = []
        self._tensors: list[Input] = []
        self._outputs: list[Input] = []
        self._described: _core.Plan | None = None
        self._fingerprint: object = None

    def run(self) -> None:
        """Make all the calls, and wait for them."""
        self._current().run()

    def start(self) -> Handle[None]:
        """Make all the calls. The outputs have their results once the handle's wait is over."""
        return self._current().start()

    def allreduce(
        self,
        tensor: Input,
        out: Input,
        *,
        op: int = Average,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        compression: Compression = Compression.none,
        residual: Input | None = None,
    ) -> None:
        reduction = op, None, prescale_factor, postscale_factor, compression
        self._add(_core.ALLREDUCE, tensor, out, None, *reduction, None, residual)
        self._tensors += [] if residual is None else [residual]

    def allreduce_(
        self,
        tensor: Input,
        *,
        op: int = Average,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        compression: Compression = Compression.none,
        residual: Input | None = None,
    ) -> None:
        reduction = op, None, prescale_factor, postscale_factor, compression
        self._add(_core.ALLREDUCE, tensor, tensor, None, *reduction, None, residual)
        self._tensors += [] if residual is None else [residual]

    def reduce(
        self,
        tensor: Input,
        out: Input | None,
        root_rank: int,
        *,
        op: int = Average,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        compression: Compression = Compression.none,
    ) -> None:
        """Only the root's `out` is used, and the others may pass None."""
        reduction = op, None, prescale_factor, postscale_factor, compression
        self._add(_core.REDUCE, tensor, out, root_rank, *reduction)

    def reducescatter(
        self,
        tensor: Input,
        out: Input,
        *,
        op: int = Average,
        prescale_factor: float = 1.0,
        postscale_factor: float = 1.0,
        compression: Compression = Compression.none,
    ) -> None:
        reduction = op, None, prescale_factor, postscale_factor, compression
        self._add(_core.REDUCE_SCATTER, tensor, out, None, *reduction)

    def broadcast_(self, tensor: Input, root_rank: int) -> None:
        self._add(_core.BROADCAST, tensor, tensor, root_rank)

    def allgather(self, tensor: Input, out: Input) -> None:
        """All ranks pass as many rows, as in gather() and alltoall()."""
        self._add(_core.ALLGATHER | EQUAL_ROWS, tensor, out)

    def gather(self, tensor: Input, out: Input | None, root_rank: int) -> None:
        self._add(_core.GATHER | EQUAL_ROWS, tensor, out, root_rank)

    def scatter(self, tensor: Input, out: Input, root_rank: int) -> None:
        self._add(_core.SCATTER, tensor, out, root_rank)

    def alltoall(self, tensor: Input, out: Input) -> None:
        self._add(_core.ALLTOALL | EQUAL_ROWS, tensor, out)

    def _add(self, kind: int, tensor: Input, out: Input | None, *options: object) -> None:
        """The options are those of _core.submit()."""
        self._calls.append((self._adapter, kind, tensor, out, *self._identity, *options))
        self._tensors += [tensor] if out is None or out is tensor else [tensor, out]
        self._outputs += [] if out is None else [out]
        self._described = None

    def _current(self) -> _core.Plan:
        adapter, plan = self._adapter, self._described
        if plan and plan.is_reusable() and adapter.fingerprint(self._tensors) == self._fingerprint:
            adapter.note_writes(self._outputs)
            return plan
        empty = adapter, _core.ALLREDUCE | _core.GROUPED, (), None, *self._identity
        self._described = None
        plan = _core.make_plan(tuple(self._calls or [empty]))
        if plan.is_reusable():
            self._described, self._fingerprint = plan, adapter.fingerprint(self._tensors)
        return plan
