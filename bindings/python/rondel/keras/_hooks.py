"""Putting a Distribution in front of an optimizer's methods.

The hooks are attributes of the optimizer, whose class stays as it is. So it keeps its state, and a
saved model loads without Rondel.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from types import MethodType
from typing import Any

import tensorflow as tf

from rondel.keras import _compat
from rondel.keras._backend import KERAS_3, keras
from rondel.keras._distribution import Distribution
from rondel.tensorflow._tracing import unconverted

Method = Callable[..., Any]

_ATTRIBUTE = "_rondel_distribution"


def distribution_of(optimizer: Any) -> Distribution | None:
    return getattr(_compat.innermost(optimizer), _ATTRIBUTE, None)


def _apply(original: Method, optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
    """Every update of Keras 3 comes through `apply`."""
    variables = trainable_variables
    if variables is None:
        variables = optimizer._trainable_variables
    if len(grads) != len(variables) or len(grads) == 0:
        return original(optimizer, grads, trainable_variables)  # Keras says what is wrong.
    require_distribution(optimizer).step(
        optimizer, grads, variables, lambda ready: original(optimizer, ready, trainable_variables)
    )
    return None


def _apply_gradients(
    original: Method, optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any
) -> Any:
    """Every update of Keras 2 comes through `apply_gradients`."""
    gradients, variables = _unzip(grads_and_vars)

    def update(ready: Sequence[Any]) -> Any:
        return original(optimizer, list(zip(ready, variables, strict=True)), *args, **kwargs)

    given = inspect.signature(original).bind(optimizer, (), *args, **kwargs).arguments | kwargs
    aggregate = given.get("experimental_aggregate_gradients", True)
    reduce = aggregate and not given.get("skip_gradients_aggregation", False)
    return require_distribution(optimizer).step(optimizer, gradients, variables, update, reduce)


def _aggregate_gradients(original: Method, optimizer: Any, grads_and_vars: Any) -> Any:
    """Keras 2 lets a loop aggregate first, and then tell `apply_gradients` not to."""
    gradients, variables = _unzip(grads_and_vars)
    distribution = require_distribution(optimizer)
    reduced = distribution.reduce(optimizer, gradients, variables)
    with distribution.handed_over():
        return original(optimizer, list(zip(reduced, variables, strict=True)))


def _merged(value: Any) -> Any:
    """Some optimizers scatter rows that repeat, and threads add them in any order."""
    if not isinstance(value, tf.IndexedSlices):
        return value
    rows, places = tf.unique(value.indices)
    sums = tf.math.unsorted_segment_sum(value.values, places, tf.size(rows))
    return tf.IndexedSlices(sums, rows, value.dense_shape)


def _without_repeats(original: Method) -> Method:
    def method(optimizer: Any, variable: Any, value: Any) -> Any:
        return original(optimizer, variable, _merged(value))

    return method


def _legacy_without_repeats(original: Method) -> Method:
    def method(optimizer: Any, grad: Any, handle: Any, indices: Any, **kwargs: Any) -> Any:
        merged = _merged(tf.IndexedSlices(grad, indices))
        return original(optimizer, merged.values, handle, merged.indices, **kwargs)

    return method


def _register_local_var(optimizer: Any, var: Any) -> None:
    """Keep this variable's gradient on its rank. Call it before the first step."""
    require_distribution(optimizer).local_variables.append(var)


def _unzip(pairs: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    pairs = list(pairs)
    return [gradient for gradient, _ in pairs], [variable for _, variable in pairs]


def require_distribution(optimizer: Any) -> Distribution:
    distribution = distribution_of(optimizer)
    if distribution is None:
        raise ValueError("this optimizer has not been through DistributedOptimizer")
    return distribution


def _intercept(original: Method, hook: Method) -> Method:
    """A method that goes through `hook`, except where there is nothing left to do for Rondel."""

    @functools.wraps(original)
    def method(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        distribution = distribution_of(optimizer)
        if distribution is None or distribution.is_handed_over:
            return original(optimizer, *args, **kwargs)
        return hook(original, optimizer, *args, **kwargs)

    return unconverted(method)


def _hooks_for(kind: type) -> dict[str, Method]:
    hooks: dict[str, Method] = {"apply": _apply}
    if not KERAS_3:
        legacy = issubclass(kind, keras.optimizers.legacy.Optimizer)
        aggregate = "_aggregate_gradients" if legacy else "aggregate_gradients"
        hooks = {"apply_gradients": _apply_gradients, aggregate: _aggregate_gradients}
    methods = {name: _intercept(getattr(kind, name), hook) for name, hook in hooks.items()}
    return methods | {"register_local_var": _register_local_var}


@functools.cache
def _hook_loss_scaling() -> None:
    """`compile` wraps a loss scaler around the optimizer, which is never told. Hence the class."""
    base = _compat.LossScaleOptimizer
    for kind in [base] if KERAS_3 else base.__subclasses__():
        for name, method in _hooks_for(kind).items():
            setattr(kind, name, method)


def attach(optimizer: Any, distribution: Distribution) -> None:
    _hook_loss_scaling()
    inner = _compat.innermost(optimizer)
    # Past __setattr__, so that Keras tracks none of this.
    vars(inner)[_ATTRIBUTE] = distribution
    methods = _hooks_for(type(inner))
    if KERAS_3:
        for name in ("assign_add", "assign_sub"):
            methods[name] = _without_repeats(getattr(type(inner), name))
    elif isinstance(inner, keras.optimizers.legacy.SGD):
        name = "_resource_apply_sparse_duplicate_indices"
        methods[name] = _legacy_without_repeats(getattr(type(inner), name))
    for name, method in methods.items():
        vars(inner)[name] = MethodType(method, inner)
