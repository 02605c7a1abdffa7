"""The wrapper for the optimizers of TensorFlow 1."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from rondel.tensorflow._call import Tensor
from rondel.tensorflow._gradients import GradientReducer

v1 = tf.compat.v1


def _local_variable(name: str, initial_value: Tensor) -> Any:
    """It differs by rank, so it is neither saved nor broadcast."""
    collections = [v1.GraphKeys.LOCAL_VARIABLES]
    return v1.Variable(initial_value, False, collections, name=name, use_resource=True)


class Passes:
    """Adds up gradients, and reduces them on the last backward pass of each step."""

    def __init__(self, per_step: int, average: bool) -> None:
        self.per_step = per_step
        self._divisor = per_step if average else 1
        self._count: Any = None
        self._sums: dict[Any, Any] = {}
        self.is_last: Tensor | None = None  # of the pass that was added most recently

    def _sum_for(self, variable: Any) -> Any:
        if variable.ref() not in self._sums:
            with tf.init_scope():
                zeros = tf.zeros(variable.shape, variable.dtype.base_dtype)
                self._sums[variable.ref()] = _local_variable("gradient_sum", zeros)
        return self._sums[variable.ref()]

    def add(
        self, gradients: list[Any], variables: list[Any], reducer: GradientReducer
    ) -> list[Any]:
        """Give the reduced sums on a last pass, and the sums so far on the others."""
        if self._count is None:
            with tf.init_scope():
                self._count = _local_variable("passes", tf.zeros([], tf.int64))
        places = [i for i, gradient in enumerate(gradients) if gradient is not None]
        sums = [self._sum_for(variables[i]) for i in places]
        totals = [x + tf.convert_to_tensor(gradients[i]) for x, i in zip(sums, places, strict=True)]
        self.is_last = tf.equal(self._count.assign_add(1) % self.per_step, 0)
        kept = [tf.where(self.is_last, tf.zeros_like(total), total) for total in totals]

        def reduce() -> list[Tensor]:
            return reducer([x / self._divisor for x in totals], [variables[i] for i in places])

        with tf.control_dependencies([x.assign(y) for x, y in zip(sums, kept, strict=True)]):
            results = v1.cond(self.is_last, reduce, lambda: totals, strict=True)
            found = {i: tf.identity(result) for i, result in zip(places, results, strict=True)}
        return [found.get(i) for i in range(len(gradients))]


class Version1Optimizer(v1.train.Optimizer):  # type: ignore[misc,name-defined]
    def __init__(
        self,
        optimizer: Any,
        name: str,
        use_locking: bool,
        reducer: GradientReducer,
        passes: Passes,
    ) -> None:
        super().__init__(use_locking, name)
        self._optimizer = optimizer
        self._reducer = reducer
        self._passes = passes
        self._track_trackable(optimizer, "optimizer")

    def register_local_var(self, var: Any) -> None:
        """Leave this variable's gradient unreduced."""
        self._reducer.register_local(var)

    def compute_gradients(self, *args: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
        pairs = self._optimizer.compute_gradients(*args, **kwargs)
        gradients, variables = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        if self._passes.per_step == 1:
            gradients = self._reducer(gradients, variables)
        else:
            gradients = self._passes.add(gradients, variables, self._reducer)
        return list(zip(gradients, variables, strict=True))

    def apply_gradients(
        self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None
    ) -> Any:
        """`global_step` counts backward passes."""
        pairs = list(grads_and_vars)
        if self._passes.is_last is None:
            return self._optimizer.apply_gradients(pairs, global_step, name)

        def apply() -> Any:
            return tf.group(self._optimizer.apply_gradients(pairs, global_step, name))

        def skip() -> Any:
            return tf.group([] if global_step is None else [global_step.assign_add(1)])

        # A pass that applies nothing must still add its gradients.
        with tf.control_dependencies([gradient for gradient, _ in pairs if gradient is not None]):
            return v1.cond(tf.identity(self._passes.is_last), apply, skip)

    def get_slot(self, *args: Any, **kwargs: Any) -> Any:
        return self._optimizer.get_slot(*args, **kwargs)

    def get_slot_names(self) -> Any:
        return self._optimizer.get_slot_names()

    def variables(self) -> Any:
        return self._optimizer.variables()
