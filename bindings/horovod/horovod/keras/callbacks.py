"""Rondel's callbacks, with Horovod's order of arguments for BestModelCheckpoint."""

from typing import Any

import rondel.keras
from rondel.keras.callbacks import *  # noqa: F403


class BestModelCheckpoint(rondel.keras.callbacks.BestModelCheckpoint):  # type: ignore[no-redef]
    """Save the model to its `filepath` whenever `monitor` is the best so far."""

    def __init__(
        self,
        monitor: str = "val_loss",
        verbose: int = 0,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        **options: Any,
    ) -> None:
        super().__init__(monitor, verbose, mode=mode, save_freq=save_freq, **options)
