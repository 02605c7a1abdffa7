"""The callback that starts all ranks from the root's weights and optimizer state."""

import contextlib
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

import rondel
from rondel import _replicas
from rondel._basics import ProcessSet, global_process_set
from rondel._diagnosis import mark_step
from rondel._keras_backend import keras
from rondel._newcomers import is_waiting
from rondel.tensorflow import broadcast_variables
from rondel.tensorflow._gradients.reducer import weights_of
from rondel.tensorflow._gradients.variable_state import state_of
from rondel.tensorflow._keras import batch_check, compat, guard, session
from rondel.tensorflow._keras.distribution import active_distribution_of
from rondel.tensorflow._variables import broadcast_preprocessing

_NOT_DISTRIBUTED = f"The likely cause is that its optimizer is not distributed. {guard.REMEDY}"


class BroadcastGlobalVariablesCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Copy the weights and the optimizers' state from `root_rank`, before the first batch.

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
        self._batches = 0
        self._shared_count = 0
        self._marks_steps = False
        # This spares Keras 2 a conversion of the logs after every batch.
        self._supports_tf_logs = True

    def register_local_var(self, var: Any) -> None:
        """Leave this variable out."""
        self._local_variables.append(var)

    def on_train_begin(self, logs: Any = None) -> None:
        """Broadcast again in each `fit`, whose model may be another or newly restored."""
        self._started = self.broadcast_done = False
        self._batches = 0

    def on_batch_begin(self, batch: int, logs: Any = None) -> None:
        """Broadcast here, since other callbacks restore checkpoints in on_train_begin."""
        if self._started or is_waiting():
            return
        self._started = True
        for variable in self._local_variables:
            state_of(variable).is_local = True
        # A distributed optimizer marks the steps itself, as it knows which batches make one.
        self._marks_steps = not any(map(active_distribution_of, self._optimizers()))
        self._broadcast_preprocessing()
        built = all(layer.built for layer in self.model._flatten_layers())
        for optimizer in compat.optimizers_of(self.model) if built else ():
            compat.build(optimizer, self.model.trainable_weights)
        can_trace = not self.model.run_eagerly and getattr(self.model, "train_function", None)
        if can_trace and not (built and all(map(compat.has_state, self._optimizers()))):
            self._broadcast_once_traced()
        else:
            self._broadcast()

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        """Broadcast again if the first batch has created more variables."""
        if is_waiting():
            return
        self._batches += 1
        if not self.broadcast_done and len(self._shared_variables()) != self._shared_count:
            self._broadcast()
        self.broadcast_done = True
        if _replicas.is_due(self._batches):
            self._check_other_weights()
        if self._marks_steps:
            mark_step(BroadcastGlobalVariablesCallback)

    def _check_other_weights(self) -> None:
        """Check the weights that no distributed optimizer or tape checks."""
        weights = [x for x in self.model.trainable_weights if not state_of(x).is_accounted_for()]
        if weights and self._process_set.size() != 1:
            batch_check.compare(weights, self._process_set, self._batches, _NOT_DISTRIBUTED)

    def _broadcast_once_traced(self) -> None:
        """Broadcast after tracing the step, which needs the data and creates the variables."""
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
        return compat.optimizers_held_by(*self.model._flatten_layers())

    def _local(self) -> list[Any]:
        distributions = filter(None, map(active_distribution_of, self._optimizers()))
        known = [variable for each in distributions for variable in each.reducer.local_variables()]
        return self._local_variables + known

    def _shared_variables(self) -> list[Any]:
        # model.variables would in Keras 3 include the metrics and the seeds of dropout.
        weights, local = weights_of(self.model), self._local()
        state = [x for each in self._optimizers() for x in compat.optimizer_state(each, weights)]
        local_ids = set(map(id, local))
        # Keras 2 lists the variables of an optimizer that a model holds among the model's.
        state_ids = set(map(id, state))
        owners = [*(weight for weight in weights if id(weight) not in state_ids), *local]
        return [weight for weight in owners if id(weight) not in local_ids] + [
            slot
            for slot in state
            if not local or id(compat.owner_of(slot, owners)) not in local_ids
        ]

    def _broadcast_preprocessing(self) -> None:
        """Broadcast vocabularies and bins, which layers keep outside their weights."""
        distributions = filter(None, map(active_distribution_of, self._optimizers()))
        if self._local() or any(each.reducer.local_layers for each in distributions):
            return  # A rank's own embedding table may have its own vocabulary.
        layers = list(self.model._flatten_layers())
        if broadcast_preprocessing(layers, self.root_rank, self._process_set):
            self.model.test_function = self.model.predict_function = None
            if getattr(self.model, "train_function", None):
                self.model.make_train_function(force=True)

    def _build_optimizers_alike(self) -> None:
        """Create the optimizer state that another rank has restored from a checkpoint."""
        optimizers, weights = self._optimizers(), weights_of(self.model)
        own = [compat.built_for(optimizer, weights) for optimizer in optimizers]
        all_ranks = rondel.allgather_object(own, "keras.optimizers", self._process_set)
        # If the models differ, the broadcast says so.
        for optimizer, ours, *theirs in zip(optimizers, own, *all_ranks, strict=False):
            positions = max(theirs, key=len)
            if positions and not ours and max(positions) < len(weights):
                compat.build(optimizer, [weights[position] for position in positions])

    def _broadcast(self) -> None:
        self._build_optimizers_alike()
        variables = self._shared_variables()
        self._shared_count = len(variables)
        session.evaluate(broadcast_variables(variables, self.root_rank, self._process_set))
        for layer in self.model._flatten_layers():
            if isinstance(layer, keras.layers.Normalization):
                layer.finalize_state()  # The layer computes with copies of its weights.
