"""What Rondel has learnt about each variable and gradient from the calls that it was part of."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from rondel._process_set import ProcessSet, global_process_set

_RECORD = "_rondel_replication"
_REDUCED = "_rondel_reduced_over"

# The ranks that train together. While `fit` runs, they are those of the model's optimizer.
training_set = ContextVar("training_set", default=global_process_set)


@dataclass
class Replication:
    is_local: bool = False  # the user has said that each rank has its own
    is_trained: bool = False  # by a distributed optimizer
    is_trained_alone: bool = False  # by a LocalOptimizer, or outside a process set
    reduced_over: ProcessSet | None = None  # before an optimizer saw the gradient, as by a tape
    is_checked: bool = True  # as that tape was told
    has_sparse_gradient: bool = False
    most_rows: int = 0  # in a sparse gradient that has been traced
    updates: dict[int, Any] | None = None  # by process set, if it is an optimizer's first variable

    def is_accounted_for(self) -> bool:
        """Whether it is known who checks its replicas, or that nobody should."""
        return self.is_local or self.is_trained or self.is_trained_alone or bool(self.reduced_over)


def is_shared(process_set: ProcessSet) -> bool:
    """Whether this rank is in the set, and trains together with others there."""
    return bool(process_set.included() and process_set.size() != 1)


def unwrapped(variable: Any) -> Any:
    """The tf.Variable inside one of Keras 3."""
    return getattr(variable, "_value", variable)


def replication_of(variable: Any) -> Replication:
    """It lasts as long as the variable. Nothing is remembered of a tensor."""
    variable = unwrapped(variable)
    if not isinstance(variable, tf.Variable):
        return Replication()
    if _RECORD not in vars(variable):
        vars(variable)[_RECORD] = Replication()
    record: Replication = vars(variable)[_RECORD]
    return record


def mark_reduced(tensors: list[Any], process_set_id: int) -> list[Any]:
    for tensor in tensors:
        if isinstance(tensor, tf.Tensor | tf.IndexedSlices):
            setattr(tensor, _REDUCED, process_set_id)
    return tensors


def reduced_over(tensor: Any) -> int | None:
    """The id of the process set whose reduction gave this very tensor."""
    return getattr(tensor, _REDUCED, None)


def name_of(variable: Any) -> str:
    return str(getattr(variable, "path", None) or variable.name)
