"""Make the default group, with no address or port, and the groups that follow it."""

import atexit
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import torch.distributed as dist

import rondel
from rondel._command.rank import rank_variables
from rondel._placement import placement
from rondel.torch.distributed import _early_exit, _process_sets
from rondel.torch.distributed._group import ProcessGroupRondel

STORE_CALL = "torch.distributed's store"


class NoStore(dist.Store):  # type: ignore[misc]
    """A store that raises. Rondel needs none, and one that ranks do not share would hang."""

    def refuse(self, *_: object) -> NoReturn:
        raise RuntimeError(
            "Rondel's default group has no store, since its ranks share no temporary folder: "
            'pass store= or init_method="tcp://HOST:PORT" to init_process_group()'
        )

    set = get = add = wait = check = compare_set = delete_key = num_keys = refuse


# C++ does not keep a Python subclass alive.
NO_STORE = NoStore()


def default_store() -> dist.Store:
    """Make a store for the script's own use, and for groups on other backends."""
    makes_file = rondel.rank() == 0 and rondel.local_size() == rondel.size()
    path = rondel.broadcast_object(temporary_file() if makes_file else None, name=STORE_CALL)
    store = dist.FileStore(path) if path else NO_STORE
    rondel.barrier(name=STORE_CALL)  # The file is deleted once all that have opened it close it.
    return store


def temporary_file() -> str | None:
    try:
        descriptor, path = tempfile.mkstemp(prefix="rondel-store-")
    except OSError:
        return None
    os.close(descriptor)
    atexit.register(remove_file, path, os.getpid())
    return path


def remove_file(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            os.unlink(path)


def check_rank(asked_rank: int, asked_size: int, rank: int, size: int) -> None:
    """Raise if the script expects another rank or size. It passes -1 for no expectation."""
    if asked_size not in (-1, size) or asked_rank not in (-1, rank):
        raise ValueError(
            f"torch.distributed was given rank={asked_rank} and world_size={asked_size}, but this "
            f"process is rank {rank} of {size}. Start each rank with `rondel run -n N` or mpirun, "
            "not with torchrun or torch.multiprocessing"
        )


def init_process_group(original: Callable[..., None], arguments: dict[str, Any]) -> None:
    asked = arguments.get("rank", -1), arguments.get("world_size", -1)
    # Two children of one rank would both start MPI as that rank, which fails obscurely.
    if not rondel.is_initialized():
        with suppress(KeyError):  # No MPI launcher has started this process.
            check_rank(*asked, rank_variables()["RANK"], rank_variables()["WORLD_SIZE"])
    rondel.init()
    check_rank(*asked, rondel.rank(), rondel.size())
    arguments.update(rank=rondel.rank(), world_size=rondel.size())
    if arguments.get("init_method") in (None, "env://") and arguments.get("store") is None:
        arguments.update(init_method=None, store=default_store())
    original(**arguments)


def report_takeover(asked: object) -> None:
    if rondel.rank() == 0:
        what = f'"{asked}"' if asked else "torch.distributed"
        # This is one write, so that no other rank's output can split it.
        sys.stderr.write(f"rondel: taking over {what}: {placement().description}\n")


def create_group(options: Any) -> ProcessGroupRondel:
    """torch calls this on the members alone, and passes no ranks for the default group."""
    ranks = list(options.global_ranks_in_group)
    if not ranks:
        rondel.init()
        check_rank(options.group_rank, options.group_size, rondel.rank(), rondel.size())
    elif not rondel.is_initialized():
        raise ValueError(
            "the default group has another backend, so call rondel.init() on all ranks "
            "before making a group on Rondel"
        )
    else:
        check_rank(dist.get_rank(), dist.get_world_size(), rondel.rank(), rondel.size())
    if ranks != sorted(ranks):
        raise ValueError(f"Rondel numbers a group's ranks in ascending order, not as in {ranks}")
    _early_exit.wait_for_peers_at_exit()
    # The engine's world has data paths that other groups lack.
    members = _process_sets.create(ranks, options.timeout) if ranks else rondel.global_process_set
    return ProcessGroupRondel(members, options.group_id, options.timeout)
