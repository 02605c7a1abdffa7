"""Make the default group, and the groups that follow it."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, urlparse

import torch.distributed as dist

import rondel
from rondel import _core
from rondel._lifecycle import engine, exits, peers
from rondel._lifecycle.engine import Started
from rondel._lifecycle.peers import Launch, Peers
from rondel._placement import placement
from rondel.torch.distributed import _ddp, _early_exit
from rondel.torch.distributed._backend import BackendRondel
from rondel.torch.distributed._group import ProcessGroupRondel
from rondel.torch.distributed._members import Members
from rondel.torch.distributed._store import default_store

UNSET = -1  # torch's value for a rank or size that the script has not given


def check_rank(asked_rank: int, asked_size: int, rank: int, size: int, advice: str) -> None:
    if asked_size not in (UNSET, size) or asked_rank not in (UNSET, rank):
        raise ValueError(
            f"torch.distributed was given rank={asked_rank} and world_size={asked_size}, but this "
            f"process is rank {rank} of {size}{advice}"
        )


def check_engines_rank(asked_rank: int, asked_size: int) -> None:
    advice = " since Rondel was started. To join another job, call rondel.shutdown() first"
    check_rank(asked_rank, asked_size, rondel.rank(), rondel.size(), advice)


def check_launchers_rank(asked_rank: int, asked_size: int, launch: Launch) -> None:
    advice = (
        f" under {launch.launcher}. Leave those arguments out, or if the script starts its own "
        "ranks, run it without that launcher"
    )
    check_rank(asked_rank, asked_size, launch.rank, launch.size, advice)


def is_launchers_job(size: int, launch: Launch) -> bool:
    """Whether the script may not number the ranks anew, as torch would let it.

    MPI's numbers are fixed, but each of its processes may spawn a part of a larger job.
    """
    if launch.size == 1:
        return False
    if size == 1 or os.environ.get(peers.RENDEZVOUS) or launch.uses_mpi:
        return not (size > launch.size and peers.multiprocessing_parent())
    return False


def place_for(rank: int, size: int, launch: Launch) -> tuple[int, int]:
    if is_launchers_job(size, launch):
        check_launchers_rank(rank, size, launch)
    if size == UNSET and launch.size == 1:
        peers.check_alone("world_size")
    size = launch.size if size == UNSET else size
    if (
        rank == UNSET
        and size not in (1, launch.size)
        and not os.environ.get("RANK", "").isdecimal()
    ):
        raise ValueError(f"torch.distributed was given world_size={size}, but no rank")
    if rank == UNSET:
        rank = launch.rank if size in (1, launch.size) else int(os.environ["RANK"])
    peers.check_place(rank, size)
    return rank, size


def size_for(rank: int, size: int, launch: Launch) -> int:
    """A script may pass only the rank, and leave the size in WORLD_SIZE, as torch allows."""
    given = os.environ.get("WORLD_SIZE", "")
    is_open = size == UNSET and rank != UNSET and launch.size == 1
    return int(given) if is_open and given.isdecimal() and peers.has_master() else size


def keeps_engine(size: int, launch: Launch) -> bool:
    """Whether the engine that runs serves a new default group. All ranks answer alike.

    Ranks that the script has numbered, or that have met at a store, meet anew. They may have other
    numbers now, or be other processes, as when Ray has replaced one.
    """
    if not Started.by_group or (size == UNSET and launch.size == 1):
        return True
    return not Started.exchange and rondel.size() == launch.size and size in (UNSET, launch.size)


def check_not_elastic() -> None:
    if peers.read_launch().is_elastic:
        raise rondel.RondelError(
            "torch.distributed cannot use Rondel in an elastic job, since its groups and "
            "DistributedDataParallel keep their ranks for good: use rondel.torch's "
            "DistributedOptimizer and elastic.run(), or start the job without --min-np"
        )


def start_engine(rank: int, size: int, init_method: str, store: dist.Store | None) -> None:
    """Start the engine, or go on with the one that runs."""
    check_not_elastic()
    launch = peers.read_launch()
    size = size_for(rank, size, launch)
    if _core.forked():
        engine.check_forked(launch.size if size == UNSET else size)
        check_engines_rank(rank, size)
        return
    with engine.lock:
        if rondel.is_initialized() and keeps_engine(size, launch):
            check_engines_rank(rank, size)
            return
        rank, size = place_for(rank, size, launch)
        is_mpi_job = launch.uses_mpi and size == launch.size
        found = (
            Peers() if size == 1 or is_mpi_job else peers.for_group(rank, size, init_method, store)
        )
        # An old engine serves until all have come to the store. It may have lost a rank.
        with suppress(rondel.RondelError):
            rondel.shutdown()
        engine.start(found)
        Started.by_group = True


def asked_place(arguments: dict[str, Any]) -> tuple[int, int]:
    """An `init_method` may give these too, as in tcp://HOST:PORT?rank=0&world_size=2."""
    query = parse_qs(urlparse(arguments.get("init_method") or "").query)
    rank, size = (
        query.get(name, [arguments.get(name, UNSET)])[0] for name in ("rank", "world_size")
    )
    return int(rank), int(size)


def init_process_group(
    original: Callable[..., None], arguments: dict[str, Any], taking_over: bool
) -> None:
    if dist.is_initialized():
        original(**arguments)  # This raises torch's own error.
    init_method, store = arguments.get("init_method") or "env://", arguments.get("store")
    earlier = Started.exchange
    start_engine(*asked_place(arguments), init_method, store)
    exchange = Started.exchange
    arguments.update(rank=rondel.rank(), world_size=rondel.size())
    has_met_there = exchange is not earlier
    if store is None and (taking_over or has_met_there or init_method == "env://"):
        timeout = arguments.get("timeout") or dist.default_pg_timeout
        store = (
            dist.PrefixStore(exchange.new_prefix(), exchange.store) if exchange else default_store()
        )
        store.set_timeout(timeout)
        arguments.update(init_method=None, store=store)
    original(**arguments)


def report_takeover(asked: object) -> None:
    if rondel.rank() == 0:
        what = f'"{asked}"' if asked else "torch.distributed"
        # This is one write, so that no other rank's output can split it.
        sys.stderr.write(f"rondel: taking over {what}: {placement().description}\n")


def create_group(options: Any, inner: dist.ProcessGroup) -> ProcessGroupRondel:
    """torch calls this on the members alone, and passes no ranks for the default group.

    `inner` is the group that torch has begun, with the backends of any other devices.
    """
    check_not_elastic()
    ranks = list(options.global_ranks_in_group)
    if not ranks:
        if not (rondel.is_initialized() and options.group_size == rondel.size()):
            start_engine(options.group_rank, options.group_size, "", options.store)
        check_engines_rank(options.group_rank, options.group_size)
    elif not rondel.is_initialized():
        raise ValueError(
            "the default group has another backend, so call rondel.init() on all ranks "
            "before making a group on Rondel"
        )
    else:
        check_engines_rank(dist.get_rank(), dist.get_world_size())
    exits.at_exit(_early_exit.exchange_exit_notices)
    _ddp.adapt()
    if ranks:
        backend = BackendRondel.create(ranks, options.timeout)
    else:
        everyone = list(range(rondel.size()))
        backend = BackendRondel(Members(rondel.global_process_set, everyone, options.timeout))
    return ProcessGroupRondel(inner, backend, options.group_id)
