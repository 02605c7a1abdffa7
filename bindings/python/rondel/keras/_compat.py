"""Where each kind of optimizer keeps its state.

There are three kinds: those of Keras 3, those of Keras 2, and `keras.optimizers.legacy` in Keras 2.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from rondel.keras._backend import KERAS_3, keras

LossScaleOptimizer = keras.mixed_precision.LossScaleOptimizer


def is_legacy(optimizer: Any) -> bool:
    return not KERAS_3 and isinstance(optimizer, keras.optimizers.legacy.Optimizer)


def is_optimizer(candidate: Any) -> bool:
    return isinstance(candidate, keras.optimizers.Optimizer) or is_legacy(candidate)


def optimizers_of(model: Any) -> list[Any]:
    """A model may have none, and Keras 2 allows several."""
    return [x for x in tf.nest.flatten(getattr(model, "optimizer", None)) if x is not None]


def innermost(optimizer: Any) -> Any:
    """The optimizer that updates the weights, without the loss scaling around it."""
    return optimizer.inner_optimizer if isinstance(optimizer, LossScaleOptimizer) else optimizer


def weights_of(layer: Any) -> list[Any]:
    """Without the vocabularies that Keras 2 lists among them."""
    try:
        return [weight for weight in layer.weights if hasattr(weight, "assign")]
    except ValueError:
        if layer.built:
            raise
        return []  # Keras 2 refuses to list those of a model that is not built


def build(optimizer: Any, variables: Sequence[Any]) -> None:
    """Create the optimizer's state, as its first step would."""
    with tf.init_scope():
        if is_legacy(optimizer):
            optimizer._create_all_weights(variables)
        elif not (KERAS_3 and optimizer.built):
            optimizer.build(list(variables))


def count_step(optimizer: Any) -> None:
    """Keras 3 computes `iterations` from another variable, if it accumulates gradients itself."""
    inner = innermost(optimizer)
    (inner._iterations if KERAS_3 else inner.iterations).assign_add(1)


def learning_rate_variable(optimizer: Any) -> Any:
    """None if a schedule or a function computes the rate."""
    optimizer = innermost(optimizer)
    if is_legacy(optimizer):
        optimizer._create_hypers()
        rate = optimizer._hyper["learning_rate"]
    else:
        rate = optimizer._learning_rate
    return rate if hasattr(rate, "assign") else None


def velocities(optimizer: Any) -> list[Any]:
    """The momentum terms that have the learning rate multiplied in."""
    optimizer = innermost(optimizer)
    kinds = keras.optimizers.legacy if is_legacy(optimizer) else keras.optimizers
    if not isinstance(optimizer, kinds.SGD | kinds.RMSprop):
        return []
    if is_legacy(optimizer):
        return [slots["momentum"] for slots in optimizer._slots.values() if "momentum" in slots]
    attribute = "momentums" if isinstance(optimizer, kinds.SGD) else "_momentums"
    return [slot for slot in getattr(optimizer, attribute, []) if slot is not None]


def _slot_key(weight: Any) -> str:
    return str(weight._shared_name if weight._in_graph_mode else weight._unique_id)


def optimizer_state(optimizer: Any, weights: Sequence[Any]) -> list[Any]:
    """All variables of an optimizer, in an order that does not depend on how it was restored."""
    if KERAS_3:
        return list(optimizer.variables)
    inner = innermost(optimizer)
    if is_legacy(inner):
        slots = [inner._slots.get(_slot_key(weight), {}) for weight in weights]
        state = [inner.iterations, *(each[name] for each in slots for name in sorted(each))]
    else:
        state = list(inner.variables)
    if (rate := learning_rate_variable(inner)) is not None:
        state.append(rate)
    if inner is not optimizer and optimizer.dynamic:
        state += [optimizer._loss_scale.current_loss_scale, optimizer.dynamic_counter]
    return state


def owner_of(slot: Any, weights: Sequence[Any]) -> Any:
    """Keras records a slot's weight only in its name, and one name may be part of another."""
    candidates = [weight for weight in weights if _is_named_after(slot, weight)]
    return max(
        candidates, key=lambda each: len(each.path if KERAS_3 else each._shared_name), default=None
    )


def _is_named_after(slot: Any, weight: Any) -> bool:
    if KERAS_3:
        return bool(slot.name.startswith(weight.path.replace("/", "_") + "_"))
    return f"/{weight._shared_name}/" in f"/{slot._shared_name}/"
