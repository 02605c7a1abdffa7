"""Stop an optimizer that is not distributed from training weights that the ranks share."""

from collections.abc import Sequence
from typing import Any

from rondel._placement import is_initialized
from rondel._process_set import global_process_set
from rondel.tensorflow._gradients.replicas import check_if_due
from rondel.tensorflow._gradients.variable_state import is_shared, name_of, reduced_over, state_of
from rondel.tensorflow._keras import compat
from rondel.tensorflow._keras.distribution import distribution_of
from rondel.tensorflow._keras.options import SUFFIX

IS_LOCAL = "_rondel_is_local"
HAS_REPLACED = "_rondel_has_replaced"  # It replaced a distributed one in `compile`.

REMEDY = (
    "Pass the optimizer to DistributedOptimizer, or to LocalOptimizer if each rank is meant to "
    "train by itself"
)


def _cause(optimizer: Any, variable: Any) -> str | None:
    if state_of(variable).is_trained:
        return f'a distributed optimizer has trained "{name_of(variable)}"'
    if getattr(optimizer, HAS_REPLACED, False):
        return "it has replaced a distributed one in compile()"
    if SUFFIX.search(getattr(optimizer, "name", None) or optimizer._name):
        return "it was saved as a distributed one, and loaded before rondel.keras was imported"
    return None


def _wraps_distributed(optimizer: Any) -> bool:
    """This walks all of the optimizer's attributes, so it is asked last."""
    return any(map(distribution_of, compat.optimizers_held_by(optimizer)))


def before_plain_update(optimizer: Any, gradients: Sequence[Any], variables: Sequence[Any]) -> Any:
    """Raise if ranks would drift apart. If a tape reduces, return the check of the weights."""
    if getattr(optimizer, IS_LOCAL, False):
        for variable in variables:
            state_of(variable).is_trained_alone = True
        return None
    if not is_initialized() or not is_shared(global_process_set):
        return None
    taped = []
    for gradient, variable in zip(gradients, variables, strict=True):
        record = state_of(variable)
        if record.reduced_over:
            taped += [(gradient, variable, record.reduced_over)] * record.is_checked
        elif gradient is None or record.is_local or reduced_over(gradient) is not None:
            continue
        elif cause := _cause(optimizer, variable):
            if _wraps_distributed(optimizer):
                return None
            raise ValueError(
                f"this {type(optimizer).__name__} optimizer is not distributed, but {cause}, so "
                f"the ranks would drift apart. {REMEDY}"
            )
    if not taped or any(process_set is not taped[0][2] for *_, process_set in taped):
        return None
    if _wraps_distributed(optimizer):
        return None
    gradients, variables, (process_set, *_) = zip(*taped, strict=True)
    return check_if_due(gradients, variables, process_set, compat.step_of(optimizer))
