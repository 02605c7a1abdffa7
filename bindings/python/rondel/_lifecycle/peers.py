"""Choose how a rank finds its peers: through MPI, a store of torch's, or Rondel's own rendezvous.

All ranks must choose alike, so the choice follows from what the launcher and the call have given.
"""

import functools
import hmac
import operator
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import NamedTuple

from rondel import _core
from rondel._lifecycle.deadline import Deadline
from rondel._lifecycle.store_exchange import Store, StoreExchange

RENDEZVOUS, SECRET = "RONDEL_RENDEZVOUS", "RONDEL_SECRET"
CLAIMED_PLACE = "_RONDEL_CLAIMED_PLACE"
WITHOUT_TORCH = (
    ". A rank that has not imported torch before init() waits elsewhere: import it on all ranks, "
    f"or set {SECRET}"
)


class Launch(NamedTuple):
    launcher: str  # "" if there is none
    rank: int
    size: int
    uses_mpi: bool
    mpi_is_running: bool
    is_elastic: bool


@dataclass
class Peers:
    rank: int = 0
    size: int = 0  # With 0, the engine goes by the launcher.
    exchange: StoreExchange | None = None
    settings: dict[str, str] = field(default_factory=dict)


def read_launch() -> Launch:
    return Launch(*_core.read_launch())


def multiprocessing_parent() -> int | None:
    """Return the pid of the process that has started this one with multiprocessing."""
    module = sys.modules.get("multiprocessing")
    parent = module and module.parent_process()
    return parent.pid if parent else None


def spawn_index() -> int:
    """Return the number that torch.multiprocessing has given this process, or else 0."""
    for frame, _ in traceback.walk_stack(None):
        where = frame.f_globals.get("__name__"), frame.f_code.co_name
        if where == ("torch.multiprocessing.spawn", "_wrap"):
            return int(frame.f_locals.get("i", 0))
    return 0


def check_alone(size_argument: str) -> None:
    """torch.multiprocessing sets no variable, and tells a child its number but not the size."""
    if index := spawn_index():
        raise ValueError(
            f"this is process {index} of several that torch.multiprocessing has started, and each "
            f"would train alone: pass rank and {size_argument}. If it is meant to run alone, pass "
            f"rank=0 and {size_argument}=1"
        )


def torch_store() -> ModuleType:
    from rondel._lifecycle import torch_store

    return torch_store


def has_torch() -> bool:
    module = sys.modules.get("torch.distributed")
    return module is not None and module.is_available()


def has_master() -> bool:
    return bool(os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT"))


def check_place(rank: int, size: int) -> None:
    if not 0 <= operator.index(rank) < operator.index(size) < 2**31:
        raise ValueError(f"a job of size {size} has no rank {rank}")


def meet(open_store: Callable[[], Store], where: str, deadline: Deadline, size: int) -> Peers:
    def call() -> StoreExchange:
        return StoreExchange(open_store(), where, deadline.rank, size, deadline)

    stuck = f"{where} does not answer: its process is frozen, or another program has that port"
    return Peers(deadline.rank, size, deadline.run(call, stuck))


def through_store(store: Store, rank: int, size: int) -> Peers:
    return meet(lambda: store, "torch's store", Deadline(rank, size), size)


def claim_rank(place: str) -> None:
    """The engine refuses a rank's child too, but only after it would have waited at the store."""
    claimed, _, pid = os.environ.get(CLAIMED_PLACE, "").rpartition(" ")
    if claimed == place and pid != str(os.getpid()):
        raise _core.RondelError(
            f"this process is a child of {place}, and cannot take its place: start Rondel only in "
            'the rank itself, under `if __name__ == "__main__":`'
        )
    os.environ[CLAIMED_PLACE] = f"{place} {os.getpid()}"


def through_init_method(init_method: str, rank: int, size: int, advice: str = "") -> Peers:
    launch, where = read_launch(), torch_store().name_of(init_method)
    if (rank, size) == (launch.rank, launch.size):
        claim_rank(f"rank {rank} of the job of {size} that has met at {where}")
    deadline = Deadline(rank, size, advice)
    opener = functools.partial(torch_store().open_store, init_method, rank, size, deadline)
    return meet(opener, where, deadline, size)


def socket_of_siblings(parent: int) -> str:
    """Only the children of one process can compute this path, from a key that they inherit."""
    key = sys.modules["multiprocessing"].current_process().authkey
    name = hmac.new(key, f"rondel {parent}".encode(), "sha256").hexdigest()[:24]
    return os.path.join(tempfile.gettempdir(), f"rondel-{name}")


def through_rendezvous(rank: int, size: int, launch: Launch, settings: dict[str, str]) -> Peers:
    is_named = RENDEZVOUS in settings or os.environ.get(RENDEZVOUS)
    is_launched = size == launch.size and not launch.uses_mpi
    if (parent := multiprocessing_parent()) and not (is_named or is_launched or has_master()):
        settings = settings | {RENDEZVOUS: socket_of_siblings(parent)}
    return Peers(rank, size, settings=settings)


def prefers_store(size: int) -> bool:
    """One rank may have imported torch and another not, so this is only for want of a secret.

    The rendezvous needs none on one host.
    """
    if not (has_torch() and has_master()) or os.environ.get(SECRET):
        return False
    return torch_store().loopback_for(os.environ["MASTER_ADDR"], size) is None


def for_init(place: tuple[int, int] | None, settings: dict[str, str]) -> Peers:
    """Find the peers for rondel.init()."""
    launch = read_launch()
    is_free = not settings and not os.environ.get(RENDEZVOUS)
    if launch.is_elastic:
        return Peers(*(place or (0, 0)), settings=settings)  # The engine refuses a place.
    if place is None:
        if launch.uses_mpi and launch.size > 1:
            return Peers(settings=settings)
        if is_free and has_torch() and (group := torch_store().default_group()):
            return through_store(*group)
        if launch.size == 1:
            check_alone("size")
            return Peers(settings=settings)
    rank, size = place or (launch.rank, launch.size)
    if size > 1 and is_free and prefers_store(size):
        return through_init_method("env://", rank, size, WITHOUT_TORCH)
    return through_rendezvous(rank, size, launch, settings)


def for_group(rank: int, size: int, init_method: str, store: Store | None) -> Peers:
    """Find the peers for a default group of several processes, which MPI does not connect."""
    if not os.environ.get(RENDEZVOUS):
        if store is not None:
            return through_store(store, rank, size)
        if not init_method.startswith("env://") or has_master():
            return through_init_method(init_method, rank, size)
    return through_rendezvous(rank, size, read_launch(), {})
