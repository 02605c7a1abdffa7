"""The public functions that make a Keras optimizer distributed, or local."""

from collections.abc import Iterable, Mapping
from typing import Any

from rondel._basics import Adasum, Average, ProcessSet, global_process_set
from rondel._gradient_options import checked_groups, checked_passes
from rondel._keras_backend import KERAS_3, keras
from rondel._reductions import choose_op
from rondel.tensorflow._compression import Compression
from rondel.tensorflow._gradients.reducer import checked_layers
from rondel.tensorflow._keras import compat, guard, hooks
from rondel.tensorflow._keras.distribution import Distribution, distribution_of
from rondel.tensorflow._keras.options import Options


def _check_optimizer(optimizer: Any) -> None:
    if not compat.is_optimizer(optimizer):
        kind = type(optimizer)
        raise ValueError(
            f"expected an optimizer of {keras.__name__} {3 if KERAS_3 else 2}, not "
            f"{kind.__module__}.{kind.__name__}. Rondel uses tf_keras if TF_USE_LEGACY_KERAS=1 is "
            "set, and keras otherwise"
        )
    if (distribution := distribution_of(optimizer)) and not distribution.is_inherited:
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
    *,
    check_replicas: bool = True,
) -> Any:
    """Make `optimizer` reduce gradients across ranks before it does anything else, and return it.

    The optimizer is changed in place and keeps its state. Call this before `compile`.
    """
    _check_optimizer(optimizer)
    if op == Adasum:
        raise ValueError(
            "a Keras optimizer cannot take op=Adasum: give it to DistributedGradientTape, or use "
            "an optimizer of tf.compat.v1.train"
        )
    options = Options(
        name=name,
        device_dense=device_dense,
        device_sparse=device_sparse,
        compression=compression,
        sparse_as_dense=sparse_as_dense,
        gradient_predivide_factor=gradient_predivide_factor,
        op=choose_op(None, op),
        backward_passes_per_step=checked_passes(backward_passes_per_step),
        average_aggregated_gradients=average_aggregated_gradients,
        groups=checked_groups(num_groups, groups, stacklevel=3),
        process_set=process_set,
        scale_local_gradients=scale_local_gradients,
        check_replicas=check_replicas,
    )
    hooks.attach(optimizer, Distribution(optimizer, options))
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
    *,
    check_replicas: bool = True,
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
        check_replicas=check_replicas,
    )
    hooks.require_distribution(optimizer).reducer.local_layers = layers
    return optimizer


def LocalOptimizer(optimizer: Any) -> Any:
    """Say that `optimizer` is meant to train each rank's weights apart, and return it."""
    _check_optimizer(optimizer)
    if distribution_of(optimizer):
        hooks.attach(optimizer, None)
    vars(compat.innermost(optimizer))[guard.IS_LOCAL] = True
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

    `options` are DistributedOptimizer's arguments, in place of those that it was saved with. The
    file says whether the optimizer is a legacy one, so `legacy_opts` is not needed.
    """
    objects = {kind.__name__: kind for kind in custom_optimizers or ()} | dict(custom_objects or {})
    model = keras.models.load_model(filepath, custom_objects=objects)
    if compression is not Compression.none:
        options["compression"] = compression
    for optimizer in compat.optimizers_of(model):
        distribution = distribution_of(optimizer)
        saved = dict(vars(distribution.options if distribution else Options()))
        del saved["missing"], saved["as_horovod"]
        DistributedOptimizer(optimizer, **saved | options)
    return model
