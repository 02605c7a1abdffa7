"""Elastic training for `Model.fit`, with Horovod's names."""

import functools
import operator
from typing import Any

from rondel._keras_backend import keras
from rondel.elastic import run
from rondel.keras import _resume
from rondel.tensorflow._calls.tracing import Method, patch
from rondel.tensorflow._keras import compat
from rondel.tensorflow._keras.distribution import active_distribution_of, batch_check
from rondel.tensorflow.elastic import TensorFlowKerasState

__all__ = [
    "CommitStateCallback",
    "KerasState",
    "UpdateBatchStateCallback",
    "UpdateEpochStateCallback",
    "run",
]

# Keras's callbacks that watch a metric start these again in each `fit`.
_MONITORS = (keras.callbacks.EarlyStopping, keras.callbacks.ReduceLROnPlateau)
_PROGRESS = ("best", "best_epoch", "best_weights", "cooldown_counter", "wait")


class KerasState(TensorFlowKerasState):
    """A built model with its optimizers, and further values by keyword."""

    def __init__(self, model: Any, optimizer: Any = None, **kwargs: Any) -> None:
        super().__init__(model, optimizer, None, **kwargs)


class _StateCallback(keras.callbacks.Callback):  # type: ignore[misc]
    def __init__(self, state: Any, attribute: str | None = None) -> None:
        super().__init__()
        if attribute and not hasattr(state, attribute):
            raise ValueError(f"{type(self).__name__} needs a state that was given {attribute}=0")
        _patch_callback_list()
        self.state = state
        self._supports_tf_logs = True

    def _records(self) -> dict[str, Any]:
        """Return what the state commits for the callbacks. A state of another kind has nothing."""
        return self.state._fit if isinstance(self.state, TensorFlowKerasState) else {}


class CommitStateCallback(_StateCallback):
    """Commit after every `batches_per_commit` batches, and after each epoch.

    It runs after all other callbacks. A commit waits until the passes of a step have been applied.
    """

    def __init__(self, state: Any, batches_per_commit: int = 1) -> None:
        super().__init__(state)
        if operator.index(batches_per_commit) < 1:
            raise ValueError(f"batches_per_commit must be at least 1, not {batches_per_commit}")
        self.batches_per_commit = self.batches_remaining = batches_per_commit
        self._monitors: list[Any] = []

    def commit(self) -> None:
        self._records()["monitors"] = [
            {name: getattr(monitor, name) for name in _PROGRESS if hasattr(monitor, name)}
            for monitor in self._monitors
        ]
        self.state.commit()

    def on_train_begin(self, logs: Any = None) -> None:
        self.batches_remaining = self.batches_per_commit
        for monitor, progress in zip(
            self._monitors, self._records().get("monitors", ()), strict=False
        ):
            vars(monitor).update(progress)

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        self.batches_remaining -= 1
        # An epoch that resumed after its last batch would have no figures for its callbacks.
        if batch + 1 < ((self.params or {}).get("steps") or batch + 2):
            self._commit_if_due()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.batches_remaining = min(self.batches_remaining, 0)
        self._commit_if_due()

    def on_train_end(self, logs: Any = None) -> None:
        self._records().pop("monitors", None)

    def _commit_if_due(self) -> None:
        """A `fit` that was called again after the commit would not know that it is to stop."""
        if self.batches_remaining > 0 or self.model.stop_training or self._is_within_a_step():
            return
        self.batches_remaining = self.batches_per_commit
        self.commit()

    def _is_within_a_step(self) -> bool:
        """The wait is limited, since an optimizer may have stopped within a step for good."""
        return any(
            each.pending_passes()
            and -self.batches_remaining < each.options.backward_passes_per_step
            for optimizer in compat.optimizers_held_by(self.model)
            if (each := active_distribution_of(optimizer))
        )


class UpdateBatchStateCallback(_StateCallback):
    """Keep in `state.batch` how many batches of the epoch are done, and resume after those.

    If the epoch now has another number of steps, it resumes at the same fraction of them.
    """

    def __init__(self, state: Any) -> None:
        super().__init__(state, "batch")
        _resume.install()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        steps, before = (self.params or {}).get("steps"), self._records().get("steps")
        if steps and before:
            self.state.batch = self.state.batch * steps // before
        self._records()["steps"] = steps

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        self.state.batch = batch + 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.batch = 0


class UpdateEpochStateCallback(_StateCallback):
    """Keep in `state.epoch` how many epochs are done.

    Give `fit` either `initial_epoch=state.epoch`, or that many epochs less.
    """

    def __init__(self, state: Any) -> None:
        super().__init__(state, "epoch")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.epoch = max(self.state.epoch, epoch) + 1


def _make_list(original: Method, callbacks: Any, *args: Any, **kwargs: Any) -> None:
    """Update the state first and commit last, so that a commit holds all that a batch has done."""

    def turn(callback: Any) -> int:
        if isinstance(callback, CommitStateCallback):
            return 2
        return 0 if isinstance(callback, _StateCallback) else 1

    original(callbacks, *args, **kwargs)
    callbacks.callbacks.sort(key=turn)
    for callback in callbacks.callbacks:
        if isinstance(callback, CommitStateCallback):
            callback._monitors = [x for x in callbacks.callbacks if isinstance(x, _MONITORS)]


def _begin_epoch(original: Method, callbacks: Any, *args: Any, **kwargs: Any) -> None:
    """Set the first batch after all callbacks, since one may run evaluate()."""
    original(callbacks, *args, **kwargs)
    for callback in callbacks.callbacks:
        # Outside `fit`, the next epoch to start could be that of an evaluation.
        if isinstance(callback, UpdateBatchStateCallback) and batch_check.get():
            _resume.first_batch.set(callback.state.batch)


@functools.cache
def _patch_callback_list() -> None:
    patch(keras.callbacks.CallbackList, "__init__", _make_list)
    patch(keras.callbacks.CallbackList, "on_epoch_begin", _begin_epoch)
