"""A subset of the ranks, with collectives of its own."""

import operator
import sys
from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias, TypeGuard

from rondel._placement import placement


class Communicator(Protocol):
    """Stands for mpi4py.MPI.Intracomm, since importing that module would start MPI."""

    def py2f(self) -> int: ...


Ranks: TypeAlias = Iterable[int] | Communicator


def is_communicator(value: object) -> TypeGuard[Communicator]:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is not None and isinstance(value, mpi.Comm)


def mpi_ranks_of(comm: Communicator) -> list[int]:
    """Return the ranks that a communicator's members have in MPI_COMM_WORLD."""
    mpi = sys.modules["mpi4py.MPI"]
    if comm == mpi.COMM_NULL:
        return []
    group, world = mpi.Comm.Get_group(comm), mpi.COMM_WORLD.Get_group()
    ranks: list[int] = mpi.Group.Translate_ranks(group, list(range(group.size)), world)
    group.Free()
    world.Free()
    return ranks


def rank_list(ranks: Ranks) -> list[int]:
    try:
        return [operator.index(rank) for rank in ranks]  # type: ignore[union-attr]
    except TypeError:
        raise ValueError(f"{ranks!r} is neither a list of ranks nor an mpi4py.MPI.Comm") from None


class ProcessSet:
    """Ranks, or an mpi4py communicator of them. Pass it to init() or add_process_set()."""

    def __init__(self, ranks_or_comm: Ranks) -> None:
        self.process_set_id: int | None = None
        self.mpi_comm: Any = ranks_or_comm if is_communicator(ranks_or_comm) else None
        self.ranks = sorted(rank_list(ranks_or_comm)) if self.mpi_comm is None else None

    def size(self) -> int | None:
        """The number of members, or None unless the set has been added."""
        return None if self.process_set_id is None else len(self.ranks or ())

    def included(self) -> bool | None:
        """Whether this process is a member, or None unless the set has been added."""
        return None if self.process_set_id is None else placement().rank in (self.ranks or ())

    def rank(self) -> int | None:
        """This member's number in the set, or None unless the set has been added."""
        if self.process_set_id is None or self.ranks is None:
            return None
        if not self.included():
            raise ValueError(f"rank {placement().rank} is not in {self}")
        return self.ranks.index(placement().rank)

    def __repr__(self) -> str:
        return f"ProcessSet(process_set_id={self.process_set_id}, ranks={self.ranks})"


def spans_hosts(process_set: ProcessSet) -> bool:
    """Whether its members are on several hosts, as they must be for 8 bits to apply."""
    hosts = placement().hosts
    return len({hosts[rank] for rank in process_set.ranks or ()}) > 1


global_process_set = ProcessSet([])
global_process_set.process_set_id = 0
