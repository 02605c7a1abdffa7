"""Copy all that training changes in Keras's models and optimizers, for an elastic state."""

from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from rondel._arrays import Array
from rondel._keras_backend import KERAS_3, keras, private_module
from rondel.tensorflow._calls import values
from rondel.tensorflow._calls.retracing import retrace_all
from rondel.tensorflow._gradients.reducer import weights_of
from rondel.tensorflow._gradients.variable_state import state_of
from rondel.tensorflow._keras import compat, session
from rondel.tensorflow._keras.distribution import Distribution, active_distribution_of

Saved = dict[str, Any]


def is_layer(value: object) -> bool:
    return isinstance(value, keras.layers.Layer) and not isinstance(value, keras.metrics.Metric)


def is_part(value: object) -> bool:
    """Whether a ModelState copies this."""
    return is_layer(value) or compat.is_optimizer(value)


def current_session() -> Any:
    return tf.compat.v1.keras.backend.get_session() if session.in_use() else None


def _distinct(items: Iterable[Any], excluded: Iterable[Any] = ()) -> list[Any]:
    ids = set(map(id, excluded))
    return list({id(item): item for item in items if id(item) not in ids}.values())


def _read(variables: Sequence[Any]) -> list[Array]:
    return values.read(variables, current_session())


def _counters(optimizer: Any) -> list[Any]:
    """List the variables that an optimizer has before it is built."""
    rate = compat.learning_rate_variable(optimizer)
    return [compat.step_counter(optimizer), *([] if rate is None else [rate])]


def _start_afresh(optimizer: Any, weights: Sequence[Any]) -> None:
    """Give the optimizer's variables their first values, which need not be zeros."""
    fresh = compat.copy_of(optimizer)
    compat.build(fresh, [weights[i] for i in compat.built_for(optimizer, weights)])
    first = _read(compat.optimizer_state(fresh, weights))
    values.write(compat.optimizer_state(optimizer, weights), first, current_session())


def _global_generator(makes: bool) -> Any:
    """Keras 3 makes this for the first random op that is given no seed."""
    if not KERAS_3:
        return None
    module = private_module("random.seed_generator")
    if makes:
        return module.global_seed_generator()
    return module.global_state.get_global_attribute("global_seed_generator")


