"""Check that ranks hold the same weights, from inside a training step or by a plain call.

A step compares only a summary of each weight, and a plain call compares every element.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rondel import _replicas
from rondel._arrays import Array
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Min, Sum
from rondel.tensorflow._calls.assertions import assertion, run_if
from rondel.tensorflow._calls.call import Collective, Tensor, id_of, step_call
from rondel.tensorflow._calls.dispatch import is_sparse, run
from rondel.tensorflow._calls.hidden_variables import hidden_zeros
from rondel.tensorflow._calls.queries import Query, query
from rondel.tensorflow._calls.tracing import in_xla, outside_name_scopes, unconverted
from rondel.tensorflow._gradients.summaries import STATISTICS, summarize
from rondel.tensorflow._gradients.variable_state import (
    is_shared,
    name_of,
    state_of,
    unwrapped,
)

__all__ = ["check_replicas"]

# A step is assumed to touch this many elements of the tables that have sparse gradients.
_SPARSE_ELEMENTS = 2**20


@unconverted
def check_replicas(
    tensors: Any, name: str | None = None, process_set: ProcessSet = global_process_set
) -> None:
    """Raise RondelError on all ranks if any tensor differs between them by more than rounding.

    `tensors` is a model, or as in rondel.check_replicas(). Call this eagerly.
    """
    if not tf.executing_eagerly():
        raise NotImplementedError("check_replicas() runs only eagerly: call it between steps")
    if hasattr(type(tensors), "trainable_variables"):
        tensors = tensors.trainable_variables
    replicas = []
    for label, tensor in _replicas.named(tensors, lambda value: hasattr(value, "shape")):
        known = isinstance(unwrapped(tensor), tf.Variable) and label.startswith("tensor")
        values = tf.convert_to_tensor(tensor).numpy()
        replicas.append(_replicas.replica_of(name_of(tensor) if known else label, values))
    _replicas.compare(replicas, name, process_set)


def _differ(values: Array, tolerance: float) -> bool:
    if not np.isfinite(values).all():
        return len(np.unique(values)) > 1
    return bool(np.ptp(values) > tolerance)


@assertion
def same_weights(weights: list[tuple[str, str]], values: Array) -> str | None:
    """Compare rows of (rank, updates, step, summaries). A rank that has joined has zeros."""
    table = values.reshape(-1, 3 + len(STATISTICS) * len(weights))
    table = table[table[:, 1] > 0]
    ranks, updates, steps = table[:, :3].astype(np.int64).T.tolist()
    summaries = table[:, 3:].T.reshape(len(weights), len(STATISTICS), -1)
    for (name, dtype), summary in zip(weights, summaries, strict=True):
        tolerance = _replicas.ROUNDING.get(dtype, 0) * np.abs(summary).max(1).sum()
        for what, statistics in zip(STATISTICS, summary, strict=True):
            if _differ(statistics, tolerance):
                shown = statistics.astype(np.float64 if dtype == "float64" else np.float32)
                message = _replicas.difference(
                    name, what, dict(zip(ranks, shown, strict=True)), steps[0]
                )
                return f"{message}. {_replicas.cause_after(updates[0])}"
    return None


def _compare(weights: list[Any], set_id: int, updates: Tensor, step: Tensor) -> Any:
    def summary() -> Tensor:
        return summarize(weights)

    if not tf.executing_eagerly() and not in_xla():
        # Inlined, each of its ops would cost time in the steps that skip it.
        summary = tf.function(summary, autograph=False, experimental_attributes={"_noinline": True})
    head = [tf.cast(x, tf.float64) for x in (query(Query.RANK), updates, step)]
    row = tf.concat([head, tf.reshape(summary(), [-1])], 0)
    rank, size = (query(question, set_id) for question in (Query.RANK, Query.SIZE))
    # Unlike an allgather, this has the same shape while a rank has joined.
    rows = tf.scatter_nd([[rank]], row[None], [size, row.shape[0]])
    call = step_call(Collective.ALLREDUCE, set_id, "check_replicas", reduction=Sum, urgent=True)
    details = [(name_of(weight), tf.as_dtype(weight.dtype).name) for weight in weights]
    return same_weights(details, run(call, [rows]).tensors[0])


def _count_update(weight: Any, set_id: int) -> Tensor:
    """Count an update, and return how many this rank had made before it."""
    record = state_of(weight)
    record.updates = record.updates or {}
    if set_id not in record.updates:
        record.updates[set_id] = hidden_zeros("rondel_updates", [], tf.int64)
    count = record.updates[set_id]
    if tf.compat.v1.executing_eagerly_outside_functions():
        return count.assign_add(1) - 1
    before = tf.cond(count.is_initialized(), count.read_value, lambda: tf.zeros([], tf.int64))
    return count.assign(before + 1) - 1


def _fewest_updates(weight: Any, set_id: int) -> Tensor:
    """Agree on the lowest count, since a rank may have joined or loaded a model alone."""
    # The call travels with the gradients, unless those have been reduced already.
    urgent = state_of(weight).reduced_over is not None
    call = step_call(
        Collective.ALLREDUCE, set_id, "check_replicas/updates", reduction=Min, urgent=urgent
    )
    return run(call, [_count_update(weight, set_id)]).tensors[0]


def note_sparse(gradients: Sequence[Any], variables: Sequence[Any]) -> None:
    for gradient, variable in zip(gradients, variables, strict=True):
        state_of(variable).has_sparse_gradient = is_sparse(gradient)


def period_of(weights: Sequence[Any]) -> int:
    dense = sparse = 0
    for weight in weights:
        size = math.prod(extent or 1 for extent in tf.TensorShape(weight.shape).as_list())
        if state_of(weight).has_sparse_gradient:
            sparse += size
        else:
            dense += size
    return int(_replicas.period_for(dense + sparse, dense + min(sparse, _SPARSE_ELEMENTS)))


def check_if_due(
    gradients: Sequence[Any], variables: Sequence[Any], process_set: ProcessSet, step: Any = None
) -> Tensor | None:
    """Compare the weights if it is time to. Call this before each update.

    `step` returns the number of the step for the error message.
    """
    pairs = [
        (gradient, variable)
        for gradient, variable in zip(gradients, variables, strict=True)
        if isinstance(unwrapped(variable), tf.Variable) and not state_of(variable).is_local
    ]
    if not pairs or not is_shared(process_set):
        return None
    note_sparse(gradients, variables)
    set_id, weights = id_of(process_set), [variable for _, variable in pairs]
    # A step that fails before it has a gradient, as at the end of the data, must make no call.
    last = [gradient for gradient, _ in pairs if gradient is not None][-1:]
    after = tf.nest.flatten(last, expand_composites=True)[:1]
    with outside_name_scopes(), tf.control_dependencies(after):
        updates = _fewest_updates(weights[0], set_id)
        if tf.executing_eagerly() and not _replicas.is_due(int(updates)):
            return None  # This spares most steps a walk over all weights.
        return run_if(
            _replicas.is_due(updates, period_of(weights)),
            lambda: _compare(weights, set_id, updates, updates if step is None else step()),
        )
