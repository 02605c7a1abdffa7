"""Reduce an optimizer's gradients, unless a tape or the user already has.

The result of a reduction carries a mark. A tensor that was computed from it, as by clipping, or
that another tf.function returned, has none. So if a variable's gradients have been reduced early
before, the ranks compare theirs, and take those that are equal everywhere as reduced.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from rondel._reductions import Max
from rondel._replicas import ROUNDING
from rondel.tensorflow._calls.call import Collective, Tensor, id_of, step_call
from rondel.tensorflow._calls.dispatch import is_sparse, run
from rondel.tensorflow._calls.tracing import in_xla, outside_name_scopes
from rondel.tensorflow._gradients.reducer import GradientReducer
from rondel.tensorflow._gradients.summaries import summarize
from rondel.tensorflow._gradients.variable_state import reduced_over, state_of


def choose(condition: Tensor, compute: Callable[[], list[Any]], otherwise: list[Any]) -> list[Any]:
    """Apply tf.cond to lists of gradients, of which some may be None."""
    positions = [i for i, gradient in enumerate(otherwise) if gradient is not None]

    def present(gradients: list[Any]) -> list[Any]:
        return [gradients[i] for i in positions]

    results = tf.cond(condition, lambda: present(compute()), lambda: present(otherwise))
    chosen = dict(zip(positions, tf.nest.flatten(results), strict=True))
    return [chosen.get(i) for i in range(len(otherwise))]


def _differ(reducer: GradientReducer, gradients: list[Any]) -> Tensor:
    """Whether the gradients differ between ranks. All ranks get the same answer."""
    statistics = summarize(gradients)
    set_id = id_of(reducer.process_set)
    call = step_call(
        Collective.ALLREDUCE, set_id, f"{reducer.name}/compare", reduction=Max, urgent=True
    )
    with outside_name_scopes():
        high, negated_low = tf.unstack(run(call, [tf.stack([statistics, -statistics])]).tensors[0])
    magnitudes = tf.reduce_sum(tf.abs(high), 1, keepdims=True)
    return ~tf.reduce_all(high + negated_low <= ROUNDING["float32"] * magnitudes)


def _reduce_if_they_differ(
    reducer: GradientReducer, gradients: list[Any], variables: list[Any]
) -> list[Any]:
    gradients = list(map(reducer.prepare, gradients, variables))
    # Under XLA both branches must give the same shapes, and gathering adds rows. Such a gradient
    # counts as reduced, and the check of the weights finds one that was not.
    rest = [None if in_xla() and is_sparse(x) else x for x in gradients]
    local = reducer.which_local(variables)
    shared = [x for x, is_local in zip(rest, local, strict=True) if x is not None and not is_local]
    if not shared:
        return gradients
    results = choose(_differ(reducer, shared), lambda: reducer(rest, variables), rest)
    return [x if result is None else result for x, result in zip(gradients, results, strict=True)]


def reduce_once(
    reducer: GradientReducer,
    gradients: Sequence[Any],
    variables: Sequence[Any],
    compare_all: bool = False,
) -> list[Any]:
    """With `compare_all`, any unmarked gradient is compared, as it may have been reduced."""
    process_set, results = reducer.process_set, list(gradients)
    if not process_set.included():
        return reducer(gradients, variables)
    known, unknown, local = [], [], []
    for position, (gradient, variable) in enumerate(zip(gradients, variables, strict=True)):
        earlier = state_of(variable).reduced_over
        if reduced_over(gradient) == process_set.process_set_id:
            known.append(position)
        elif gradient is not None and (
            compare_all or (earlier and earlier.ranks == process_set.ranks)
        ):
            unknown.append(position)
        else:
            local.append(position)
    if (known or unknown) and all(gradients[position] is None for position in local):
        local = []
    for positions, reduce in (local, GradientReducer.__call__), (unknown, _reduce_if_they_differ):
        if positions:
            reduced = reduce(
                reducer, [gradients[i] for i in positions], [variables[i] for i in positions]
            )
            for position, result in zip(positions, reduced, strict=True):
                results[position] = result
    return results
