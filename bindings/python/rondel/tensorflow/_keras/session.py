"""Read and write values, in eager mode and in Keras 2's session after disable_eager_execution."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from rondel._keras_backend import keras


def in_use() -> bool:
    return not tf.compat.v1.executing_eagerly_outside_functions()


def evaluate(result: Any, feeds: Any = None) -> Any:
    """Run an op or a tensor in the session, if there is one. Otherwise return it unchanged."""
    if in_use() and not tf.inside_function():
        return tf.compat.v1.keras.backend.get_session().run(result, feeds)
    return result


def value_of(tensor: Any) -> Any:
    """Return the NumPy value of a tensor, a variable or a number."""
    tensor = tf.convert_to_tensor(tensor)
    return evaluate(tensor) if in_use() else tensor.numpy()


def read(variable: Any) -> float:
    return float(value_of(variable))


def write(variable: Any, value: Any) -> None:
    if in_use():
        keras.backend.set_value(variable, value)  # Unlike assign(), this adds an op only once.
    else:
        variable.assign(value)


def scaler(variables: Sequence[Any]) -> Callable[[float], Any]:
    """Return a function that multiplies all the variables by its argument, in one graph."""

    def scale(factor: Any) -> Any:
        for variable in variables:
            variable.assign(variable * tf.cast(factor, variable.dtype))
        return factor  # A session needs something to fetch.

    traced: Callable[[Any], Any] = tf.function(
        scale, input_signature=[tf.TensorSpec([], tf.float64)], autograph=False
    )
    if not in_use():
        return traced
    factor = tf.compat.v1.placeholder(tf.float64, [])
    op = traced(factor)
    return lambda value: evaluate(op, {factor: value})
