"""Mark the end of a training step in the timeline, wherever its gradients are reduced."""

import zlib
from typing import Any

import tensorflow as tf

from rondel import _core
from rondel.tensorflow import _xla
from rondel.tensorflow._library import ops
from rondel.tensorflow._tracing import in_session_graph, in_xla, run_independently


def _source(name: str, variables: list[Any]) -> int:
    """The same for each new tape over these variables, and on each run, since graphs hold it."""
    first = variables[0]
    label = getattr(first, "path", None) or getattr(first, "name", "")
    return zlib.crc32(ascii((name, len(variables), label, str(first.shape))).encode()) >> 1


def _behind(gradient: Any, mark: Any) -> Any:
    with tf.control_dependencies([mark]):
        if isinstance(gradient, tf.IndexedSlices):
            values = tf.identity(gradient.values)
            return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
        return tf.identity(gradient)


def ending_step(name: str, variables: list[Any], gradients: list[Any]) -> list[Any]:
    """Give the reduced gradients back, with a mark for the time when all have arrived."""
    places = [i for i, gradient in enumerate(gradients) if gradient is not None]
    if not places:
        return gradients
    source = _source(name, variables)
    if tf.executing_eagerly():
        _core.steps_report(source)
    elif in_xla():
        _xla.report_step(source)
    else:
        parts = tf.nest.flatten([gradients[i] for i in places], expand_composites=True)
        with tf.control_dependencies([part for part in parts if tf.is_symbolic_tensor(part)]):
            mark = ops.rondel_step(source=source)
        run_independently(mark)
        if in_session_graph():
            return [_behind(x, mark) if i == places[0] else x for i, x in enumerate(gradients)]
    return gradients
