"""Give all ranks the root's variables, and the vocabularies of its lookup layers."""

import operator
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from rondel._newcomers import is_waiting, root_for
from rondel._objects import allgather_object, broadcast_object
from rondel._process_set import ProcessSet, global_process_set
from rondel.tensorflow._calls.call import Call, Collective, Tensor, id_of, step_call
from rondel.tensorflow._calls.dispatch import on_device, run
from rondel.tensorflow._calls.queries import Query, query
from rondel.tensorflow._calls.retracing import assumed
from rondel.tensorflow._calls.tracing import in_session_graph, outside_name_scopes, unconverted


def has_vocabulary(layer: Any) -> bool:
    """Whether this is a lookup layer. TextVectorization is not, but holds one."""
    return hasattr(layer, "lookup_table") and hasattr(layer, "set_vocabulary")


def _checksum(layer: Any) -> int:
    """Hash the table itself, since Keras cannot list words that are not UTF-8."""
    if not int(layer.lookup_table.size()):
        return 0
    entries = sorted(
        zip(*(part.numpy().tolist() for part in layer.lookup_table.export()), strict=True)
    )
    weights = layer.idf_weights.numpy().tolist() if layer.output_mode == "tf_idf" else None
    return zlib.crc32(ascii((entries, weights)).encode())


def _vocabulary_of(layer: Any) -> tuple[list[Any], list[float] | None] | None:
    """Return the words and their weights, or None if the layer has not been adapted."""
    if not int(layer.lookup_table.size()):
        return None
    words = list(layer.get_vocabulary())
    if layer.output_mode != "tf_idf":
        return words, None
    return words, layer.idf_weights.numpy()[: len(words)].tolist()


def broadcast_vocabularies(layers: Sequence[Any], root_rank: int, process_set: ProcessSet) -> bool:
    """Return whether a vocabulary changed on this rank. Traced functions keep the old one."""
    with tf.init_scope():
        # A TensorFlow 1 graph cannot adapt them.
        if not layers or not tf.executing_eagerly() or is_waiting():
            return False
        checksums = tuple(map(_checksum, layers))
        if len({*allgather_object(checksums, "broadcast_vocabularies", process_set)}) == 1:
            return False
        own = [_vocabulary_of(layer) for layer in layers]
        roots = broadcast_object(own, root_rank, "broadcast_vocabularies", process_set)
        if len(roots) != len(own):
            raise ValueError(f"the root has {len(roots)} lookup layers, and this rank {len(own)}")
        for layer, ours, theirs in zip(layers, own, roots, strict=True):
            if theirs not in (None, ours):
                layer.set_vocabulary(*theirs)
        return own != roots


def broadcast_preprocessing(layers: Sequence[Any], root_rank: int, process_set: ProcessSet) -> bool:
    """Likewise for vocabularies and bins, which are all that layers keep outside their weights."""
    changed = broadcast_vocabularies(list(filter(has_vocabulary, layers)), root_rank, process_set)
    for layer in layers:
        if isinstance(layer, tf.keras.layers.Discretization):
            own = None if layer.bin_boundaries is None else list(layer.bin_boundaries)
            layer.bin_boundaries = broadcast_object(own, root_rank, "keras.bins", process_set)
            changed |= own != layer.bin_boundaries
    return changed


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
    count = tf.where(tf.equal(query(Query.RANK), call.root_rank), tf.size(own), 0)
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
    if is_waiting() and tf.executing_eagerly():
        return [tf.convert_to_tensor(x) for x in variables if not hasattr(x, "get_tensors")]
    name = name or "broadcast_variables"
    root_rank = assumed(root_for, operator.index(root_rank), process_set)
    call = step_call(Collective.BROADCAST, id_of(process_set), name, root_rank=root_rank)
    # Keras 2 lists a lookup layer's vocabulary among the variables.
    if tables := [each for each in variables if hasattr(each, "get_tensors")]:
        broadcast_vocabularies([table._layer for table in tables], root_rank, process_set)
        variables = [each for each in variables if not hasattr(each, "get_tensors")]
    with outside_name_scopes():
        # A string is replaced by booleans of its shape, so that the ranks compare the shape.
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
