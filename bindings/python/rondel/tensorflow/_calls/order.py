"""Keep calls in the order of the program, also across inner functions, loops and branches.

Each call reads and writes a token variable. TensorFlow orders all functions that write one
variable, and XLA turns its value into data that flows from each call to the next.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rondel.tensorflow._calls.call import Tensor
from rondel.tensorflow._calls.hidden_variables import hidden_zeros
from rondel.tensorflow._calls.tracing import current_trace

TOKEN = tf.TensorSpec([1], tf.int64)  # TensorFlow keeps int32 variables off the GPU

_by_name: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def _new_token() -> Any:
    return hidden_zeros("rondel_token", TOKEN.shape, TOKEN.dtype)


@functools.cache
def _token_on(device: str) -> Any:
    token = _new_token()
    # If it knew the shape, a loop's gradient would capture the variable a second time to make zeros
    # of that shape. XLA refuses a function that gets one variable twice.
    token.handle._handle_data = None
    return token


def in_xla_order(inputs: list[Tensor], call: Callable[[Tensor], list[Tensor]]) -> list[Tensor]:
    """Run `call` after the earlier calls. It takes a token, and returns results and a token."""
    with tf.init_scope():
        handle = _token_on(tf.zeros(TOKEN.shape, TOKEN.dtype).device).handle
    # The graphs of gradients get no control dependencies from TensorFlow.
    writes = current_trace().token_writes
    with tf.control_dependencies([*writes[-1:], *inputs]):
        value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=TOKEN.dtype)
        *results, following = call(tf.ensure_shape(value, TOKEN.shape))
    writes.append(tf.raw_ops.AssignVariableOp(resource=handle, value=following))
    with tf.control_dependencies(writes[-1:]):
        return [tf.identity(result) for result in results]


def order_uses_of(name: str) -> None:
    """Order the runs of this function, which could otherwise use one name at the same time."""
    if tf.compat.v1.executing_eagerly_outside_functions():
        token = _by_name.get(name)
        if token is None:
            token = _by_name[name] = _new_token()
        current_trace().tokens.append(token)
        token.assign(tf.zeros(TOKEN.shape, TOKEN.dtype), read_value=False)
