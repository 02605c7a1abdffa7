"""Starting and stopping the one engine of the process."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from typing import Literal

from rondel import _core, _set_registry
from rondel._lifecycle import child_exits, exits, peers
from rondel._lifecycle.interrupts import fatal_interrupts, interruptible
from rondel._lifecycle.peers import Peers
from rondel._lifecycle.store_exchange import StoreExchange
from rondel._placement import Process, is_initialized, locate, placement
from rondel._process_set import (
    ProcessSet,
    Ranks,
    global_process_set,
    is_communicator,
    mpi_ranks_of,
    rank_list,
)

lock = threading.RLock()

# The engine sets this in a rank, to recognise that rank's children by their environment.
CLAIMED_RANK = "_RONDEL_CLAIMED_RANK"

# Each binding drops here what it holds of the last engine.
before_start: list[Callable[[], None]] = []


class Started:
    exchange: StoreExchange | None = None  # The engine's ranks have met at its store.
    has_been_member = False  # of a generation of an elastic job
    variables: Mapping[str, str] = {}  # These are the RONDEL_* variables as init() found them.
    by_group = False  # Only init_process_group() has asked for the engine, and so may replace it.


def start_on_part(comm: Ranks) -> list[int]:
    """Start the engine on a part of an MPI job, and return its ranks in MPI_COMM_WORLD."""
    if is_communicator(comm):
        _core.start_on_comm(comm.py2f())
        return mpi_ranks_of(comm)
    ranks = rank_list(comm)
    _core.start_on_ranks(tuple(ranks))
    return ranks


def start_with(found: Peers) -> None:
    settings = tuple(os.fsencode(f"{name}={value}") for name, value in found.settings.items())
    exchange = found.exchange
    try:
        _core.start_with(found.rank, found.size, exchange.allgather if exchange else None, settings)
    except BaseException as error:
        if exchange:
            exchange.report(error)
        raise
    Started.exchange = exchange


def start(how: Peers | Ranks) -> None:
    """Start the engine. The caller holds the lock."""
    if not _core.close():  # A shutdown() inside another call leaves this undone.
        raise _core.RondelError("init() cannot run inside another call, as in a signal handler")
    for forget in before_start:
        forget()
    exits.watch()
    with fatal_interrupts():
        if isinstance(how, Peers):
            start_with(how)
            Process.mpi_ranks = None
        else:
            Process.mpi_ranks = start_on_part(how)
    if claim := _core.getenv(CLAIMED_RANK):
        os.environ[CLAIMED_RANK] = claim
    Process.placement = locate(*_core.placement())
    global_process_set.ranks = list(range(placement().size))
    global_process_set.mpi_comm = how if is_communicator(how) else None
    launch = peers.read_launch()
    exits.Failure.has_peers = placement().size > 1 or (launch.mpi_is_running and launch.size > 1)
    if not launch.mpi_is_running and peers.multiprocessing_parent():
        child_exits.watch()


def add_sets(process_sets: Iterable[ProcessSet]) -> None:
    for process_set in process_sets:
        if process_set is not global_process_set:
            _set_registry.add_process_set(process_set)


def start_generation(
    found: Peers, earlier: _set_registry.Listing, process_sets: Iterable[ProcessSet] = ()
) -> None:
    """Start the engine of an elastic job with its sets, however many ranks are lost meanwhile."""
    while True:
        start(found)
        try:
            _set_registry.inherit(earlier if Started.has_been_member else None)
            add_sets(process_sets)
        except Exception:
            _, has_failed = _core.generation()
            shutdown()
            if not has_failed:
                raise
        else:
            Started.has_been_member = True
            return


def check_forked(size: int) -> None:
    """Raise unless this forked child may go on with its parent's rank, as a data loader's does."""
    if not is_initialized():
        raise _core.RondelError("this process was forked after MPI had started, and cannot use it")
    if size > 1 and placement().size == 1 and Process.mpi_ranks is None:
        raise _core.RondelError(
            f"this process is to be one of {size} ranks, but was forked from one that runs Rondel "
            "as a job of its own: call rondel.shutdown() there before it forks, or use spawn"
        )


def place_of(rank: int | None, size: int | None) -> tuple[int, int] | None:
    if rank is None and size is None:
        return None
    if rank is None or size is None:
        raise ValueError("init() takes rank and size together, or neither")
    peers.check_place(rank, size)
    return rank, size


def part_of(comm: Ranks | None) -> Ranks | None:
    """An empty list stands for the whole job."""
    return comm if comm is None or is_communicator(comm) else rank_list(comm) or None


def init(
    comm: Ranks | None = None,
    process_sets: Iterable[ProcessSet] | Literal["dynamic"] | None = None,
    *,
    rank: int | None = None,
    size: int | None = None,
    rendezvous: str | os.PathLike[str] | None = None,
    secret: str | None = None,
) -> None:
    """Start the engine on all ranks, and MPI if need be. Does nothing if it runs already.

    `comm` narrows an MPI job to an mpi4py communicator, or to a list of ranks of MPI_COMM_WORLD.
    `process_sets` are added at once. Sets can always be added later, so "dynamic" is implied.
    `rank` and `size` are for processes that no launcher has numbered. They meet at `rendezvous`,
    which with `secret` takes the place of RONDEL_RENDEZVOUS and RONDEL_SECRET.
    """
    if isinstance(process_sets, str) and process_sets.lower() != "dynamic":
        raise ValueError(f'process_sets is {process_sets!r}, but must be a list or "dynamic"')
    place = place_of(rank, size)
    given = {peers.RENDEZVOUS: rendezvous, peers.SECRET: secret}
    settings = {name: os.fspath(value) for name, value in given.items() if value is not None}
    if comm is not None and (place or settings):
        raise ValueError("comm is for MPI jobs, and excludes rank, size, rendezvous and secret")
    if _core.forked():
        check_forked(size or peers.read_launch().size)
    with nullcontext() if _core.forked() else lock:
        Started.by_group = False
        if is_initialized():
            if place and place != (placement().rank, placement().size):
                raise ValueError(
                    f"init() was given rank={rank} and size={size}, but this process is already "
                    f"rank {placement().rank} of {placement().size}: call shutdown() first"
                )
            return
        Started.variables = {k: x for k, x in os.environ.items() if k.startswith("RONDEL_")}
        part = part_of(comm)
        sets = [] if isinstance(process_sets, str) else list(process_sets or ())
        if part is None and peers.read_launch().is_elastic:
            start_generation(peers.for_init(place, settings), {}, sets)
            return
        start(peers.for_init(place, settings) if part is None else part)
        try:
            add_sets(sets)
        except Exception:
            shutdown()
            raise


def shutdown() -> None:
    """Stop the engine. Calls not yet agreed fail, on the peers too. init() may follow."""
    if _core.forked():
        return
    with lock:
        if not is_initialized():
            return
        with suppress(_core.RondelError):  # close() reports a silent peer again.
            interruptible(_core.stop)
        with _set_registry.lock:
            Process.placement = None
            Started.exchange, Started.by_group = None, False
            _set_registry.forget_all()
            _core.close()


def abort(reason: str) -> None:
    """Make all pending and later calls fail on all ranks, with this reason."""
    _core.abort(reason.encode(errors="backslashreplace"))
