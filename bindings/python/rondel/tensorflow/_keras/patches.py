"""The patches to Keras's own classes, for the places where Keras offers no hook.

None of it acts in a program that uses no distributed optimizer, tape or callback.
"""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from rondel._basics import ProcessSet, global_process_set, is_initialized
from rondel._keras_backend import KERAS_3, keras
from rondel.tensorflow._calls.tracing import Method, patch
from rondel.tensorflow._gradients.reducer import unzip, weights_of
from rondel.tensorflow._gradients.variable_state import is_shared, state_of, training_set
from rondel.tensorflow._keras import compat, guard, hooks, session
from rondel.tensorflow._keras.batch_check import BatchCheck
from rondel.tensorflow._keras.distribution import (
    Distribution,
    active_distribution_of,
    batch_check,
    distribution_of,
    has_reduced_gradients,
    set_within,
)
from rondel.tensorflow._keras.options import SUFFIX, Options


def _inherit(optimizer: Any, suffix: re.Match[str]) -> None:
    options = Options.from_suffix(suffix)
    hooks.attach(optimizer, Distribution(optimizer, options, is_inherited=True))


def _make_optimizer(original: Method, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    """Make an optimizer distributed if its name comes from a distributed one's configuration."""
    name = kwargs.get("name", next((x for x in args if isinstance(x, str)), None))
    suffix = SUFFIX.search(name) if isinstance(name, str) else None
    bare = suffix.string[: suffix.start()] if suffix else name
    args = tuple(bare if x is name else x for x in args)
    original(optimizer, *args, **{key: bare if x is name else x for key, x in kwargs.items()})
    if suffix:
        _inherit(optimizer, suffix)


def _inherit_in_from_config(base: Any) -> None:
    """Do the same in from_config(), for a class that ignores the configuration's name."""
    original = base.from_config.__func__

    @functools.wraps(original)
    def from_config(kind: type, config: Any, *args: Any, **kwargs: Any) -> Any:
        suffix = SUFFIX.search(str(config.get("name")))
        optimizer = original(kind, config, *args, **kwargs)
        if suffix and not distribution_of(optimizer):
            _inherit(optimizer, suffix)
        return optimizer

    base.from_config = classmethod(from_config)


def _apply(original: Method, optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
    if not has_reduced_gradients.get():
        trainable_variables = None if trainable_variables is None else list(trainable_variables)
        variables = trainable_variables or optimizer._trainable_variables
        if len(grads) == len(variables):
            guard.before_plain_update(optimizer, grads, variables)
    return original(optimizer, grads, trainable_variables)


def _apply_gradients(
    original: Method, optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any
) -> Any:
    pairs, checked = list(grads_and_vars), None
    if not has_reduced_gradients.get():
        checked = guard.before_plain_update(optimizer, *unzip(pairs))
    with tf.control_dependencies([checked] if checked is not None and session.in_use() else []):
        return original(optimizer, pairs, *args, **kwargs)


def _distributions_of(model: Any) -> list[Distribution]:
    return list(filter(None, map(active_distribution_of, compat.optimizers_of(model))))


def _compile(original: Method, model: Any, *args: Any, **kwargs: Any) -> Any:
    shared = is_initialized() and any(
        is_shared(each.options.process_set) for each in _distributions_of(model)
    )
    shared |= any(
        hasattr(compat.innermost(x), guard.HAS_REPLACED) for x in compat.optimizers_of(model)
    )
    result = original(model, *args, **kwargs)
    for optimizer in compat.optimizers_of(model) if shared else ():
        if not active_distribution_of(optimizer):
            vars(compat.innermost(optimizer))[guard.HAS_REPLACED] = True
    return result


def _training_set_of(optimizers: list[Any]) -> ProcessSet:
    for distribution in filter(None, map(active_distribution_of, optimizers)):
        return distribution.options.process_set
    is_local = any(hasattr(compat.innermost(each), guard.IS_LOCAL) for each in optimizers)
    return ProcessSet([]) if is_local else global_process_set


@contextmanager
def _training(model: Any) -> Iterator[BatchCheck]:
    """Set up the check of the weights, and the ranks that batch normalization spans."""
    optimizers = compat.optimizers_held_by(model)
    check = BatchCheck(optimizers)
    with set_within(training_set, _training_set_of(optimizers)), set_within(batch_check, check):
        yield check


def _train_on_batch(original: Method, model: Any, *args: Any, **kwargs: Any) -> Any:
    """Check the weights as `fit` does, since both run the same traced step."""
    with _training(model) as check:
        logs = original(model, *args, **kwargs)
        check.after_batch()
        return logs


def _fit(original: Method, model: Any, *args: Any, **kwargs: Any) -> Any:
    """Forget that a tape has reduced these weights' gradients, since `fit` computes its own."""
    for weight in weights_of(model) if _distributions_of(model) else ():
        state_of(weight).reduced_over = None
    with _training(model):
        return original(model, *args, **kwargs)


def _end_batch(original: Method, callbacks: Any, *args: Any, **kwargs: Any) -> None:
    original(callbacks, *args, **kwargs)
    if check := batch_check.get():
        check.after_batch()


def install() -> None:
    optimizers = keras.optimizers
    for base in [optimizers.Optimizer, *([] if KERAS_3 else [optimizers.legacy.Optimizer])]:
        patch(base, "__init__", _make_optimizer)
        _inherit_in_from_config(base)
        if KERAS_3:
            patch(base, "apply", _apply)
        else:
            patch(base, "apply_gradients", _apply_gradients)
    # Keras compares `compile` with that of the class which defines it, to see if it is overridden.
    patch(
        next(kind for kind in keras.Model.__mro__ if "compile" in vars(kind)), "compile", _compile
    )
    patch(keras.Model, "fit", _fit)
    patch(keras.Model, "train_on_batch", _train_on_batch)
    patch(keras.callbacks.CallbackList, "on_train_batch_end", _end_batch)
