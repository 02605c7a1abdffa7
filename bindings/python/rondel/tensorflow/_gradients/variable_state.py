"""What Rondel records about each variable and gradient, such as who reduces and checks it."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from rondel._lifecycle.generations import is_elastic
from rondel._process_set import ProcessSet, global_process_set
from rondel.tensorflow._calls.retracing import assumed

_RECORD = "_rondel_state"
_REDUCED = "_rondel_reduced_over"

# These ranks train together. While `fit` runs, they are those of the model's optimizer.
training_set = ContextVar("training_set", default=global_process_set)


@dataclass
class VariableState:
    is_local: bool = False  # The user has said that each rank has its own.
    is_trained: bool = False  # A distributed optimizer trains it.
    is_trained_alone: bool = False  # A LocalOptimizer trains it, or a rank outside the set.
    reduced_over: ProcessSet | None = None  # A tape or the like reduces its gradient early.
    is_checked: bool = True  # This is that tape's `check_replicas`.
    has_sparse_gradient: bool = False
    most_rows: int = 0  # The most rows of any sparse gradient traced so far.
    updates: dict[int, Any] | None = None  # An optimizer's first variable counts updates by set.
    residuals: dict[int, Any] = field(default_factory=dict)  # Error feedback has one for each set.

    def is_accounted_for(self) -> bool:
        """Whether an optimizer or a tape checks this variable, or it needs no check."""
        return self.is_local or self.is_trained or self.is_trained_alone or bool(self.reduced_over)


def _is_shared(process_set: ProcessSet) -> bool:
    return bool(process_set.included() and (process_set.size() != 1 or is_elastic()))


def is_shared(process_set: ProcessSet) -> bool:
    """Whether this rank is in the set, and trains together with others there, or may do so later.

    So in an elastic job one graph serves any number of ranks.
    """
    return assumed(_is_shared, process_set)


def unwrapped(variable: Any) -> Any:
    """Return the tf.Variable inside a variable of Keras 3."""
    return getattr(variable, "_value", variable)


def state_of(variable: Any) -> VariableState:
    """Return the record that is kept on a variable. A tensor gets a new record each time."""
    variable = unwrapped(variable)
    if not isinstance(variable, tf.Variable):
        return VariableState()
    if _RECORD not in vars(variable):
        vars(variable)[_RECORD] = VariableState()
    record: VariableState = vars(variable)[_RECORD]
    return record


def mark_reduced(tensors: list[Any], process_set_id: int) -> list[Any]:
    for tensor in tensors:
        if isinstance(tensor, tf.Tensor | tf.IndexedSlices):
            setattr(tensor, _REDUCED, process_set_id)
    return tensors


def reduced_over(tensor: Any) -> int | None:
    """Return the id of the process set whose reduction gave this very tensor, or None."""
    return getattr(tensor, _REDUCED, None)


def name_of(variable: Any) -> str:
    return str(getattr(variable, "path", None) or variable.name)
