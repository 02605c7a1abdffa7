"""Callbacks that act on an epoch's metrics."""

import os
from collections.abc import Container
from typing import Any

import numpy as np
import tensorflow as tf

import rondel
from rondel._basics import ProcessSet, global_process_set
from rondel._keras_backend import keras
from rondel._newcomers import is_waiting
from rondel.keras import _metric_state
from rondel.keras._metric_state import State
from rondel.tensorflow._calls.tracing import Method, patch

Logs = dict[str, Any]


def _is_numeric(value: Any) -> bool:
    numeric = isinstance(value, int | float | np.generic | np.ndarray) or tf.is_tensor(value)
    return numeric and np.asarray(value).dtype.kind in "iuf"


def _numbers_in(logs: Logs) -> Logs:
    return {key: np.asarray(value) for key, value in logs.items() if _is_numeric(value)}


def _plain(value: Any) -> Any:
    return value if np.ndim(value) else float(value)


def _same(logged: Any, result: Any) -> bool:
    return np.shape(logged) == np.shape(result) and np.allclose(
        logged, result, rtol=1e-6, atol=0, equal_nan=True
    )


def _means(reports: list[Logs]) -> Logs:
    means = {}
    for key in dict.fromkeys(key for report in reports for key in report):
        values = [report[key] for report in reports if key in report]
        if len(shapes := {value.shape for value in values}) > 1:
            raise ValueError(f'ranks disagree on the shape of metric "{key}": {sorted(shapes)}')
        means[key] = _plain(np.mean(values, axis=0, dtype=np.float64))
    return means


class MetricAverageCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Give an epoch or an evaluation the figures of one process on the data of all ranks.

    It merges the variables of the model's metrics, before any callback reads the logs. Other
    numbers in the logs become their mean over the ranks that report them.
    """

    def __init__(self, device: str = "", *, process_set: ProcessSet = global_process_set) -> None:
        super().__init__()
        self._process_set = process_set
        self._in_epoch = False
        self._training: State | None = None  # This epoch's state, saved when validation begins.
        self._validation: tuple[Logs, Logs] = ({}, {})  # This rank's results, and the merged ones.

    def _gather(self, value: Any) -> list[Any]:
        if is_waiting():
            return [value]
        return rondel.allgather_object(value, name="keras.metrics", process_set=self._process_set)

    def _combine(self, logs: Logs, done: Container[str] = ()) -> tuple[Logs, Logs]:
        """Merge the metrics and update the logs. Return the results before and after.

        A step may log a metric under any key, and any number under a metric's name. So a number
        counts as a metric's result if it equals that on every rank, unless its key is in `done`.
        """
        own, numbers = _metric_state.results(self.model), _numbers_in(logs)
        sources = {
            key: [name for name in own if key not in done and _same(value, own[name])]
            for key, value in numbers.items()
        }
        reports = self._gather((_metric_state.read(self.model), numbers, sources))
        _metric_state.merge(self.model, [state for state, _, _ in reports])
        merged = _metric_state.results(self.model)
        for key, mean in _means([numbers for _, numbers, _ in reports]).items():
            lists = [sources[key] for *_, sources in reports if key in sources]
            names = [name for name in (key, *merged) if all(name in each for each in lists)]
            logs[key] = _plain(merged[names[0]]) if names and names[0] in merged else mean
        return own, merged

    def on_train_begin(self, logs: Any = None) -> None:
        self._in_epoch, self._training = False, None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._in_epoch, self._training = True, None

    def before_test(self, logs: Any = None) -> None:
        """Save the training metrics, which validation is about to reset."""
        if self._in_epoch:
            self._training = _metric_state.read(self.model)

    def combine_test(self, logs: Logs | None = None) -> None:
        if logs is None and not self._in_epoch:
            raise NotImplementedError(
                "MetricAverageCallback cannot change what evaluate() gives in a TensorFlow 1 graph"
            )
        self._validation = self._combine({} if logs is None else logs)

    def combine_epoch(self, epoch: int, logs: Logs | None = None) -> None:
        logs = {} if logs is None else logs
        training, self._in_epoch = self._training, False
        if training is None:
            self._gather(([], {}, {}))  # This pairs with the validation of another rank.
            self._combine(logs)
            return
        # In a TensorFlow 1 graph, the validation's logs are not seen before this point.
        own, merged = self._validation
        for key in merged:
            if key in own and f"val_{key}" in logs and _same(logs[f"val_{key}"], own[key]):
                logs[f"val_{key}"] = _plain(merged[key])
        validation = _metric_state.read(self.model)
        _metric_state.write(self.model, training)
        self._combine(logs, done=[key for key in logs if key.startswith("val_")])
        _metric_state.write(self.model, validation)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """Average the numbers that earlier callbacks have added to the logs."""
        logs = {} if logs is None else logs
        logs |= _means(self._gather(_numbers_in(logs)))


def _metrics_first(combine: Method) -> Method:
    """Make a hook that combines the logs in place, before any callback reads them."""

    def hook(original: Method, callbacks: Any, *args: Any, **kwargs: Any) -> Any:
        ours = [each for each in callbacks.callbacks if isinstance(each, MetricAverageCallback)]
        if ours:
            combine(ours[0], *args, **kwargs)
        return original(callbacks, *args, **kwargs)

    return hook


patch(
    keras.callbacks.CallbackList, "on_test_begin", _metrics_first(MetricAverageCallback.before_test)
)
patch(
    keras.callbacks.CallbackList, "on_test_end", _metrics_first(MetricAverageCallback.combine_test)
)
patch(
    keras.callbacks.CallbackList,
    "on_epoch_end",
    _metrics_first(MetricAverageCallback.combine_epoch),
)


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
        placeholder = "unset.weights.h5" if save_weights_only else "unset.keras"
        super().__init__(
            os.fspath(filepath or placeholder),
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
