"""Give all ranks the root's variables."""

import operator
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from rondel._process_set import ProcessSet, global_process_set
from rondel.tensorflow._call import Call, Collective, Tensor, id_of
from rondel.tensorflow._dispatch import on_device, run
from rondel.tensorflow._queries import Question, ask
from rondel.tensorflow._tracing import in_session_graph, outside_name_scopes, unconverted
from rondel.tensorflow._vocabularies import broadcast_vocabularies

__all__ = [
    "BroadcastGlobalVariablesHook",
    "broadcast_",
    "broadcast_global_variables",
    "broadcast_variables",
]


def _is_text(variable: Any) -> bool:
    return bool(tf.as_dtype(variable.dtype).base_dtype == tf.string)


def _broadcast_text(call: Call, variable: Any) -> Tensor:
    """Strings have no fixed size, so their bytes travel in a gather that only the root fills."""
    own = tf.io.decode_raw(tf.io.serialize_tensor(tf.convert_to_tensor(variable)), tf.uint8)
    count = tf.where(tf.equal(ask(Question.RANK), call.root_rank), tf.size(own), 0)
    gather = Call(Collective.ALLGATHER, call.process_set_id, f"{call.name}/text")
    codes = tf.cast(run(gather, [own[:count]]).tensors[0], tf.int32)
    serialized = tf.strings.reduce_join(tf.gather([bytes([code]) for code in range(256)], codes))
    return tf.ensure_shape(tf.io.parse_tensor(serialized, tf.string), variable.shape)


@unconverted
def broadcast_(
    variables: Iterable[Any],
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    """Assign the root's values, matched by position, and give them. A mismatch changes none."""
    variables = list(variables)
    name = name or "broadcast_variables"
    call = Call(Collective.BROADCAST, id_of(process_set), name, root_rank=operator.index(root_rank))
    # Keras 2 lists a lookup layer's vocabulary among the variables.
    if tables := [each for each in variables if hasattr(each, "get_tensors")]:
        broadcast_vocabularies([table._layer for table in tables], root_rank, process_set)
        variables = [each for each in variables if not hasattr(each, "get_tensors")]
    with outside_name_scopes():
        # A string's stand-in has its shape, for the ranks to compare.
        sent = [
            tf.zeros_like(tf.strings.length(x), tf.bool) if _is_text(x) else x for x in variables
        ]
        values = run(call, sent).tensors
        with tf.control_dependencies(values[:1]):
            pairs = zip(variables, values, strict=True)
            values = [_broadcast_text(call, x) if _is_text(x) else value for x, value in pairs]
    updates = [variable.assign(value) for variable, value in zip(variables, values, strict=True)]
    if tf.executing_eagerly():
        return values
    with tf.control_dependencies([update for update in updates if tf.is_tensor(update)]):
        return [tf.identity(value) for value in values]


@unconverted
def broadcast_variables(
    variables: Iterable[Any],
    root_rank: int,
    process_set: ProcessSet = global_process_set,
    inplace: bool = False,
) -> Any:
    """As broadcast_(). In a TensorFlow 1 graph, give the op. `inplace` changes nothing."""
    values = broadcast_(variables, root_rank, process_set=process_set)
    return tf.group(values) if in_session_graph() else None


def broadcast_global_variables(root_rank: int) -> Any:
    """The op that broadcasts all global variables of a TensorFlow 1 graph."""
    if tf.executing_eagerly():
        raise RuntimeError("eager mode has no global variables: use broadcast_variables()")
    return broadcast_variables(tf.compat.v1.global_variables(), root_rank)


class BroadcastGlobalVariablesHook(tf.compat.v1.train.SessionRunHook):  # type: ignore[misc]
    """Broadcast all global variables when a TensorFlow 1 session starts."""

    def __init__(self, root_rank: int, device: str = "") -> None:
        self.root_rank = root_rank
        self.device = device
        self.bcast_op: Any = None

    def begin(self) -> None:
        if self.bcast_op is None or self.bcast_op.graph is not tf.compat.v1.get_default_graph():
            with on_device(self.device):
                self.bcast_op = broadcast_global_variables(self.root_rank)

    def after_create_session(self, session: Any, coord: Any) -> None:
        session.run(self.bcast_op)
