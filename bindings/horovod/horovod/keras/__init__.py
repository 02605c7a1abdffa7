"""rondel.keras, with Horovod's behaviour where the two would train differently."""

from typing import Any

import rondel.keras
from horovod._keras import *  # noqa: F403
from horovod._keras_optimizer import on_a_copy
from horovod.keras import callbacks as callbacks
from horovod.keras import elastic as elastic


@on_a_copy
def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = rondel.keras.Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = rondel.Average,
    num_groups: int = 0,
    groups: Any = None,
    **options: Any,
) -> Any:
    first = (name, device_dense, device_sparse, compression, sparse_as_dense)
    options.update(num_groups=num_groups, groups=groups)
    return rondel.keras.DistributedOptimizer(
        optimizer, *first, gradient_predivide_factor, op, **options
    )
