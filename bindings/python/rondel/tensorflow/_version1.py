"""The wrapper for the optimizers of TensorFlow 1."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from rondel.tensorflow._calls.call import Tensor
from rondel.tensorflow._gradients.accumulation import Accumulator, divided
from rondel.tensorflow._gradients.reduce_once import choose, reduce_once
from rondel.tensorflow._gradients.reducer import GradientReducer, unzip
from rondel.tensorflow._gradients.replicas import check_if_due

v1 = tf.compat.v1

Pairs = list[tuple[Any, Any]]


def tensors_in(gradients: Iterable[Any]) -> list[Tensor]:
    present = [gradient for gradient in gradients if gradient is not None]
    return list(filter(tf.is_tensor, tf.nest.flatten(present, expand_composites=True)))


class Wrapper(v1.train.Optimizer):  # type: ignore[misc,name-defined]
    """What the wrappers share, whether they combine gradients or changes of the weights."""

    def __init__(
        self,
        optimizer: Any,
        use_locking: bool,
        reducer: GradientReducer,
        passes: int,
        check_replicas: bool,
    ) -> None:
        super().__init__(use_locking, reducer.name)
        self._optimizer = optimizer
        self._reducer = reducer
        self._per_step = passes
        self._check_replicas = check_replicas
        self._track_trackable(optimizer, "optimizer")

    def register_local_var(self, var: Any) -> None:
        """Leave this variable to each rank alone."""
        self._reducer.register_local(var)

    def _check(self, gradients: list[Any], variables: list[Any], global_step: Any) -> list[Any]:
        """Return the op that checks the ranks' weights, if any, for a step to depend on."""
        if not self._check_replicas:
            return []
        step = None if global_step is None else lambda: global_step
        checked = check_if_due(gradients, variables, self._reducer.process_set, step)
        return [] if checked is None else [checked]

    def get_slot(self, *args: Any, **kwargs: Any) -> Any:
        return self._optimizer.get_slot(*args, **kwargs)

    def get_slot_names(self) -> Any:
        return self._optimizer.get_slot_names()

    def variables(self) -> Any:
        return self._optimizer.variables()


class Version1Optimizer(Wrapper):
    def __init__(
        self,
        optimizer: Any,
        use_locking: bool,
        reducer: GradientReducer,
        passes: int,
        divisor: int,
        check_replicas: bool,
    ) -> None:
        super().__init__(optimizer, use_locking, reducer, passes, check_replicas)
        self._divisor = divisor
        self._accumulators: dict[tuple[int, ...], Accumulator] = {}
        self._is_last: dict[int, Tensor] = {}  # By variable, until the pass is applied.

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what belongs to one graph, since Estimators copy an optimizer for each."""
        return vars(self) | {"_accumulators": {}, "_is_last": {}}

    def _add_pass(self, gradients: list[Any], variables: list[Any]) -> list[Any]:
        """Give the reduced sums on a last pass, and the sums so far on the others."""
        key = tuple(map(id, variables))
        if key not in self._accumulators:
            self._accumulators[key] = Accumulator(
                variables, self._per_step, self._reducer.options.sparse_as_dense
            )
        totals, is_last = self._accumulators[key].add(gradients)
        self._is_last.update(dict.fromkeys(key, is_last))

        def reduce() -> list[Any]:
            return reduce_once(self._reducer, divided(totals, self._divisor), variables)

        return choose(is_last, reduce, totals)

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Pairs:
        gradients, variables = unzip(self._optimizer.compute_gradients(*args, **kwargs))
        exchange = self._reducer.reduce_early if self._per_step == 1 else self._add_pass
        return list(zip(exchange(gradients, variables), variables, strict=True))

    def _apply(self, pairs: Pairs, global_step: Any, name: str | None) -> Any:
        gradients, variables = unzip(pairs)
        checked = self._check(gradients, variables, global_step)
        with tf.control_dependencies(checked):
            return self._optimizer.apply_gradients(pairs, global_step, name)

    def apply_gradients(
        self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None
    ) -> Any:
        """Gradients from elsewhere are reduced here. `global_step` counts backward passes."""
        pairs = list(grads_and_vars)
        gradients, variables = unzip(pairs)
        if self._per_step == 1:
            gradients = reduce_once(self._reducer, gradients, variables)
            return self._apply(list(zip(gradients, variables, strict=True)), global_step, name)
        if id(variables[0]) not in self._is_last:
            pairs = list(zip(self._add_pass(gradients, variables), variables, strict=True))
        is_last, *_ = [self._is_last.pop(id(variable), None) for variable in variables]

        def skip() -> Any:
            return tf.group([] if global_step is None else [global_step.assign_add(1)])

        # A pass that applies nothing must still add its gradients.
        with tf.control_dependencies(tensors_in(gradient for gradient, _ in pairs)):
            return v1.cond(
                tf.identity(is_last), lambda: tf.group(self._apply(pairs, global_step, name)), skip
            )
