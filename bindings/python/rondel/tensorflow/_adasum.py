"""The wrapper with op=Adasum for the optimizers of TensorFlow 1.

Each rank steps by itself, and the changes of the weights are combined. It keeps nothing of the
engine between steps.
"""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from rondel._gradient_options import check_adasum_compression
from rondel._lifecycle.generations import is_elastic
from rondel.tensorflow._calls.call import Tensor
from rondel.tensorflow._calls.hidden_variables import clear_for_each_engine, hidden_zeros
from rondel.tensorflow._calls.tracing import unconverted
from rondel.tensorflow._gradients.reducer import GradientReducer, unzip
from rondel.tensorflow._gradients.variable_state import is_shared
from rondel.tensorflow._version1 import Wrapper, tensors_in

v1 = tf.compat.v1


class _Interval:
    """The local steps since some weights were last combined."""

    def __init__(self, weights: list[Any]) -> None:
        self.starts = [hidden_zeros("adasum_start", x.shape, x.dtype.base_dtype) for x in weights]
        self._steps = hidden_zeros("adasum_steps", [], tf.int64)
        if is_elastic():  # Each generation's ranks start from the same weights.
            clear_for_each_engine(self._steps)

    def count_step(self) -> Tensor:
        """Count a step, and return how many came before it."""
        if v1.executing_eagerly_outside_functions():
            return self._steps.assign_add(1) - 1
        steps = self._steps
        before = tf.cond(steps.is_initialized(), steps.read_value, lambda: tf.zeros([], tf.int64))
        return steps.assign(before + 1) - 1


class AdasumOptimizer(Wrapper):
    """As in Horovod, `passes` local steps are combined at once."""

    def __init__(
        self,
        optimizer: Any,
        use_locking: bool,
        reducer: GradientReducer,
        passes: int,
        check_replicas: bool,
    ) -> None:
        check_adasum_compression(reducer.options.compression)
        super().__init__(optimizer, use_locking, reducer, passes, check_replicas)
        self._intervals: dict[tuple[int, ...], _Interval] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what belongs to one graph, since Estimators copy an optimizer for each."""
        return vars(self) | {"_intervals": {}}

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        return self._optimizer.compute_gradients(*args, **kwargs)

    def _begin(self, weights: list[Any], starts: list[Any], global_step: Any) -> Any:
        with tf.control_dependencies(self._check([None] * len(weights), weights, global_step)):
            copies = [x.read_value() for x in weights]
            # The update of a reference variable would change what was read.
            if not v1.executing_eagerly_outside_functions():
                copies = [tf.raw_ops.DeepCopy(x=x) for x in copies]
            return tf.group([x.assign(copy) for x, copy in zip(starts, copies, strict=True)])

    def _end(self, weights: list[Any], starts: list[Any], steps: Tensor) -> Any:
        values = [x.read_value() for x in weights]

        def combined() -> list[Tensor]:
            before = [x.read_value() for x in starts]
            changes = self._reducer(map(tf.subtract, values, before), weights)
            return list(map(tf.add, before, changes))

        # A reference variable cannot be assigned in a branch.
        results = self._at(steps, self._per_step - 1, combined, lambda: values)
        return tf.group(list(map(v1.assign, weights, results)))

    def _at(self, steps: Tensor, position: int, work: Any, otherwise: Any = tf.no_op) -> Any:
        """Do some work in one step of each interval."""
        if self._per_step == 1:
            return work()
        return v1.cond(tf.equal(steps % self._per_step, position), work, otherwise, strict=True)

    @unconverted
    def apply_gradients(
        self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None
    ) -> Any:
        """A variable whose gradient is None on this rank still gets the other ranks' changes."""
        pairs = list(grads_and_vars)
        gradients, variables = unzip(pairs)
        local = self._reducer.which_local(variables)
        weights = [x for x, is_local in zip(variables, local, strict=True) if not is_local]
        if not (weights and is_shared(self._reducer.process_set)):
            return self._optimizer.apply_gradients(pairs, global_step, name)
        key = tuple(map(id, weights))
        if key not in self._intervals:
            self._intervals[key] = _Interval(weights)
        starts = self._intervals[key].starts
        # A step that fails before it has its gradients, as at the end of the data, must not count.
        with tf.control_dependencies(tensors_in(gradients)):
            steps = self._intervals[key].count_step()
            begun = self._at(steps, 0, lambda: self._begin(weights, starts, global_step))
        with tf.control_dependencies([] if begun is None else [begun]):
            applied = self._optimizer.apply_gradients(pairs, global_step, name)
        with tf.control_dependencies([] if applied is None else [applied]):
            return self._end(weights, starts, steps)
