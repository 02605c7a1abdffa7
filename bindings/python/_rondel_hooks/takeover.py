"""The part of a take-over that runs inside each process.

This runs before the program's first line, also in data loaders' workers and in any other Python
that a rank starts. So it imports neither torch nor Rondel, but waits for the program to.
"""

import atexit
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from itertools import accumulate
from types import ModuleType

from _rondel_hooks.environment import AWAITS_GROUP, RANK_PROCESS, REQUEST, ranks_without_group

# Once one of these modules has been imported, the named function of this package is called.
ACTIONS = {
    "torch.distributed.distributed_c10d": "c10d.take_over",
    "torch.optim.optimizer": "training.refuse_steps_without_group",
    "accelerate.state": "training.prepare_accelerate",
    "torch.distributed.launcher.api": "launchers.bypass_torchrun",
    "accelerate.utils.launch": "launchers.bypass_accelerate_launch",
}


def host_index(rank: int) -> int:
    """Each host has consecutive ranks. If their numbers are unknown, they count as equal."""
    lengths = os.environ.get(REQUEST, "").split(",")
    if all(map(str.isdigit, lengths)):
        return sum(end <= rank for end in accumulate(map(int, lengths)))
    return -((int(os.environ["LOCAL_RANK"]) - rank) // int(os.environ["LOCAL_WORLD_SIZE"]))


def complete_variables(rank: int) -> None:
    """Set those of torchrun's variables that the launcher has not set."""
    os.environ["GROUP_RANK"] = str(host_index(rank))
    # Scripts expect these two, although nothing listens there.
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")


def run_action(name: str) -> None:
    module, function = ACTIONS[name].split(".")
    getattr(import_module(f"{__package__}.{module}"), function)()


class AfterImport:
    """A finder that calls a module's action once it has run, before its importer sees it."""

    def __init__(self) -> None:
        self.searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in ACTIONS or name in self.searching:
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
                if module.__name__ == name:  # One loader may serve many modules.
                    run_action(name)

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def warn_if_unused() -> None:
    is_rank = os.environ.get(RANK_PROCESS) == str(os.getpid())
    uses_torch_alone = "torch" in sys.modules and "rondel" not in sys.modules
    failed = hasattr(sys, "last_value")
    if (size := ranks_without_group()) > 1 and is_rank and uses_torch_alone and not failed:
        print(
            "rondel: warning: the program never called torch.distributed.init_process_group(), "
            f"so it ran as {size} independent copies",
            file=sys.stderr,
        )


def claim_rank() -> None:
    """Mark this process as the rank's own, unless it is a child of that. An exec keeps the pid."""
    if os.environ.setdefault(RANK_PROCESS, str(os.getpid())) != str(os.getpid()):
        return
    rank = int(os.environ["RANK"])
    if REQUEST in os.environ:
        complete_variables(rank)
    os.environ[AWAITS_GROUP] = os.environ["WORLD_SIZE"]
    if rank == 0:
        atexit.register(warn_if_unused)


def begin() -> None:
    """Install the import hook. This runs as Python starts, or else at the end of `import torch`."""
    if any(isinstance(finder, AfterImport) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, AfterImport())
    if {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"} <= os.environ.keys():
        claim_rank()
    for name in ACTIONS:
        # Only torch's modules are complete: another may be in the middle of importing torch.
        if name in sys.modules and name.startswith("torch."):
            run_action(name)
