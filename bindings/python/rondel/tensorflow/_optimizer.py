"""DistributedOptimizer, which takes an optimizer of TensorFlow 1 or of Keras."""

from typing import Any

import tensorflow as tf

from rondel._gradient_options import checked_groups, checked_passes
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Adasum, Average, Compressor
from rondel.tensorflow._adasum import AdasumOptimizer
from rondel.tensorflow._compression import Compression
from rondel.tensorflow._gradients.reducer import GradientReducer, ReducerOptions
from rondel.tensorflow._version1 import Version1Optimizer


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    use_locking: bool = False,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    sparse_as_dense: bool = False,
    backward_passes_per_step: int = 1,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
    *,
    check_replicas: bool = True,
) -> Any:
    """An optimizer that reduces gradients across ranks before it applies them."""
    options: dict[str, Any] = {
        "device_dense": device_dense,
        "device_sparse": device_sparse,
        "compression": compression,
        "sparse_as_dense": sparse_as_dense,
        "op": op,
        "gradient_predivide_factor": gradient_predivide_factor,
        "groups": checked_groups(num_groups, groups, stacklevel=3),
        "process_set": process_set,
        "scale_local_gradients": scale_local_gradients,
    }
    if not isinstance(optimizer, tf.compat.v1.train.Optimizer):
        # The import patches Keras, so it waits until a Keras optimizer is given.
        from rondel.tensorflow._keras import optimizer as keras_optimizer

        return keras_optimizer.DistributedOptimizer(
            optimizer,
            name=name,
            backward_passes_per_step=backward_passes_per_step,
            average_aggregated_gradients=average_aggregated_gradients,
            check_replicas=check_replicas,
            **options,
        )
    name = name or f"Distributed{type(optimizer).__name__}"
    reducer = GradientReducer(name, ReducerOptions(**options))
    passes = checked_passes(backward_passes_per_step)
    if op == Adasum:
        if average_aggregated_gradients:
            raise ValueError("op=Adasum applies each pass, so it has no gradients to average")
        return AdasumOptimizer(optimizer, use_locking, reducer, passes, check_replicas)
    divisor = passes if average_aggregated_gradients else 1
    return Version1Optimizer(optimizer, use_locking, reducer, passes, divisor, check_replicas)
