"""Copy the values of variables to NumPy and back, eagerly or in a TensorFlow 1 session."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rondel._arrays import Array


def read(variables: Sequence[Any], session: Any) -> list[Array]:
    if session is not None:
        return [np.array(value) for value in session.run(list(variables))]
    return [np.asarray(variable.numpy()) for variable in variables]


def check_fit(variables: Sequence[Any], values: Sequence[Array], owner: str) -> None:
    """Raise unless these values, from a commit or another rank, suit the variables."""
    if len(values) != len(variables):
        raise ValueError(
            f"the saved {owner} has {len(values)} variables, but this one has {len(variables)}: "
            "create all variables before the state, as one training step does"
        )
    for variable, value in zip(variables, values, strict=True):
        shape = variable.shape
        fits = shape.is_compatible_with if hasattr(shape, "rank") else tuple(shape).__eq__
        if not fits(value.shape):
            name = getattr(variable, "path", variable.name)
            raise ValueError(f'"{name}" has the shape {shape}, but was saved with {value.shape}')


def write(variables: Sequence[Any], values: Sequence[Array], session: Any) -> None:
    """A variable gets a copy, since TensorFlow may otherwise share an array's memory."""
    pairs = list(zip(variables, map(np.array, values), strict=True))
    if session is not None:  # Feeding the initializers adds no op to the graph.
        feeds = {variable.initializer.inputs[1]: value for variable, value in pairs}
        session.run([variable.initializer for variable in variables], feeds)
        return
    for variable, value in pairs:
        variable.assign(value)
