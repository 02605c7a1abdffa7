"""Callbacks that act on an epoch's metrics."""

import os
from typing import Any

import numpy as np
import tensorflow as tf

import rondel
from rondel._basics import ProcessSet, global_process_set
from rondel.keras._backend import keras


def _is_numeric(value: Any) -> bool:
    numeric = isinstance(value, int | float | np.generic | np.ndarray) or tf.is_tensor(value)
    return numeric and np.asarray(value).dtype.kind in "iuf"


class MetricAverageCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Replace each metric of an epoch by its mean over the ranks that report it.

    Put it before the callbacks that read metrics, so that they decide alike on all ranks.
    """

    def __init__(self, device: str = "", *, process_set: ProcessSet = global_process_set) -> None:
        super().__init__()
        self._process_set = process_set

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        logs = {} if logs is None else logs
        own = {key: np.asarray(value) for key, value in logs.items() if _is_numeric(value)}
        # Gathered rather than reduced, since often only one rank validates.
        reports = rondel.allgather_object(own, name="keras.metrics", process_set=self._process_set)
        for key in dict.fromkeys(key for report in reports for key in report):
            values = [report[key] for report in reports if key in report]
            if len(shapes := {value.shape for value in values}) > 1:
                raise ValueError(f'ranks disagree on the shape of metric "{key}": {sorted(shapes)}')
            mean = np.mean(values, axis=0, dtype=np.float64)
            logs[key] = mean if mean.ndim else float(mean)


class BestModelCheckpoint(keras.callbacks.ModelCheckpoint):  # type: ignore[misc]
    """Save the model whenever `monitor` is the best so far. Give it to one rank.

    The path is `filepath`, which can also be set as an attribute before training.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        *,
        filepath: str | os.PathLike[str] | None = None,
    ) -> None:
        # Keras 3 checks the suffix at once.
        stand_in = "unset.weights.h5" if save_weights_only else "unset.keras"
        super().__init__(
            os.fspath(filepath or stand_in),
            monitor=monitor,
            verbose=verbose,
            save_best_only=True,
            save_weights_only=save_weights_only,
            mode=mode,
            save_freq=save_freq,
        )
        self.filepath = filepath

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.filepath:
            raise ValueError("BestModelCheckpoint has nowhere to save: give it a filepath")
        self.filepath = os.fspath(self.filepath)
        super().on_train_begin(logs)
