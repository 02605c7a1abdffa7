"""Take a call by the route that suits where it is made, and reduce what no op takes directly."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import tensorflow as tf

from rondel._compressors import Compressor, compress_each
from rondel._reductions import Average, Sum
from rondel.tensorflow import _kernels, _xla
from rondel.tensorflow._call import Call, Collective, Results, Tensor
from rondel.tensorflow._compression import Narrowing
from rondel.tensorflow._queries import Question, ask
from rondel.tensorflow._tracing import in_xla, unconverted


def on_device(device: str) -> AbstractContextManager[Any]:
    placement: AbstractContextManager[Any] = tf.device(device) if device else nullcontext()
    return placement


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, tf.Tensor) else tf.convert_to_tensor(value)


@unconverted
def run(call: Call, tensors: Sequence[Any] = ()) -> Results:
    route = _xla.run if in_xla() else _kernels.run
    if not tensors and call.collective.moves:
        # An op needs an input, and a peer whose list is not empty must hear of this call.
        route(call, [tf.zeros([0], tf.int8)])
        return Results([])
    return route(call, [as_tensor(tensor) for tensor in tensors])


def scales_of(prescale: Any, postscale: Any) -> Tensor:
    scales = (prescale, postscale)
    if not any(tf.is_tensor(scale) for scale in scales):
        return float(prescale), float(postscale)
    return tf.stack(
        [tf.cast(tf.convert_to_tensor(x, dtype_hint=tf.float64), tf.float64) for x in scales]
    )


def reduce_dense(call: Call, tensors: Sequence[Any], compression: Compressor) -> list[Tensor]:
    if type(compression) is Narrowing:
        return run(replace(call, compression=compression.setting), tensors).tensors
    sent, decompress = compress_each(compression, map(as_tensor, tensors))
    return decompress(run(call, sent).tensors)


def divide_by_size(tensor: Tensor, process_set_id: int) -> Tensor:
    size = tf.cast(ask(Question.SIZE, process_set_id), tensor.dtype)
    return tf.truncatediv(tensor, size) if tensor.dtype.is_integer else tensor / size


def reduce_sparse(call: Call, slices: Sequence[Any]) -> list[Any]:
    """All ranks' slices together stand for their sum."""
    if slices and call.reduction not in (Sum, Average):
        raise NotImplementedError(
            f"tf.IndexedSlices can be summed or averaged, but {call.reduction.name} needs a dense "
            "tensor: use tf.convert_to_tensor, or sparse_as_dense=True"
        )
    gather = Call(Collective.ALLGATHER, call.process_set_id, call.name, call.ignore_name_scope)
    parts = run(gather, [part for one in slices for part in (one.values, one.indices)]).tensors
    results = []
    for one, values, indices in zip(slices, parts[::2], parts[1::2], strict=True):
        share = divide_by_size(values, call.process_set_id) if call.reduction == Average else values
        results.append(tf.IndexedSlices(share, indices, one.dense_shape))
    return results


def is_sparse(value: Any) -> bool:
    """XLA fixes shapes before ranks can tell each other their rows, so there all is dense."""
    return isinstance(value, tf.IndexedSlices) and not in_xla()
