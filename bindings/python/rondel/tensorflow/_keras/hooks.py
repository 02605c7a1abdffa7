"""Route an optimizer's methods through its Distribution.

The hooks are attributes of the optimizer, whose class stays as it is. So it keeps its state, and a
saved model loads without Rondel. They can be copied and pickled with it.
"""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from rondel._keras_backend import KERAS_3
from rondel.tensorflow._calls.dispatch import is_sparse
from rondel.tensorflow._calls.tracing import Method, in_xla, patch, unconverted
from rondel.tensorflow._gradients.reducer import unzip
from rondel.tensorflow._keras import compat
from rondel.tensorflow._keras.distribution import (
    ATTRIBUTE,
    Distribution,
    active_distribution_of,
    distribution_of,
    has_reduced_gradients,
    is_minimizing,
    set_within,
)
from rondel.tensorflow._keras.options import SUFFIX


def require_distribution(optimizer: Any) -> Distribution:
    distribution = distribution_of(optimizer)
    if distribution is None:
        raise ValueError("this optimizer has not been through DistributedOptimizer")
    return distribution


def _apply(original: Method, optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
    """Every update of Keras 3 comes through `apply`."""
    variables = trainable_variables
    if variables is None:
        variables = optimizer._trainable_variables
    if len(grads) != len(variables) or len(grads) == 0:
        return original(optimizer, grads, trainable_variables)  # Keras raises its own error.
    require_distribution(optimizer).step(
        optimizer, grads, variables, lambda ready: original(optimizer, ready, trainable_variables)
    )
    return None


def _apply_gradients(
    original: Method, optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any
) -> Any:
    """Every update of Keras 2 comes through `apply_gradients`, and a subclass may clip there."""
    gradients, variables = unzip(grads_and_vars)
    if not gradients:
        return original(optimizer, [], *args, **kwargs)

    def update(ready: Sequence[Any]) -> Any:
        return original(optimizer, list(zip(ready, variables, strict=True)), *args, **kwargs)

    given = inspect.signature(original).bind(optimizer, (), *args, **kwargs).arguments | kwargs
    aggregate = given.get("experimental_aggregate_gradients", True)
    reduce = aggregate and not given.get("skip_gradients_aggregation", False)
    return require_distribution(optimizer).step(optimizer, gradients, variables, update, reduce)


def _aggregate_gradients(original: Method, optimizer: Any, grads_and_vars: Any) -> Any:
    """Keras 2 lets a loop aggregate first, and then tell `apply_gradients` not to."""
    gradients, variables = unzip(grads_and_vars)
    reduced = require_distribution(optimizer).reduce_early(optimizer, gradients, variables)
    with set_within(has_reduced_gradients, True):
        return original(optimizer, list(zip(reduced, variables, strict=True)))


def _minimize(original: Method, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    with set_within(is_minimizing, True):
        return original(optimizer, *args, **kwargs)


def _compute_gradients(original: Method, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    """Return reduced gradients, since a script may clip them before it applies them."""
    if is_minimizing.get():
        return original(optimizer, *args, **kwargs)
    gradients, variables = unzip(_minimize(original, optimizer, *args, **kwargs))
    reduced = require_distribution(optimizer).reduce_early(optimizer, gradients, variables)
    return list(zip(reduced, variables, strict=True))


def _get_gradients(original: Method, optimizer: Any, loss: Any, params: Any) -> Any:
    if is_minimizing.get():
        return original(optimizer, loss, params)
    gradients = _minimize(original, optimizer, loss, params)
    return require_distribution(optimizer).reduce_early(
        optimizer, gradients, tf.nest.flatten(params)
    )


def _sum_repeated_rows(value: Any) -> Any:
    """Sum repeated rows first, since an optimizer's scatter would add them in any order."""
    if not is_sparse(value) or in_xla():
        return value
    rows, positions = tf.unique(value.indices)
    sums = tf.math.unsorted_segment_sum(value.values, positions, tf.size(rows))
    return tf.IndexedSlices(sums, rows, value.dense_shape)


def _assign(original: Method, optimizer: Any, variable: Any, value: Any) -> Any:
    return original(optimizer, variable, _sum_repeated_rows(value))


def _apply_sparse(
    original: Method, optimizer: Any, grad: Any, handle: Any, indices: Any, **kwargs: Any
) -> Any:
    merged = _sum_repeated_rows(tf.IndexedSlices(grad, indices))
    return original(optimizer, merged.values, handle, merged.indices, **kwargs)


def _save(original: Method, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    require_distribution(optimizer).warn_of_pending_passes()
    return original(optimizer, *args, **kwargs)


def _get_config(original: Method, optimizer: Any) -> Any:
    config, distribution = _save(original, optimizer), require_distribution(optimizer)
    if isinstance(config.get("name"), str):
        reducer = distribution.reducer
        suffix = distribution.options.suffix(
            bool(reducer.local_layers or reducer.local_variables())
        )
        config["name"] = SUFFIX.sub("", config["name"]) + suffix
    return config


def register_local_var(optimizer: Any, var: Any) -> None:
    """Keep this variable's gradient on its rank. Call it before the first step."""
    require_distribution(optimizer).reducer.register_local(var)


# These act on the outermost optimizer, and so also on a loss scaler.
_OUTER: dict[str, Method] = (
    {"apply": _apply, "apply_gradients": _apply_gradients}
    if KERAS_3
    else {
        "apply_gradients": _apply_gradients,
        "aggregate_gradients": _aggregate_gradients,
        "_aggregate_gradients": _aggregate_gradients,
        "compute_gradients": _compute_gradients,
        "_compute_gradients": _compute_gradients,
        "get_gradients": _get_gradients,
        "minimize": _minimize,
        "get_updates": _minimize,
    }
)
_INNER: dict[str, Method] = {
    "assign_add": _assign,
    "assign_sub": _assign,
    "_resource_apply_sparse_duplicate_indices": _apply_sparse,
    "get_config": _get_config,
    "save_own_variables": _save,
    "_trackable_children": _save,  # tf.train.Checkpoint and SavedModel
}


@unconverted
def _call(name: str, original: Method | None, optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call the hook, unless the optimizer is not distributed or the gradients are reduced."""
    original = original or getattr(type(optimizer), name)
    if not active_distribution_of(optimizer) or (name in _OUTER and has_reduced_gradients.get()):
        return original(optimizer, *args, **kwargs)
    return (_OUTER.get(name) or _INNER[name])(original, optimizer, *args, **kwargs)


@functools.cache
def _hook_loss_scaling() -> None:
    """Patch the loss scaler's class, since `compile` wraps the optimizer without telling it."""
    base = compat.LossScaleOptimizer
    for kind in [base] if KERAS_3 else base.__subclasses__():
        kind.register_local_var = register_local_var
        for name in filter(functools.partial(hasattr, kind), _OUTER):
            patch(kind, name, functools.partial(_call, name))


def attach(optimizer: Any, distribution: Distribution | None) -> None:
    _hook_loss_scaling()
    inner = compat.innermost(optimizer)
    # This bypasses __setattr__, so that Keras tracks none of these attributes.
    attributes = vars(inner)
    attributes[ATTRIBUTE] = distribution
    attributes["register_local_var"] = functools.partial(register_local_var, inner)
    for name in filter(functools.partial(hasattr, type(inner)), [*_OUTER, *_INNER]):
        attributes[name] = functools.partial(_call, name, None, inner)
