"""Give Rondel's Keras optimizers the behaviour that they have in Horovod."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

from rondel.tensorflow import Average
from rondel.tensorflow._keras import compat, hooks
from rondel.tensorflow._keras.distribution import distribution_of

Function = Callable[..., Any]


def behave_as_horovod(optimizer: Any) -> None:
    distribution = hooks.require_distribution(optimizer)
    distribution.options = dataclasses.replace(distribution.options, as_horovod=True)


def on_a_copy(distribute: Function) -> Function:
    """Make `distribute` work on a copy, so that the given optimizer can be given again.

    An optimizer that has trained or been restored is changed in place, since a copy would lose its
    state.
    """

    @functools.wraps(distribute, assigned=("__name__",))
    def wrapper(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """An optimizer with the same settings and state, which reduces gradients across ranks."""
        if not compat.is_optimizer(optimizer):
            return distribute(optimizer, *args, **kwargs)
        new = optimizer if compat.has_state(optimizer) else compat.copy_of(optimizer)
        if distribution := distribution_of(new):
            distribution.is_inherited = True
        call = inspect.signature(distribute).bind(new, *args, **kwargs)
        if call.arguments.get("op", Average) != Average:
            call.arguments.pop("gradient_predivide_factor", None)  # Horovod ignores it here.
        behave_as_horovod(distribute(*call.args, **call.kwargs))
        return new

    return wrapper
