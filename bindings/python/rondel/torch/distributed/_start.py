"""Make the default group, with no address or port, and the groups that follow it."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch.distributed as dist

import rondel
from rondel._command.rank import rank_variables
from rondel._placement import placement
from rondel.torch.distributed import _ddp, _early_exit
from rondel.torch.distributed._backend import BackendRondel
from rondel.torch.distributed._group import ProcessGroupRondel
from rondel.torch.distributed._members import Members
from rondel.torch.distributed._store import default_store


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
        timeout = arguments.get("timeout") or dist.default_pg_timeout
        arguments.update(init_method=None, store=default_store(timeout))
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
    _early_exit.wait_for_peers_at_exit()
    _ddp.adapt()
    if ranks:
        backend = BackendRondel.create(ranks, options.timeout)
    else:
        everyone = list(range(rondel.size()))
        backend = BackendRondel(Members(rondel.global_process_set, everyone, options.timeout))
    return ProcessGroupRondel(inner, backend, options.group_id)
