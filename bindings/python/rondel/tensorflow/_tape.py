"""A gradient tape whose gradients are reduced across ranks."""

import functools
import importlib
from contextlib import suppress
from typing import Any

import tensorflow as tf

from rondel._gradient_options import checked_groups
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Average, Compressor
from rondel.tensorflow._calls.tracing import unconverted
from rondel.tensorflow._compression import Compression
from rondel.tensorflow._gradients.reducer import GradientReducer, ReducerOptions, checked_layers
from rondel.tensorflow._gradients.variable_state import state_of

__all__ = ["DistributedGradientTape", "PartialDistributedGradientTape"]

Pairs = list[tuple[Any, Any]]


@functools.cache
def _patch_keras() -> None:
    """Patch Keras, so that the optimizer that applies a tape's gradients checks the weights."""
    with suppress(ImportError):  # Keras may run on another backend.
        importlib.import_module("rondel.tensorflow._keras")


class DistributedGradientTape:
    """Wraps a tf.GradientTape, before or after it records. All but gradient() is left to that.

    In a tf.function, each gradient leaves as soon as backpropagation has produced it.
    """

    @unconverted
    def __init__(
        self,
        gradtape: Any,
        device_dense: str = "",
        device_sparse: str = "",
        compression: Compressor = Compression.none,
        sparse_as_dense: bool = False,
        op: int = Average,
        gradient_predivide_factor: float = 1.0,
        num_groups: int = 0,
        groups: Any = None,
        process_set: ProcessSet = global_process_set,
        scale_local_gradients: bool = True,
        *,
        check_replicas: bool = True,
    ) -> None:
        _patch_keras()
        self._wrapped = gradtape
        self._check_replicas = check_replicas
        options = ReducerOptions(
            device_dense=device_dense,
            device_sparse=device_sparse,
            compression=compression,
            sparse_as_dense=sparse_as_dense,
            op=op,
            gradient_predivide_factor=gradient_predivide_factor,
            groups=checked_groups(num_groups, groups, stacklevel=3),
            process_set=process_set,
            scale_local_gradients=scale_local_gradients,
        )
        self._reducer = GradientReducer("DistributedGradientTape", options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_wrapped"), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for a tf.GradientTape in isinstance()."""
        return type(self._wrapped)

    def __enter__(self) -> "DistributedGradientTape":
        self._wrapped.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._wrapped.__exit__(*exception)

    @unconverted
    def register_local_source(self, source: Any) -> None:
        """Leave this source's gradient unreduced."""
        self._reducer.register_local(source)

    @unconverted
    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        use_generic_names: bool = False,
        unconnected_gradients: Any = tf.UnconnectedGradients.NONE,
    ) -> Any:
        """Gradients are always matched by position, whatever `use_generic_names` says."""
        gradients = self._wrapped.gradient(target, sources, output_gradients, unconnected_gradients)
        sources = tf.nest.flatten(sources)
        for source in sources:
            state_of(source).is_checked = self._check_replicas
        reduced = self._reducer.reduce_early(tf.nest.flatten(gradients), sources)
        return tf.nest.pack_sequence_as(gradients, reduced)

    @unconverted
    def get_local_and_global_gradients(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        use_generic_names: bool = False,
    ) -> tuple[Pairs, Pairs]:
        """The (source, gradient) pairs of the local sources, and those of the others."""
        sources = tf.nest.flatten(sources)
        pairs = zip(sources, self.gradient(target, sources, output_gradients), strict=True)
        local: Pairs = []
        shared: Pairs = []
        for pair, is_local in zip(pairs, self._reducer.which_local(sources), strict=True):
            (local if is_local else shared).append(pair)
        return local, shared


@unconverted
def PartialDistributedGradientTape(
    gradtape: Any,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    sparse_as_dense: bool = False,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    local_layers: Any = None,
    scale_local_gradients: bool = True,
    *,
    check_replicas: bool = True,
) -> DistributedGradientTape:
    """A DistributedGradientTape that leaves the gradients of `local_layers` unreduced."""
    layers = checked_layers(local_layers)
    options = (device_dense, device_sparse, compression, sparse_as_dense, op)
    grouping = (gradient_predivide_factor, num_groups, groups, process_set)
    tape = DistributedGradientTape(
        gradtape, *options, *grouping, scale_local_gradients, check_replicas=check_replicas
    )
    tape._reducer.local_layers = layers
    return tape
