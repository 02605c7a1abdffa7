"""Make the backend "rondel" known to torch.distributed. Rondel loads only once it is asked for.

torch finds its peers before it calls a backend, by an address and a port. To do without those,
and to meet within Rondel's own time limit, init_process_group() is wrapped.
"""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from types import ModuleType
from typing import Any

from _rondel_hooks import environment, training
from _rondel_hooks.environment import BACKEND_NAME

C10D = "torch.distributed.distributed_c10d"

# A take-over replaces these backends, but not "fake" or "xla". "undefined" lets torch choose.
REPLACEABLE = {"nccl", "gloo", "mpi", "undefined"}

Function = Callable[..., Any]


class State:
    installed = False
    taking_over = False
    started = False  # Whether Rondel has ever been the default group.


def backend() -> ModuleType:
    return importlib.import_module("rondel.torch.distributed._start")


def selects_rondel(asked: object) -> bool:
    """Whether Rondel serves this backend: a name, a list like "cpu:gloo,cuda:nccl", or None."""
    names = {part.rpartition(":")[2] for part in str(asked or "undefined").lower().split(",")}
    return BACKEND_NAME in names or (State.taking_over and names <= REPLACEABLE)


def mixed_list(asked: object) -> str | None:
    """If a list names Rondel and other backends, return it with Rondel's devices last.

    torch has then made the other backends by the time that it asks for Rondel's.
    """
    parts = str(asked).lower().split(",")
    own = [part for part in parts if part.endswith(f":{BACKEND_NAME}")]
    others = [part for part in parts if part not in own]
    return ",".join(others + own) if own and others else None


def can_bind(device: object) -> bool:
    """A script that was written for NCCL may name a GPU that this machine lacks."""
    gpu = getattr(device, "index", None) if getattr(device, "type", None) == "cuda" else device
    return isinstance(gpu, int) and gpu < sys.modules["torch"].cuda.device_count()


def rondel_arguments(
    original: Function, asked: object, *args: object, **kwargs: object
) -> dict[str, Any]:
    """Return the arguments by name, with Rondel as the backend and without those for NCCL."""
    arguments = inspect.signature(original).bind(*args, **kwargs).arguments
    if not can_bind(arguments.get("device_id")):
        arguments.pop("device_id", None)
    if mixed := mixed_list(asked):
        return arguments | {"backend": mixed}
    arguments.pop("pg_options", None)
    return arguments | {"backend": BACKEND_NAME}


def rank_from_environment() -> dict[str, Any]:
    """Read RANK and WORLD_SIZE, which a launcher inside the rank may have changed from MPI's."""
    # The script may have passed fewer ranks to init().
    if "rondel" in sys.modules or environment.REQUEST not in os.environ:
        return {}
    names = ("rank", "world_size")
    return {name: int(value) for name in names if (value := os.environ.get(name.upper()))}


def init_process_group(original: Function, *args: object, **kwargs: object) -> object:
    asked = args[0] if args else kwargs.get("backend")
    started_ranks = environment.ranks_without_group()
    training.allow_steps()
    if not selects_rondel(asked):
        return original(*args, **kwargs)
    arguments = rondel_arguments(original, asked, *args, **kwargs)
    if State.taking_over:
        arguments = rank_from_environment() | arguments
    if started_ranks > 1 and arguments.get("world_size") == 1 and "rondel" not in sys.modules:
        raise ValueError(
            f"torch.distributed was given rank={arguments.get('rank')} and world_size=1, but this "
            f"process is one of {started_ranks}, so each would train alone"
        )
    first, State.started = not State.started, True
    backend().init_process_group(original, arguments, State.taking_over)
    if first and State.taking_over:
        backend().report_takeover(asked)
    return None


def new_group(original: Function, *args: object, **kwargs: object) -> object:
    asked = (args[2] if len(args) > 2 else kwargs.get("backend")) or sys.modules[C10D].get_backend()
    if selects_rondel(asked):
        return original(**rondel_arguments(original, asked, *args, **kwargs))
    return original(*args, **kwargs)


def monitored_barrier(
    original: Function,
    group: object = None,
    timeout: timedelta | float | None = None,
    wait_all_ranks: bool = False,
) -> object:
    """Older versions of torch allow this call only on Gloo."""
    c10d = sys.modules[C10D]
    if c10d.get_rank(group) < 0 or BACKEND_NAME not in c10d.get_backend(group):
        return original(group, timeout, wait_all_ranks)
    limit = timedelta(seconds=timeout) if isinstance(timeout, int | float) else timeout
    chosen: Any = group or c10d.GroupMember.WORLD
    return chosen.monitored_barrier(limit, wait_all_ranks)


def _get_split_source(original: Function, *args: object, **kwargs: object) -> object:
    """Keep new_group() from handing Rondel's backend to NCCL, as a communicator to split."""
    source = original(*args, **kwargs)
    return None if getattr(source, "is_rondel", False) else source


def wrap(wrapper: Function) -> None:
    """Put the wrapper in place of torch's function of that name, wherever torch has bound it."""
    name = wrapper.__name__
    original = getattr(sys.modules[C10D], name)

    @functools.wraps(original)
    def wrapped(*args: object, **kwargs: object) -> object:
        return wrapper(original, *args, **kwargs)

    for module in map(
        sys.modules.get, (C10D, "torch.distributed", "torch.distributed.device_mesh")
    ):
        if getattr(module, name, None) is original:
            setattr(module, name, wrapped)


def create_group(options: object, _backend_options: object) -> object:
    """Older versions of torch do not pass the group that they have begun, but have it as `pg`."""
    begun = getattr(options, "process_group", None) or sys._getframe(1).f_locals["pg"]
    return backend().create_group(options, begun)


def install() -> None:
    """Register the backend. torch's module distributed_c10d must have been imported."""
    if State.installed:
        return
    State.installed = True
    register = sys.modules[C10D].Backend.register_backend
    register(BACKEND_NAME, create_group, extended_api=True, devices=["cpu", "cuda"])
    wrap(init_process_group)
    wrap(new_group)
    wrap(monitored_barrier)
    if hasattr(sys.modules[C10D], "_get_split_source"):
        wrap(_get_split_source)


def take_over() -> None:
    install()
    State.taking_over = True
