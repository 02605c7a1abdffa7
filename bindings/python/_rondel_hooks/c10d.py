"""Make the backend "rondel" known to torch.distributed. Rondel loads only once it is asked for.

torch finds its peers before it calls a backend, by an address and a port. To do without those,
init_process_group() is wrapped.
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

from _rondel_hooks import training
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


def rondel_arguments(original: Function, *args: object, **kwargs: object) -> dict[str, Any]:
    """Return the arguments by name, with Rondel as the backend and without those for NCCL."""
    arguments = inspect.signature(original).bind(*args, **kwargs).arguments
    arguments.pop("device_id", None)
    arguments.pop("pg_options", None)
    return arguments | {"backend": BACKEND_NAME}


def rank_from_environment() -> dict[str, Any]:
    """Read RANK and WORLD_SIZE, which a launcher inside the rank may have changed from MPI's."""
    if "rondel" in sys.modules:  # The script may have passed fewer ranks to init().
        return {}
    names = ("rank", "world_size")
    return {name: int(value) for name in names if (value := os.environ.get(name.upper()))}


def init_process_group(original: Function, *args: object, **kwargs: object) -> object:
    asked = args[0] if args else kwargs.get("backend")
    training.allow_steps()
    if not selects_rondel(asked):
        return original(*args, **kwargs)
    arguments = rondel_arguments(original, *args, **kwargs)
    if State.taking_over:
        arguments.pop("init_method", None)
        arguments = rank_from_environment() | arguments
    first, State.started = not State.started, True
    backend().init_process_group(original, arguments)
    if first and State.taking_over:
        backend().report_takeover(asked)
    return None


def new_group(original: Function, *args: object, **kwargs: object) -> object:
    asked = args[2] if len(args) > 2 else kwargs.get("backend")
    if selects_rondel(asked or sys.modules[C10D].get_backend()):
        return original(**rondel_arguments(original, *args, **kwargs))
    return original(*args, **kwargs)


def monitored_barrier(
    original: Function,
    group: object = None,
    timeout: timedelta | float | None = None,
    wait_all_ranks: bool = False,
) -> object:
    """Use a plain barrier, since torch has this call only for Gloo."""
    c10d = sys.modules[C10D]
    if c10d.get_rank(group) < 0 or c10d.get_backend(group) != BACKEND_NAME:
        return original(group, timeout, wait_all_ranks)
    work = c10d.barrier(group, async_op=True)
    work.wait(timedelta(seconds=timeout) if isinstance(timeout, int | float) else timeout)
    return None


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
    return backend().create_group(options)


def install() -> None:
    """Register the backend. torch's module distributed_c10d must have been imported."""
    if State.installed:
        return
    State.installed = True
    register = sys.modules[C10D].Backend.register_backend
    register(BACKEND_NAME, create_group, extended_api=True, devices=["cpu", "cuda"])
    wrap(init_process_group)
    wrap(new_group)


def take_over() -> None:
    install()
    State.taking_over = True
    wrap(monitored_barrier)
