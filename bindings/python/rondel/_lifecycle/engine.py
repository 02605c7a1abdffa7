"""Starting and stopping the one engine of the process."""

import os
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from rondel import _core, _set_registry
from rondel._lifecycle import exits
from rondel._lifecycle.interrupts import fatal_interrupts, interruptible
from rondel._placement import Process, is_initialized, locate, size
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


def check_one_mpi() -> None:
    """Raise if a second MPI is loaded. Its symbols would replace ours, and crash the process."""
    ours, loaded = _core.mpi_files()
    mpi = sys.modules.get("mpi4py.MPI")
    if ours and loaded and ours != loaded:
        other = os.fsdecode(loaded)
    elif mpi and mpi.Is_initialized() and not mpi.Is_finalized() and _core.mpi_world() is None:
        other = f"mpi4py's {mpi.get_vendor()[0]}"
    else:
        return
    raise _core.RondelError(
        f"this process has two MPI libraries: {other}, and Rondel's {os.fsdecode(ours or b'own')}. "
        "Build Rondel and the package that loads the other, such as mpi4py, with the same mpicc"
    )


def start(comm: Ranks | None) -> list[int] | None:
    """Start the engine. Return the job's ranks in MPI_COMM_WORLD, or None if it has them all."""
    if is_communicator(comm):
        _core.start(comm.py2f())
        return mpi_ranks_of(comm)
    if comm is not None and (ranks := rank_list(comm)):
        _core.start_on_ranks(tuple(ranks))
        return ranks
    _core.start()
    return None


def init(
    comm: Ranks | None = None,
    process_sets: Iterable[ProcessSet] | Literal["dynamic"] | None = None,
) -> None:
    """Start the engine on all ranks, and MPI if need be. Does nothing if it runs already.

    `comm` narrows the job to an mpi4py communicator, or to a list of ranks of MPI_COMM_WORLD.
    `process_sets` are added at once. Sets can always be added later, so "dynamic" is implied.
    """
    if isinstance(process_sets, str) and process_sets.lower() != "dynamic":
        raise ValueError(f'process_sets is {process_sets!r}, but must be a list or "dynamic"')
    if _core.forked():
        if is_initialized():
            return
        raise _core.RondelError("this process was forked after MPI had started, and cannot use it")
    with lock:
        if is_initialized():
            return
        if not _core.close():  # A shutdown() inside another call leaves this undone.
            raise _core.RondelError("init() cannot run inside another call, as in a signal handler")
        check_one_mpi()
        exits.watch()
        with fatal_interrupts():
            Process.mpi_ranks = start(comm)
        if claim := _core.getenv(CLAIMED_RANK):
            os.environ[CLAIMED_RANK] = claim
        Process.placement = locate(*_core.placement())
        global_process_set.ranks = list(range(size()))
        global_process_set.mpi_comm = comm if is_communicator(comm) else None
        try:
            for process_set in () if isinstance(process_sets, str) else process_sets or ():
                if process_set is not global_process_set:
                    _set_registry.add_process_set(process_set)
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
            _set_registry.forget_all()
            _core.close()


def abort(reason: str) -> None:
    """Make all pending and later calls fail on all ranks, with this reason."""
    _core.abort(reason.encode(errors="backslashreplace"))
