"""`rondel run --take-over`, inside each process.

This runs before the program's first line, also in data loaders' workers and in any other Python
that a rank starts. So it imports neither torch nor Rondel, but waits for the program to.
"""

import atexit
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

# Set to the id of the rank's own process, by which those that it starts know that they are not it.
RANK_PROCESS = "_RONDEL_RANK_PROCESS"

GPUS = ("cuda", "xpu")


def complete_variables(rank: int) -> None:
    """Those of torchrun's that the launcher has not set."""
    os.environ["GROUP_RANK"] = str(rank // int(os.environ["LOCAL_WORLD_SIZE"]))
    # Scripts insist on these two. Nothing listens there.
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")


def replace_backends() -> None:
    from _rondel_hooks import c10d

    c10d.take_over()


def prepare_accelerate() -> None:
    """With no GPU it trains independent copies, unless it is told to use the CPU.

    On Apple's GPU too, so there it is told that, and separately where to put the tensors.
    """
    import torch

    # Counting devices, unlike is_available(), does not start CUDA.
    has_gpu = any(hasattr(torch, kind) and getattr(torch, kind).device_count() for kind in GPUS)
    if has_gpu or "ACCELERATE_USE_CPU" in os.environ:
        return
    os.environ["ACCELERATE_USE_CPU"] = "true"
    if torch.backends.mps.is_available():
        os.environ.setdefault("ACCELERATE_TORCH_DEVICE", "mps")


class AfterImport:
    """A finder that calls a function once a module has run, before its importer sees it."""

    def __init__(self, actions: dict[str, Callable[[], None]]) -> None:
        self.actions = actions
        self.searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.actions or name in self.searching:
            return None
        self.searching.add(name)
        try:
            spec = find_spec(name)
        finally:
            self.searching.remove(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve many
                    self.actions[name]()

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def warn_if_unused(size: int) -> None:
    hook = sys.modules.get("_rondel_hooks.c10d")
    is_rank = os.environ.get(RANK_PROCESS) == str(os.getpid())
    failed = hasattr(sys, "last_value")
    if hook and not hook.State.started and is_rank and not failed and "rondel" not in sys.modules:
        print(
            "rondel: warning: the program never called torch.distributed.init_process_group(), "
            f"so it ran as {size} independent copies",
            file=sys.stderr,
        )


def begin() -> None:
    actions = {
        "torch.distributed.distributed_c10d": replace_backends,
        "accelerate.state": prepare_accelerate,
    }
    sys.meta_path.insert(0, AfterImport(actions))
    if RANK_PROCESS not in os.environ and "LOCAL_WORLD_SIZE" in os.environ:
        os.environ[RANK_PROCESS] = str(os.getpid())
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        complete_variables(rank)
        if rank == 0 and size > 1:
            atexit.register(warn_if_unused, size)
