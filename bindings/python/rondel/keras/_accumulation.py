"""Summing gradients on one rank, for `backward_passes_per_step`."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf


def _zeros(shape: Any, dtype: Any) -> Any:
    with tf.init_scope():
        return tf.Variable(tf.zeros(shape, dtype), trainable=False)


class Accumulator:
    """The sums for one list of variables. They differ between ranks, so they are never saved."""

    def __init__(self, variables: Sequence[Any], passes: int, average: bool) -> None:
        self._variables = variables
        self._passes = passes
        self._divisor = passes if average else 1
        self._count = _zeros((), tf.int64)
        # None for a variable that has never had a gradient.
        self._sums: list[Any] = [None] * len(variables)

    def add(
        self, gradients: Sequence[Any], step: Callable[[list[Any]], Any], skip: Callable[[], None]
    ) -> None:
        """Add one pass. The last of a round hands the sums to `step`, and others call `skip`."""
        for index, gradient in enumerate(gradients):
            if gradient is not None:
                self._add_one(index, gradient)

        def finish_round() -> None:
            step([None if total is None else total / self._divisor for total in self._sums])
            for total in self._sums:
                if total is not None:
                    total.assign(tf.zeros_like(total))

        tf.cond(self._count.assign_add(1) % self._passes == 0, finish_round, skip)

    def _add_one(self, index: int, gradient: Any) -> None:
        if self._sums[index] is None:
            variable = self._variables[index]
            self._sums[index] = _zeros(variable.shape, variable.dtype)
        self._sums[index].assign_add(tf.convert_to_tensor(gradient))
