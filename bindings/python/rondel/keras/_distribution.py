"""What happens to gradients between the backward pass and the optimizer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from rondel.keras import _compat, _session
from rondel.keras._accumulation import Accumulator
from rondel.tensorflow._gradients import GradientReducer


def _values(gradient: Any) -> Any:
    return gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient


def _spoil(gradient: Any, spoiled: Any) -> Any:
    """The gradient, or NaNs in its place."""
    values = _values(gradient)
    values = tf.where(spoiled, tf.constant(float("nan"), values.dtype), values)
    if isinstance(gradient, tf.IndexedSlices):
        return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
    return values


class Distribution:
    """Rondel's part of one optimizer."""

    def __init__(self, reducer: GradientReducer, passes: int, average_passes: bool) -> None:
        self._reducer = reducer
        self._passes = passes
        self._average_passes = average_passes
        self._accumulators: dict[tuple[int, ...], Accumulator] = {}
        self.local_variables: list[Any] = []
        self.local_layers: Sequence[Any] = ()
        self.is_handed_over = False
        # For the Horovod package, which follows Horovod in these.
        self.counts_passes = False  # in `iterations`, and not only updates
        self.reduces = True

    @contextmanager
    def handed_over(self) -> Iterator[None]:
        """Keras has gradients that have been through here, and may pass them to other hooks."""
        self.is_handed_over = True
        try:
            yield
        finally:
            self.is_handed_over = False

    def local_weights(self) -> list[Any]:
        """Layers are asked each time, since they may not have been built when they were given."""
        of_layers = [weight for layer in self.local_layers for weight in _compat.weights_of(layer)]
        return self.local_variables + of_layers

    def reduce(self, optimizer: Any, gradients: Sequence[Any], variables: Sequence[Any]) -> Any:
        local = self.local_weights()
        for variable, known in zip(local, self._reducer.which_local(local), strict=True):
            if not known:
                self._reducer.register_local(variable)
        if local and _compat.innermost(optimizer).global_clipnorm:
            raise ValueError(
                "global_clipnorm cannot be used with local variables: each rank would clip the "
                "shared gradients by another factor. Use clipnorm or clipvalue"
            )
        if local and isinstance(optimizer, _compat.LossScaleOptimizer):
            gradients = self._share_overflow(gradients)
        return self._reducer(list(gradients), list(variables))

    @staticmethod
    def _share_overflow(gradients: Sequence[Any]) -> list[Any]:
        """An overflow in a gradient that stays here must still make all ranks skip the step."""
        finite = [tf.reduce_all(tf.math.is_finite(_values(g))) for g in gradients if g is not None]
        overflow = tf.logical_not(tf.reduce_all(finite))
        return [None if g is None else _spoil(g, overflow) for g in gradients]

    def step(
        self,
        optimizer: Any,
        gradients: Sequence[Any],
        variables: Sequence[Any],
        update: Callable[[Sequence[Any]], Any],
        reduce: bool = True,
    ) -> Any:
        """Take one pass's gradients, and call `update` if an update is due.

        `optimizer` is the outermost one. Loss scaling must see reduced gradients, or a rank that
        overflows would skip the step alone. It also must see only whole rounds of passes, so that
        the scale is the same for all terms of a sum.
        """

        def finish(gradients: Sequence[Any]) -> Any:
            if reduce and self.reduces:
                gradients = self.reduce(optimizer, gradients, variables)
            with self.handed_over():
                return update(gradients)

        def count_pass() -> None:
            if self.counts_passes:
                _compat.count_step(optimizer)

        if self._passes == 1:
            return finish(gradients)
        _compat.build(optimizer, variables)
        self._accumulator(variables).add(gradients, finish, count_pass)
        return optimizer.iterations

    def _accumulator(self, variables: Sequence[Any]) -> Accumulator:
        if _session.in_use():
            raise NotImplementedError(
                "backward_passes_per_step needs eager execution or tf.function with a Keras "
                "optimizer: in a TensorFlow 1 graph, use a tf.compat.v1.train optimizer"
            )
        key = tuple(map(id, variables))
        if key not in self._accumulators:
            self._accumulators[key] = Accumulator(variables, self._passes, self._average_passes)
        return self._accumulators[key]
