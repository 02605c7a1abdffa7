"""Under a take-over, stop a script whose ranks would each train alone."""

import functools
import os
import sys
from typing import Any

from _rondel_hooks import environment, launchers

# accelerate connects the ranks by itself if torch has one of these.
ACCELERATORS = ("cuda", "xpu", "npu", "mlu", "musa", "hpu", "sdaa")


class StepHook:
    handle: Any = None


def check_step(*_: object) -> None:
    rondel = sys.modules.get("rondel")
    if (size := environment.ranks_without_group()) > 1 and not (rondel and rondel.is_initialized()):
        raise RuntimeError(
            f"Rondel's take-over has {size} ranks, but the program takes an optimizer step "
            "without having called torch.distributed.init_process_group(), so each rank would "
            "train alone. Make the group first; with Lightning, set devices to the ranks on each "
            "host. If separate runs are meant, start them without the take-over"
        )


def refuse_steps_without_group() -> None:
    if environment.ranks_without_group() > 1:
        optimizers = sys.modules["torch.optim.optimizer"]
        StepHook.handle = optimizers.register_optimizer_step_pre_hook(check_step)


def allow_steps() -> None:
    """Allow optimizer steps in this process, and in those that it starts from here on."""
    os.environ.pop(environment.AWAITS_GROUP, None)
    if StepHook.handle:
        StepHook.handle.remove()


def prepare_accelerate() -> None:
    """Tell accelerate to use the CPU if there is no GPU, or it would train independent copies.

    Apple's GPU needs this too. There, another variable says where to put the tensors.
    """
    import torch

    # Counting devices, unlike is_available(), does not start CUDA.
    kinds = (getattr(torch, kind) for kind in ACCELERATORS if hasattr(torch, kind))
    if launchers.launcher_is_main() or any(kind.device_count() for kind in kinds):
        return
    # `accelerate launch` sets it to "False" unless it is given --cpu.
    if os.environ.get("ACCELERATE_USE_CPU", "").lower() not in ("1", "y", "yes", "t", "true", "on"):
        os.environ["ACCELERATE_USE_CPU"] = "true"
        if torch.backends.mps.is_available():
            os.environ.setdefault("ACCELERATE_TORCH_DEVICE", "mps")
    state = sys.modules["accelerate.state"].PartialState
    original = state.__init__

    @functools.wraps(original)
    def on_cpu(self: object, cpu: bool = True, **options: object) -> None:
        original(self, True, **options)

    state.__init__ = on_cpu  # A PartialState that is made directly ignores the variable.
