"""Making a Keras optimizer distributed."""

from collections.abc import Iterable, Mapping
from typing import Any

from rondel._basics import Average, ProcessSet, global_process_set
from rondel._gradient_options import checked_passes
from rondel.keras import _compat, _hooks
from rondel.keras._backend import KERAS_3, keras
from rondel.keras._distribution import Distribution
from rondel.tensorflow import Compression
from rondel.tensorflow._gradients import GradientReducer, checked_layers


def _check_optimizer(optimizer: Any) -> None:
    if not _compat.is_optimizer(optimizer):
        kind = type(optimizer)
        raise ValueError(
            f"expected an optimizer of {keras.__name__} {3 if KERAS_3 else 2}, not "
            f"{kind.__module__}.{kind.__name__}. Rondel uses tf_keras if TF_USE_LEGACY_KERAS=1 is "
            "set, and keras otherwise"
        )
    if _hooks.distribution_of(optimizer):
        raise ValueError(
            "this optimizer is distributed already: DistributedOptimizer and load_model change it "
            "in place, so make a new optimizer for each call"
        )


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = Average,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> Any:
    """Make `optimizer` reduce gradients across ranks before it does anything else, and return it.

    The optimizer is changed in place and keeps its state. Call this before `compile`.
    """
    _check_optimizer(optimizer)
    passes = checked_passes(backward_passes_per_step)
    reducer = GradientReducer(
        name=name or f"Distributed{type(_compat.innermost(optimizer)).__name__}",
        device_dense=device_dense,
        device_sparse=device_sparse,
        compression=compression,
        sparse_as_dense=sparse_as_dense,
        op=op,
        gradient_predivide_factor=gradient_predivide_factor,
        num_groups=num_groups,
        groups=groups,
        process_set=process_set,
        scale_local_gradients=scale_local_gradients,
    )
    _hooks.attach(optimizer, Distribution(reducer, passes, average_aggregated_gradients))
    return optimizer


def PartialDistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = Average,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    local_layers: Any = None,
    scale_local_gradients: bool = True,
) -> Any:
    """As DistributedOptimizer, but the weights of `local_layers` are each rank's own."""
    layers = checked_layers(local_layers)
    DistributedOptimizer(
        optimizer,
        name,
        device_dense,
        device_sparse,
        compression=compression,
        sparse_as_dense=sparse_as_dense,
        gradient_predivide_factor=gradient_predivide_factor,
        op=op,
        groups=groups,
        process_set=process_set,
        scale_local_gradients=scale_local_gradients,
    )
    _hooks.require_distribution(optimizer).local_layers = layers
    return optimizer


def load_model(
    filepath: Any,
    custom_optimizers: Iterable[type] | None = None,
    custom_objects: Mapping[str, Any] | None = None,
    compression: Any = Compression.none,
    legacy_opts: bool = False,
    **options: Any,
) -> Any:
    """Load a model with its optimizer's state, and make that optimizer distributed.

    A file holds none of DistributedOptimizer's arguments: pass them again as `options`. It does say
    whether the optimizer is a legacy one, so `legacy_opts` is not needed.
    """
    objects = {kind.__name__: kind for kind in custom_optimizers or ()} | dict(custom_objects or {})
    model = keras.models.load_model(filepath, custom_objects=objects)
    for optimizer in _compat.optimizers_of(model):
        DistributedOptimizer(optimizer, compression=compression, **options)
    return model
