"""Choose how a rank finds its peers: through MPI, a store of torch's, or Rondel's own rendezvous.

All ranks must choose alike, so the choice follows from what the launcher and the call have given.
"""

import hmac
import operator
import os
import sys
import tempfile
from dataclasses import dataclass, field
from types import ModuleType
from typing import NamedTuple

from rondel import _core
from rondel._lifecycle.deadline import Deadline
from rondel._lifecycle.store_exchange import Store, StoreExchange

RENDEZVOUS, SECRET = "RONDEL_RENDEZVOUS", "RONDEL_SECRET"


class Launch(NamedTuple):
    launcher: str  # "" if there is none
    rank: int
    size: int
    uses_mpi: bool
    mpi_is_running: bool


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


def through_store(store: Store, rank: int, size: int) -> Peers:
    exchange = StoreExchange(store, "torch's store", rank, size, Deadline(rank, size))
    return Peers(rank, size, exchange)


def through_init_method(init_method: str, rank: int, size: int) -> Peers:
    deadline = Deadline(rank, size)
    store, where = torch_store().open_store(init_method, rank, size, deadline)
    return Peers(rank, size, StoreExchange(store, where, rank, size, deadline))


def socket_of_siblings(parent: int) -> str:
    """Only the children of one process can compute this path, from a key that they inherit."""
    key = sys.modules["multiprocessing"].current_process().authkey
    name = hmac.new(key, f"rondel {parent}".encode(), "sha256").hexdigest()[:24]
    return os.path.join(tempfile.gettempdir(), f"rondel-{name}")


def through_rendezvous(rank: int, size: int, launch: Launch, settings: dict[str, str]) -> Peers:
    is_named = RENDEZVOUS in settings or os.environ.get(RENDEZVOUS)
    is_launched = size == launch.size and not launch.uses_mpi
    is_one_host = os.environ.get("MASTER_ADDR", "localhost") in ("localhost", "127.0.0.1")
    if (parent := multiprocessing_parent()) and is_one_host and not (is_named or is_launched):
        settings = settings | {RENDEZVOUS: socket_of_siblings(parent)}
    return Peers(rank, size, settings=settings)


def needs_torchs_store(size: int) -> bool:
    """Whether to prefer torch's store, although one rank may have imported torch and another not.

    It is only used where the rendezvous would refuse at once, for want of a secret.
    """
    is_one_node = os.environ.get("LOCAL_WORLD_SIZE") == str(size)
    is_one_torchrun = is_one_node and "TORCHELASTIC_RUN_ID" in os.environ
    return has_master() and not is_one_torchrun and not os.environ.get(SECRET) and has_torch()


def for_init(place: tuple[int, int] | None, settings: dict[str, str]) -> Peers:
    """Find the peers for rondel.init()."""
    launch = read_launch()
    is_free = not settings and not os.environ.get(RENDEZVOUS)
    if place is None:
        if launch.uses_mpi and launch.size > 1:
            return Peers(settings=settings)
        if is_free and has_torch() and (group := torch_store().default_group()):
            return through_store(*group)
        if launch.size == 1:
            return Peers(settings=settings)
    rank, size = place or (launch.rank, launch.size)
    if size > 1 and is_free and needs_torchs_store(size):
        return through_init_method("env://", rank, size)
    return through_rendezvous(rank, size, launch, settings)


def for_group(rank: int, size: int, init_method: str, store: Store | None) -> Peers:
    """Find the peers for a default group of several processes, which MPI does not connect."""
    if not os.environ.get(RENDEZVOUS):
        if store is not None:
            return through_store(store, rank, size)
        if not init_method.startswith("env://") or has_master():
            return through_init_method(init_method, rank, size)
    return through_rendezvous(rank, size, read_launch(), {})
