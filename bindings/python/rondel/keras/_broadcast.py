"""Starting all ranks from the same state."""

import contextlib
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from rondel._basics import ProcessSet, global_process_set
from rondel._timeline import mark_step
from rondel.keras import _compat, _hooks, _session
from rondel.keras._backend import keras
from rondel.tensorflow import broadcast_variables


class BroadcastGlobalVariablesCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Copy the weights and the optimizer's state from `root_rank`, before the first batch.

    Local variables stay as they are, and so does the optimizer's state for them. They are those
    given here and those that the optimizer knows as local.
    """

    def __init__(
        self,
        root_rank: int,
        device: str = "",
        local_variables: Iterable[Any] | None = None,
        *,
        process_set: ProcessSet = global_process_set,
    ) -> None:
        super().__init__()
        self.root_rank = root_rank
        self.broadcast_done = False
        self._process_set = process_set
        self._local_variables = list(local_variables or ())
        self._started = False
        self._shared_count = 0
        self._marks_steps = False
        # Spares Keras 2 a conversion of the logs after every batch.
        self._supports_tf_logs = True

    def register_local_var(self, var: Any) -> None:
        """Leave this variable out."""
        self._local_variables.append(var)

    def on_train_begin(self, logs: Any = None) -> None:
        """Each `fit` may have another model, or one that only the root has restored."""
        self._started = self.broadcast_done = False

    def on_batch_begin(self, batch: int, logs: Any = None) -> None:
        """This is later than on_train_begin, where other callbacks restore checkpoints."""
        if self._started:
            return
        self._started = True
        # A distributed optimizer marks its own, and knows which batches make one.
        self._marks_steps = not any(map(_hooks.distribution_of, self._optimizers()))
        if all(layer.built for layer in self.model._flatten_layers()):
            for optimizer in self._optimizers():
                _compat.build(optimizer, self.model.trainable_weights)
            self._broadcast()
        elif self.model.run_eagerly or getattr(self.model, "train_function", None) is None:
            self._broadcast()
        else:
            self._broadcast_once_traced()

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        """Catch up on variables that came to exist only when the first batch ran."""
        if not self.broadcast_done and len(self._shared_variables()) != self._shared_count:
            self._broadcast()
        self.broadcast_done = True
        if self._marks_steps:
            mark_step(BroadcastGlobalVariablesCallback)

    def _broadcast_once_traced(self) -> None:
        """Tracing a step creates its variables. Only the train function sees the data's shapes."""
        model, train_function = self.model, self.model.train_function

        def first_step(iterator: Any) -> Any:
            model.train_function = train_function
            # A step may need real data to build. If it is at fault, running it will say so.
            with contextlib.suppress(Exception):
                tf.function(model.train_step).get_concrete_function(iterator.element_spec)
            self._broadcast()
            return train_function(iterator)

        model.train_function = first_step

    def _optimizers(self) -> list[Any]:
        return list(filter(_compat.is_optimizer, _compat.optimizers_of(self.model)))

    def _shared_variables(self) -> list[Any]:
        # Not model.variables, which in Keras 3 has the metrics and the seeds of dropout.
        weights = _compat.weights_of(self.model)
        local = list(self._local_variables)
        state = []
        for optimizer in self._optimizers():
            state += _compat.optimizer_state(optimizer, weights)
            if distribution := _hooks.distribution_of(optimizer):
                local += distribution.local_weights()
        local_ids = set(map(id, local))
        owners = [*weights, *local]
        return [weight for weight in weights if id(weight) not in local_ids] + [
            slot
            for slot in state
            if not local or id(_compat.owner_of(slot, owners)) not in local_ids
        ]

    def _broadcast(self) -> None:
        variables = self._shared_variables()
        self._shared_count = len(variables)
        _session.evaluate(broadcast_variables(variables, self.root_rank, self._process_set))
        for layer in self.model._flatten_layers():
            if isinstance(layer, keras.layers.Normalization):
                layer.finalize_state()  # it computes with copies of its weights