class ModelState:
    """Layers, their optimizers and further ones.

    The optimizers may also train `variables`, whose values the caller copies.
    """

    def __init__(self, parts: Iterable[Any], variables: Sequence[Any]) -> None:
        parts = list(parts)
        self._roots = list(filter(is_layer, parts))
        self._given = SimpleNamespace(optimizers=list(filter(compat.is_optimizer, parts)))
        self._variables = variables
        self.layers = _distinct(x for root in self._roots for x in root._flatten_layers())
        models = [*self._roots, *(x for x in self.layers if isinstance(x, keras.Model))]
        self._optimizers = compat.optimizers_held_by(self._given, *_distinct(models))

    def distributions(self) -> list[Distribution]:
        return list(filter(None, map(active_distribution_of, self._optimizers)))

    def has_local_variables(self) -> bool:
        return any(
            x.reducer.local_layers or x.reducer.local_variables() for x in self.distributions()
        )

    def _weights(self) -> list[Any]:
        """Keras 2 counts metrics, and the optimizers that a model holds, among its weights."""
        weights = [weight for root in self._roots for weight in weights_of(root)]
        if KERAS_3:
            return _distinct([*weights, *self._variables])
        others = [x for each in self._optimizers for x in compat.optimizer_state(each, weights)]
        others += [x for root in self._roots for metric in root.metrics for x in metric.variables]
        # Freezing a layer would change the order of `weights`.
        ordered = [
            weight
            for layer in self.layers
            for weight in (*layer._trainable_weights, *layer._non_trainable_weights)
            if is_layer(layer) and hasattr(weight, "assign")
        ]
        return _distinct([*ordered, *weights, *self._variables], others)

    # ---- What all ranks share ----

    def read(self) -> Saved:
        weights = self._weights()
        optimizers = [
            {
                "built_for": compat.built_for(optimizer, weights),
                "counters": _read(_counters(optimizer)),
                "values": _read(compat.optimizer_state(optimizer, weights)),
            }
            for optimizer in self._optimizers
        ]
        return {"weights": _read(_distinct(weights, self._variables)), "optimizers": optimizers}

    def write(self, saved: Saved, keeps_local: bool) -> None:
        """With `keeps_local`, local variables and their slots stay as they are."""
        weights = self._weights()
        own = _distinct(weights, self._variables)
        values.check_fit(own, saved["weights"], "model")
        if len(saved["optimizers"]) != len(self._optimizers):
            raise ValueError(
                f"the saved state has {len(saved['optimizers'])} optimizers, but this one has "
                f"{len(self._optimizers)}"
            )
        for distribution in self.distributions():
            distribution.reducer.mark_local_variables()
        kept = {id(weight) for weight in weights if keeps_local and state_of(weight).is_local}
        pairs = [x for x in zip(own, saved["weights"], strict=True) if id(x[0]) not in kept]
        for optimizer, state in zip(self._optimizers, saved["optimizers"], strict=True):
            pairs += [
                (slot, value)
                for slot, value in self._pair(optimizer, state, weights)
                if not kept or id(compat.owner_of(slot, weights)) not in kept
            ]
        self._assign(pairs)

    def _pair(self, optimizer: Any, saved: Saved, weights: list[Any]) -> list[tuple[Any, Array]]:
        """Give the optimizer the slots that it was saved with, and pair them with their values."""
        if max(saved["built_for"], default=-1) >= len(weights):
            raise ValueError("the saved optimizer has trained more variables than this state has")
        trained = [weights[position] for position in saved["built_for"]]
        if set(saved["built_for"]) - set(compat.built_for(optimizer, weights)):
            compat.build(optimizer, trained)
        has_more = set(compat.built_for(optimizer, weights)) - set(saved["built_for"])
        if has_more:  # It has been built since.
            _start_afresh(optimizer, weights)
        if has_more and not trained:
            return list(zip(_counters(optimizer), saved["counters"], strict=True))
        variables = compat.optimizer_state(optimizer, trained)
        values.check_fit(variables, saved["values"], "optimizer")
        return list(zip(variables, saved["values"], strict=True))

    def _assign(self, pairs: list[tuple[Any, Array]]) -> None:
        """A Normalization layer computes with copies of its weights, which traces hold too."""
        layers = [x for x in self.layers if isinstance(x, keras.layers.Normalization) and x.weights]
        statistics = [weight for layer in layers for weight in layer.weights]
        before = _read(statistics)
        values.write([x for x, _ in pairs], [value for _, value in pairs], current_session())
        if not all(map(np.array_equal, before, _read(statistics))):
            for layer in layers:
                layer.finalize_state()
            retrace_all()

    # ---- What each rank has for itself ----

    def _seeds(self) -> list[Any]:
        if KERAS_3:
            return _distinct((x for root in self._roots for x in root.variables), self._weights())
        holders = [getattr(layer, "_random_generator", None) for layer in self.layers]
        return [x.state for holder in holders if (x := getattr(holder, "_generator", None))]

    def _own_variables(self) -> list[Any]:
        norms = [
            x for x in self.layers if isinstance(x, keras.layers.BatchNormalization) and x.built
        ]
        statistics = [x for norm in norms for x in (norm.moving_mean, norm.moving_variance)]
        return [*self._seeds(), *statistics]

    def read_own(self) -> Saved:
        generator = _global_generator(makes=False)
        seed = generator and generator.state.numpy()
        return {"layers": _read(self._own_variables()), "seed": seed}

    def write_own(self, saved: Saved) -> None:
        variables = self._own_variables()
        values.check_fit(variables, saved["layers"], "list of seeds and statistics")
        values.write(variables, saved["layers"], current_session())
        if saved["seed"] is not None:
            _global_generator(makes=True).state.assign(saved["seed"].copy())
