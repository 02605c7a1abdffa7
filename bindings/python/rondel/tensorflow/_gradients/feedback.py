"""Error feedback: each variable has a residual, which holds what 8 bits have rounded away."""

from dataclasses import replace
from typing import Any

import tensorflow as tf

from rondel.tensorflow._calls.call import Call, Tensor
from rondel.tensorflow._calls.dispatch import is_sparse, map_values, run
from rondel.tensorflow._calls.hidden_variables import clear_for_each_engine, hidden_zeros
from rondel.tensorflow._calls.tracing import in_session_graph
from rondel.tensorflow._compression import Compression
from rondel.tensorflow._gradients.variable_state import state_of, unwrapped


def _residual_of(gradient: Any, variable: Any, set_id: int) -> Any:
    """Return the hidden variable, or None for a placeholder or a gradient that is not rounded."""
    variable = unwrapped(variable)
    if not (tf.is_tensor(gradient) and gradient.dtype == tf.float32):
        return None
    if not (isinstance(variable, tf.Variable) and variable.shape.is_fully_defined()):
        return None
    residuals = state_of(variable).residuals
    if set_id not in residuals:
        residuals[set_id] = hidden_zeros("rondel_residual", variable.shape, tf.float32)
        clear_for_each_engine(residuals[set_id])
    return residuals[set_id]


def _value_of(residual: Any) -> Tensor:
    if residual is None:
        return tf.zeros([0])
    if tf.compat.v1.executing_eagerly_outside_functions():
        return residual.read_value()
    return tf.cond(residual.is_initialized(), residual.read_value, lambda: tf.zeros(residual.shape))


class Feedback:
    """The residuals of one backward pass, from their calls until all gradients have arrived."""

    def __init__(self) -> None:
        self._updates: list[tuple[Any, Tensor]] = []

    def reduce(self, call: Call, gradients: list[Any], variables: list[Any]) -> list[Tensor]:
        pairs = zip(gradients, variables, strict=True)
        residuals = [_residual_of(*pair, call.process_set_id) for pair in pairs]
        call = replace(call, compression=Compression.int8.setting, feedback=True)
        outputs = run(call, [*gradients, *map(_value_of, residuals)]).tensors
        updates = zip(residuals, outputs[len(gradients) :], strict=True)
        self._updates += [(residual, value) for residual, value in updates if residual is not None]
        return outputs[: len(gradients)]

    def keep(self, results: list[Any]) -> list[Any]:
        """Store the residuals, or zeros unless all results are finite, and return the results.

        A loss scaler skips such a step and lowers its scale, so the step's errors would be too
        large for the next.
        """
        if not self._updates:
            return results
        values = [x.values if is_sparse(x) else x for x in results if x is not None]
        finite = tf.reduce_all(
            [tf.reduce_all(tf.math.is_finite(x)) for x in values if x.dtype.is_floating]
        )
        stores = [x.assign(tf.where(finite, y, 0.0), read_value=False) for x, y in self._updates]
        if not in_session_graph():
            return results
        with tf.control_dependencies([tf.group(stores)]):
            return [None if x is None else map_values(tf.identity, x) for x in results]
