"""This process's rank, host and GPU. Ranks and sizes are cached, so a forked child has them."""

from collections import Counter
from dataclasses import dataclass

from rondel import _core

MOST_NAMED = 32


@dataclass(frozen=True)
class Placement:
    rank: int
    size: int
    local_rank: int
    local_size: int
    cross_rank: int
    cross_size: int
    homogeneous: bool
    description: str
    hosts: tuple[int, ...]  # by rank


def locate(rank: int, hosts: list[int], description: str) -> Placement:
    """Compute a rank's placement. `hosts` has the number of each rank's host."""
    sizes = Counter(hosts)
    host = hosts[rank]
    local_rank = hosts[:rank].count(host)
    across = sorted(other for other, size in sizes.items() if size > local_rank)
    return Placement(
        rank=rank,
        size=len(hosts),
        local_rank=local_rank,
        local_size=sizes[host],
        cross_rank=across.index(host),
        cross_size=len(across),
        homogeneous=len(set(sizes.values())) == 1,
        description=description,
        hosts=tuple(hosts),
    )


class Process:
    placement: Placement | None = None  # None unless the engine runs
    mpi_ranks: list[int] | None = None  # The job's ranks in MPI_COMM_WORLD, or None for all.


def who_has(ranks: list[int]) -> str:
    """Begin a message on these ranks."""
    if len(ranks) == 1:
        return f"rank {ranks[0]} has"
    more = f" and {len(ranks) - MOST_NAMED} more" if len(ranks) > MOST_NAMED else ""
    return f"ranks {', '.join(map(str, ranks[:MOST_NAMED]))}{more} have"


def placement() -> Placement:
    if Process.placement is None:
        raise ValueError("Rondel has not been initialized: call init() first")
    return Process.placement


def is_initialized() -> bool:
    """Whether init() has been called, and shutdown() not since."""
    return Process.placement is not None


def rank() -> int:
    """This process's number in the job, from 0."""
    return placement().rank


def size() -> int:
    """The number of processes in the job."""
    return placement().size


def local_rank() -> int:
    """This process's number on its host, from 0."""
    return placement().local_rank


def local_size() -> int:
    """The number of processes on this host."""
    return placement().local_size


def cross_rank() -> int:
    """This process's number among those that have its local rank."""
    return placement().cross_rank


def cross_size() -> int:
    """The number of processes that have this one's local rank."""
    return placement().cross_size


def is_homogeneous() -> bool:
    """Whether all hosts have the same number of processes."""
    return placement().homogeneous


def describe() -> str:
    """One line for people on how the engine runs. Its wording may change."""
    return placement().description


def suggest_gpu() -> int:
    """A GPU near this rank's processors. A host's ranks get theirs evenly."""
    return _core.suggest_gpu()


def gpu_path() -> str | None:
    """Which of nccl, ipc and staged the job takes; None before its first collective on a GPU."""
    return _core.gpu_path()
