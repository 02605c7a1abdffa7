"""Give all ranks the root's vocabularies, which lookup layers keep outside their variables."""

import zlib
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from rondel._objects import allgather_object, broadcast_object
from rondel._process_set import ProcessSet


def has_vocabulary(layer: Any) -> bool:
    """TextVectorization keeps its own in a layer inside it."""
    return hasattr(layer, "lookup_table") and hasattr(layer, "set_vocabulary")


def _checksum(layer: Any) -> int:
    """Of the table itself, since Keras cannot list words that are not UTF-8."""
    if not int(layer.lookup_table.size()):
        return 0
    entries = sorted(
        zip(*(part.numpy().tolist() for part in layer.lookup_table.export()), strict=True)
    )
    weights = layer.idf_weights.numpy().tolist() if layer.output_mode == "tf_idf" else None
    return zlib.crc32(ascii((entries, weights)).encode())


def _vocabulary_of(layer: Any) -> tuple[list[Any], list[float] | None] | None:
    """None if the layer has not been adapted."""
    if not int(layer.lookup_table.size()):
        return None
    words = list(layer.get_vocabulary())
    if layer.output_mode != "tf_idf":
        return words, None
    return words, layer.idf_weights.numpy()[: len(words)].tolist()


def broadcast_vocabularies(layers: Sequence[Any], root_rank: int, process_set: ProcessSet) -> bool:
    """Gives whether one has changed here. Functions that are traced already keep the old one."""
    with tf.init_scope():
        if not layers or not tf.executing_eagerly():  # a TensorFlow 1 graph cannot adapt them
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
