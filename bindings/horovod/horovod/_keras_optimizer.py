"""Keras optimizers as Horovod distributes them."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

from rondel.keras import _compat, _hooks
from rondel.keras._backend import KERAS_3
from rondel.tensorflow import Average
from rondel.tensorflow._tracing import unconverted

Function = Callable[..., Any]

COMPUTING = ("compute_gradients", "_compute_gradients", "get_gradients")


def run_first(optimizer: Any, name: str, action: Callable[[], None]) -> None:
    method = getattr(optimizer, name)

    @functools.wraps(method)
    def both(*args: Any, **kwargs: Any) -> Any:
        action()
        return method(*args, **kwargs)

    vars(optimizer)[name] = unconverted(both)


def reduce_only_own_gradients(optimizer: Any) -> None:
    """Horovod reduces as an optimizer computes gradients, and takes any others as reduced."""
    distribution = _hooks.require_distribution(optimizer)
    distribution.reduces = False

    def warn() -> None:
        if not distribution.reduces:
            warnings.warn(
                "as in Horovod, apply_gradients() on its own does not reduce gradients: they must "
                "come from a DistributedGradientTape, or each rank trains alone",
                stacklevel=1,
            )

    inner = _compat.innermost(optimizer)
    run_first(inner, "apply_gradients", warn)
    for name in filter(functools.partial(hasattr, inner), COMPUTING):
        run_first(inner, name, lambda: setattr(distribution, "reduces", True))


def imitate_horovod(optimizer: Any) -> None:
    """Keras 3, on which Horovod never ran, has no optimizer that computes gradients."""
    _hooks.require_distribution(optimizer).counts_passes = True
    if not KERAS_3:
        reduce_only_own_gradients(optimizer)


def on_a_copy(distribute: Function) -> Function:
    """The optimizer that is given stays as it is, and can be given again."""

    @functools.wraps(distribute, assigned=("__name__",))
    def wrapper(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """A new optimizer with the same configuration, which reduces gradients across ranks."""
        if not _compat.is_optimizer(optimizer):
            return distribute(optimizer, *args, **kwargs)
        new = type(optimizer).from_config(optimizer.get_config())
        call = inspect.signature(distribute).bind(new, *args, **kwargs)
        if call.arguments.get("op", Average) != Average:
            call.arguments.pop("gradient_predivide_factor", None)  # which Horovod then ignores
        imitate_horovod(distribute(*call.args, **call.kwargs))
        return new

    return wrapper
