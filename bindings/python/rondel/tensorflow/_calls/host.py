"""Keep the small values that the host reads off the GPU.

TensorFlow would put them there and copy them back, and each copy waits for all work on the stream.
"""

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import tensorflow as tf

from rondel.tensorflow._calls.call import Tensor
from rondel.tensorflow._calls.tracing import in_xla


@functools.cache
def has_gpu() -> bool:
    """Ask on first use, as this starts CUDA, and a script may yet set CUDA_VISIBLE_DEVICES."""
    return bool(tf.config.list_physical_devices("GPU"))


def on_host() -> AbstractContextManager[Any]:
    """Place ops on the CPU. A function that XLA compiles has only one device."""
    moves = has_gpu() and not in_xla()
    placement: AbstractContextManager[Any] = tf.device("/CPU:0") if moves else nullcontext()
    return placement


def host_constant(value: Any) -> Tensor:
    """Make a constant in host memory. A tensor stays where it is."""
    if not has_gpu() or tf.is_tensor(value):
        return value
    array = np.asarray(value)
    if tf.executing_eagerly():
        with on_host():
            return tf.constant(array)
    return _host_const_op(tf.make_tensor_proto(array))


def _host_const_op(value: Any) -> Tensor:
    """A Const on the CPU would not do: a control dependency from the GPU waits for its stream."""
    attribute = tf.compat.v1.AttrValue
    attributes = {
        "value": attribute(tensor=value),
        "dtype": attribute(type=value.dtype),
        "_grappler_do_not_remove": attribute(b=True),  # Grappler would fold it into a Const.
    }
    graph = tf.compat.v1.get_default_graph()
    return graph.create_op("HostConst", [], [tf.as_dtype(value.dtype)], attrs=attributes).outputs[0]


def constant_value(tensor: Tensor) -> Any:
    """Return the value of a constant of either kind, or None."""
    if tf.is_symbolic_tensor(tensor) and tensor.op.type == "HostConst":
        return tf.make_ndarray(tensor.op.get_attr("value"))
    return tf.get_static_value(tensor)
