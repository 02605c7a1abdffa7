"""What importing rondel.keras adds to Keras's own classes, since Keras offers no other way in.

None of it acts in a program that uses no distributed optimizer, tape or callback.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rondel._basics import global_process_set
from rondel.keras import _compat, _guard, _hooks, _session
from rondel.keras._backend import KERAS_3, keras
from rondel.keras._distribution import Distribution, active_distribution_of, is_handed_over, setting
from rondel.keras._metrics import MetricAverageCallback
from rondel.keras._options import SUFFIX, Options
from rondel.tensorflow._batch_norm import training_set
from rondel.tensorflow._tracing import unconverted

Method = Callable[..., Any]


def _wrap(kind: Any, name: str, hook: Method) -> None:
    original = getattr(kind, name)

    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return hook(original, self, *args, **kwargs)

    setattr(kind, name, unconverted(method))


def _make_optimizer(original: Method, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    """One that is made from a distributed optimizer's configuration is distributed too."""
    name = kwargs.get("name", next((x for x in args if isinstance(x, str)), None))
    if not isinstance(name, str) or not (suffix := SUFFIX.search(name)):
        return original(optimizer, *args, **kwargs)  # type: ignore[no-any-return]
    plain = name[: suffix.start()]
    args = tuple(plain if x is name else x for x in args)
    original(optimizer, *args, **{key: plain if x is name else x for key, x in kwargs.items()})
    _hooks.attach(
        optimizer, Distribution(optimizer, Options.from_suffix(suffix), is_inherited=True)
    )
    return None


def _apply(original: Method, optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
    if not is_handed_over.get():
        trainable_variables = None if trainable_variables is None else list(trainable_variables)
        variables = trainable_variables or optimizer._trainable_variables
        if len(grads) == len(variables):
            _guard.before_plain_update(optimizer, grads, variables)
    return original(optimizer, grads, trainable_variables)


def _apply_gradients(
    original: Method, optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any
) -> Any:
    pairs, checked = list(grads_and_vars), None
    if not is_handed_over.get():
        checked = _guard.before_plain_update(optimizer, *_hooks.unzip(pairs))
    with tf.control_dependencies([checked] if checked is not None and _session.in_use() else []):
        return original(optimizer, pairs, *args, **kwargs)


def _distributions_of(model: Any) -> list[Distribution]:
    return list(filter(None, map(active_distribution_of, _compat.optimizers_of(model))))


def _compile(original: Method, model: Any, *args: Any, **kwargs: Any) -> Any:
    sets = [distribution.options.process_set for distribution in _distributions_of(model)]
    shared = any(each.included() and each.size() != 1 for each in sets if each.ranks)
    shared |= any(
        hasattr(_compat.innermost(x), _guard.HAS_REPLACED) for x in _compat.optimizers_of(model)
    )
    result = original(model, *args, **kwargs)
    for optimizer in _compat.optimizers_of(model) if shared else ():
        if not active_distribution_of(optimizer):
            vars(_compat.innermost(optimizer))[_guard.HAS_REPLACED] = True
    return result


def _train(original: Method, model: Any, *args: Any, **kwargs: Any) -> Any:
    """Batch normalization spans the ranks that the optimizer does."""
    sets = [distribution.options.process_set for distribution in _distributions_of(model)]
    with setting(training_set, sets[0] if sets else global_process_set):
        return original(model, *args, **kwargs)


def _metrics_first(combine: Method) -> Method:
    """Before any callback, and on the very logs that `evaluate` returns."""

    def hook(original: Method, callbacks: Any, *args: Any, **kwargs: Any) -> Any:
        ours = [each for each in callbacks.callbacks if isinstance(each, MetricAverageCallback)]
        if ours:
            combine(ours[0], *args, **kwargs)
        return original(callbacks, *args, **kwargs)

    return hook


def install() -> None:
    optimizers = keras.optimizers
    _wrap(optimizers.Optimizer, "__init__", _make_optimizer)
    if KERAS_3:
        _wrap(optimizers.Optimizer, "apply", _apply)
    else:
        _wrap(optimizers.legacy.Optimizer, "__init__", _make_optimizer)
        for kind in optimizers.Optimizer, optimizers.legacy.Optimizer:
            _wrap(kind, "apply_gradients", _apply_gradients)
    # Keras compares `compile` with that of the class which defines it, to see if it is overridden.
    _wrap(
        next(kind for kind in keras.Model.__mro__ if "compile" in vars(kind)), "compile", _compile
    )
    for name in "fit", "train_on_batch":
        _wrap(keras.Model, name, _train)
    callbacks = keras.callbacks.CallbackList
    _wrap(callbacks, "on_test_begin", _metrics_first(MetricAverageCallback.before_test))
    _wrap(callbacks, "on_test_end", _metrics_first(MetricAverageCallback.combine_test))
    _wrap(callbacks, "on_epoch_end", _metrics_first(MetricAverageCallback.combine_epoch))
