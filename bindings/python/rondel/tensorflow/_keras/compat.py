"""Reach the state of each kind of Keras optimizer through one set of functions.

There are three kinds: those of Keras 3, those of Keras 2, and `keras.optimizers.legacy` in Keras 2.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from rondel._keras_backend import KERAS_3, keras

LossScaleOptimizer = keras.mixed_precision.LossScaleOptimizer


def is_legacy(optimizer: Any) -> bool:
    return not KERAS_3 and isinstance(optimizer, keras.optimizers.legacy.Optimizer)


def is_optimizer(candidate: Any) -> bool:
    return isinstance(candidate, keras.optimizers.Optimizer) or is_legacy(candidate)


def optimizers_of(model: Any) -> list[Any]:
    """List the optimizers that `compile` was given. Keras 2 allows several."""
    return list(filter(is_optimizer, tf.nest.flatten(getattr(model, "optimizer", None))))


def _is_data(items: Sequence[Any]) -> bool:
    """Whether this looks like a vocabulary or a list of weights, which take long to search."""
    first = items[0] if len(items) > 8 else None
    is_variable = hasattr(type(first), "assign") and not is_optimizer(first)
    return is_variable or isinstance(first, str | int)


def optimizers_held_by(*owners: Any) -> list[Any]:
    """List each optimizer in any attribute, also inside lists, dictionaries and optimizers."""
    found: dict[int, Any] = {}

    def visit(value: Any) -> None:
        if is_optimizer(value):
            if id(innermost(value)) not in found or value is not innermost(value):
                found[id(innermost(value))] = value
                visit(vars(innermost(value)))
        elif isinstance(value, Mapping):
            for key in sorted(value, key=lambda key: key if isinstance(key, str) else ""):
                visit(value[key])
        elif isinstance(value, list | tuple) and not _is_data(value):
            for item in value:
                visit(item)

    for owner in owners:
        visit(vars(owner))
    return list(found.values())


def innermost(optimizer: Any) -> Any:
    """Return the optimizer that updates the weights, without the loss scaling around it."""
    return optimizer.inner_optimizer if isinstance(optimizer, LossScaleOptimizer) else optimizer


def build(optimizer: Any, variables: Sequence[Any]) -> None:
    """Create the optimizer's state, as its first step would."""
    with tf.init_scope():
        if is_legacy(optimizer):
            optimizer._create_all_weights(variables)
        elif not (KERAS_3 and optimizer.built):
            optimizer.build(list(variables))


def built_for(optimizer: Any, weights: Sequence[Any]) -> list[int]:
    """List the positions of the weights that the optimizer has state for, in its own order."""
    inner = innermost(optimizer)
    if is_legacy(inner):
        return [i for i, weight in enumerate(weights) if _slot_key(weight) in inner._slots]
    known = inner._trainable_variables_indices if KERAS_3 else getattr(inner, "_index_dict", {})
    positions = {inner._var_key(weight): i for i, weight in enumerate(weights)}
    return [positions[key] for key in known if key in positions]


def copy_of(optimizer: Any) -> Any:
    """Make an optimizer with the same settings, including those that get_config() omits."""
    new = type(optimizer).from_config(optimizer.get_config())
    old_inner, new_inner = innermost(optimizer), innermost(new)
    for name in (
        "_exclude_from_weight_decay",
        "_exclude_from_weight_decay_pattern",
        "_exclude_from_weight_decay_names",
    ):
        if name in vars(old_inner):
            vars(new_inner)[name] = vars(old_inner)[name]
    return new


def has_state(optimizer: Any) -> bool:
    """Whether the optimizer has trained, or has been restored."""
    inner = innermost(optimizer)
    return bool(
        inner.weights
        if is_legacy(inner)
        else inner.built
        if KERAS_3
        else getattr(inner, "_built", False)
    )


def step_counter(optimizer: Any) -> Any:
    """Return the variable behind `iterations`, which in Keras 3 may be a computed value."""
    inner = innermost(optimizer)
    return inner._iterations if KERAS_3 else inner.iterations


def step_of(optimizer: Any) -> Callable[[], Any]:
    """Return a function that reads the optimizer's number of steps."""
    with tf.init_scope():  # A legacy optimizer makes the variable when it is first asked.
        counter = step_counter(optimizer)
    return lambda: tf.convert_to_tensor(counter)


class _ByPasses(keras.optimizers.schedules.LearningRateSchedule):  # type: ignore[misc]
    def __init__(self, schedule: Any, passes: Any) -> None:
        self._schedule = schedule
        self._passes = passes

    def __call__(self, step: Any) -> Any:
        return self._schedule(tf.cast(self._passes, step.dtype))


@contextmanager
def counting_updates(optimizer: Any, per_step: int) -> Iterator[None]:
    """During an update, make `iterations` count updates where it otherwise counts passes.

    Bias correction and moving averages need the number of updates. The schedule still sees passes.
    """
    inner, counter = innermost(optimizer), step_counter(optimizer)
    holder, key = (
        (inner._hyper, "learning_rate") if is_legacy(inner) else (vars(inner), "_learning_rate")
    )
    rate, passes = holder[key], tf.identity(tf.convert_to_tensor(counter))
    updates = tf.maximum(passes - (per_step - 1), 0) // per_step
    if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        holder[key] = _ByPasses(rate, passes)
    counter.assign(updates)
    try:
        yield
    finally:
        holder[key] = rate
    # If loss scaling has skipped the update, its passes are not counted either.
    counter.assign(passes + 1 + (tf.convert_to_tensor(counter) - updates - 1) * per_step)


def learning_rate_variable(optimizer: Any) -> Any:
    """Return None if a schedule or a function computes the rate."""
    optimizer = innermost(optimizer)
    if is_legacy(optimizer):
        optimizer._create_hypers()
        rate = optimizer._hyper["learning_rate"]
    else:
        rate = optimizer._learning_rate
    return rate if hasattr(rate, "assign") else None


def velocities(optimizer: Any) -> list[Any]:
    """List the momentum variables that have the learning rate multiplied in."""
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
    """List an optimizer's variables, in an order that does not depend on how it was restored."""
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
    """Find a slot's weight by the longest match of names, which is all that Keras records."""
    candidates = [weight for weight in weights if _is_named_after(slot, weight)]
    return max(
        candidates, key=lambda each: len(each.path if KERAS_3 else each._shared_name), default=None
    )


def _is_named_after(slot: Any, weight: Any) -> bool:
    if KERAS_3:
        return bool(slot.name.startswith(weight.path.replace("/", "_") + "_"))
    return f"/{weight._shared_name}/" in f"/{slot._shared_name}/"
