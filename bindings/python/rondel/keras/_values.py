"""Collectives on numbers, lists and arrays. Each returns a tensor, or in a session an array."""

from typing import Any

import tensorflow as tf

import rondel.tensorflow as ops
from rondel._basics import Average
from rondel.tensorflow._keras.session import evaluate


def allreduce(
    value: Any,
    name: str | None = None,
    average: bool | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    op: int | None = None,
    compression: Any = ops.Compression.none,
) -> Any:
    """The average of the ranks' values, or their reduction by `op`."""
    reduced = ops.allreduce(
        tf.convert_to_tensor(value),
        average=average,
        compression=compression,
        op=op,
        prescale_factor=prescale_factor,
        postscale_factor=postscale_factor,
        name=name,
    )
    return evaluate(reduced)


def allgather(value: Any, name: str | None = None) -> Any:
    """The ranks' values, joined along the first axis."""
    return evaluate(ops.allgather(tf.convert_to_tensor(value), name=name))


def broadcast(value: Any, root_rank: int, name: str | None = None) -> Any:
    """The value of `root_rank`."""
    return evaluate(ops.broadcast(tf.convert_to_tensor(value), root_rank, name=name))


def reducescatter(value: Any, name: str | None = None, op: int = Average) -> Any:
    """This rank's rows of the reduced value."""
    return evaluate(ops.reducescatter(tf.convert_to_tensor(value), op=op, name=name))


def broadcast_global_variables(root_rank: int) -> None:
    """Give all ranks the root's variables, in Keras 2's session. Eager mode has no such list."""
    evaluate(ops.broadcast_global_variables(root_rank))
