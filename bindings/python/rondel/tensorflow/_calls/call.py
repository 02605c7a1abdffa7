"""The description of one collective call, apart from its tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias

from rondel._process_set import ProcessSet
from rondel._reductions import Average, ReduceOp

Tensor: TypeAlias = Any


class Collective(IntEnum):
    """The numbers are those of bindings/common/calls.h."""

    ALLREDUCE = 0
    BROADCAST = 1
    ALLGATHER = 2
    ALLTOALL = 3
    REDUCESCATTER = 4
    BARRIER = 5
    JOIN = 6
    REDUCE = 7
    GATHER = 8
    SCATTER = 9

    @property
    def moves(self) -> bool:
        return self.name not in ("BARRIER", "JOIN")

    @property
    def reduces(self) -> bool:
        return self.name in ("ALLREDUCE", "REDUCESCATTER", "REDUCE")

    @property
    def rooted(self) -> bool:
        return self.name in ("BROADCAST", "REDUCE", "GATHER", "SCATTER")

    @property
    def collects(self) -> bool:
        return self.name in ("ALLGATHER", "ALLTOALL", "GATHER")


@dataclass(frozen=True, eq=False)
class Call:
    collective: Collective
    process_set_id: int
    name: str | None = None
    ignore_name_scope: bool = False
    reduction: ReduceOp = Average
    compression: int = 0
    feedback: bool = False  # The second half of the tensors are the residuals of the first.
    scales: Tensor = (1.0, 1.0)  # The prescale and the postscale, as float64.
    root_rank: int = 0
    splits: Tensor | None = None
    urgent: bool = False  # Nothing else can run meanwhile, so the call does not wait for fusion.
    may_run_alone: bool = False  # It may be part of a newcomer's step before elastic.run().
    backward_pass: int = 0  # The op orders its GPU's stream only once this pass has ended.
    ordered: bool = (
        False  # It was traced under XLA in assume_same_order(), or its forward call was.
    )


def step_call(collective: Collective, process_set_id: int, name: str, **details: Any) -> Call:
    """Describe a call that Rondel makes for a training step."""
    return Call(collective, process_set_id, name, may_run_alone=True, **details)


@dataclass(frozen=True, eq=False)
class Results:
    tensors: list[Tensor]
    rows: Tensor | None = None  # For a gather or an all-to-all: each tensor's rows from each rank.


Runner: TypeAlias = Callable[[Call, list[Tensor]], Results]


def id_of(process_set: ProcessSet) -> int:
    if process_set.process_set_id is None:
        raise ValueError(f"pass {process_set} to init() or add_process_set() before using it")
    return process_set.process_set_id
