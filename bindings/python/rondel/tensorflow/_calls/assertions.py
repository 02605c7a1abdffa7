"""Fail a step with a message that Python writes, in any mode. See bindings/xla/call.h."""

import ctypes
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rondel._arrays import Array
from rondel.tensorflow._calls import custom_call, library
from rondel.tensorflow._calls.call import Tensor
from rondel.tensorflow._calls.tracing import in_xla

# An assertion returns its message, or None if it holds. Saved graphs hold its name and details.
Assertion = Callable[[Any, Array], str | None]

_assertions: dict[str, Assertion] = {}


def assertion(function: Assertion) -> Callable[[Any, Tensor], Any]:
    """Register an assertion. The result takes JSON details and a tensor, and returns the op."""
    _assertions[function.__name__] = function

    def run(details: Any, values: Tensor) -> Any:
        description = json.dumps([function.__name__, details]).encode()
        values = tf.reshape(tf.cast(values, tf.float64), [-1])
        if in_xla():
            return custom_call.run_assertion(description, values)
        return library.ops.rondel_assert(np.frombuffer(description, np.uint8), values)

    return run


@assertion
def fail(message: str, values: Array) -> str:
    return message.format(*map(int, values))


def run_if(condition: Tensor, action: Callable[[], Any]) -> Tensor:
    """Return a tensor that depends on the action, for a graph that runs only what is fetched."""

    def act() -> Tensor:
        op = action()
        with tf.control_dependencies([] if op is None else [op]):
            return tf.constant(True)

    return tf.cond(condition, act, lambda: tf.constant(False))


_TEXT = (ctypes.c_void_p, ctypes.c_size_t)


@ctypes.CFUNCTYPE(None, *_TEXT, ctypes.POINTER(ctypes.c_double), ctypes.c_size_t, *_TEXT)  # type: ignore[untyped-decorator]
def _handle(
    description: int, size: int, values: Any, count: int, message: int, capacity: int
) -> None:
    try:
        name, details = json.loads(ctypes.string_at(description, size))
        fault = _assertions[name](details, np.ctypeslib.as_array(values, [count])) or ""
    except Exception as error:  # ctypes would only print it.
        fault = f"Rondel cannot run an assertion of this graph: {error!r}"
    text = fault.encode(errors="backslashreplace")[: capacity - 1].decode(errors="ignore").encode()
    ctypes.memmove(message, text + b"\0", len(text) + 1)


library.functions.rondel_graph_set_assertion_handler(_handle)
