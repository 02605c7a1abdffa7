"""Accumulate and reduce a Keras optimizer's gradients, and check its weights, before an update."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from rondel._keras_backend import KERAS_3
from rondel._placement import is_initialized
from rondel.tensorflow._calls.dispatch import is_sparse, map_values
from rondel.tensorflow._gradients.accumulation import Accumulator, divided
from rondel.tensorflow._gradients.reduce_once import reduce_once
from rondel.tensorflow._gradients.reducer import GradientReducer
from rondel.tensorflow._gradients.replicas import check_if_due, note_sparse
from rondel.tensorflow._gradients.variable_state import is_shared, state_of
from rondel.tensorflow._keras import compat, session
from rondel.tensorflow._keras.options import Options

ATTRIBUTE = "_rondel_distribution"

# This is set while Keras has reduced gradients, which it may pass to other hooked methods.
has_reduced_gradients = ContextVar("is_handed_over", default=False)
# This is set while Keras 2 computes gradients that it will itself pass to `apply_gradients`.
is_minimizing = ContextVar("is_minimizing", default=False)
# This holds the BatchCheck of the `fit` or `train_on_batch` that is running.
batch_check: ContextVar[Any] = ContextVar("batch_check", default=None)


@contextmanager
def set_within(flag: ContextVar[Any], value: Any) -> Iterator[None]:
    before = flag.set(value)
    try:
        yield
    finally:
        flag.reset(before)


def _share_overflow(gradients: Sequence[Any]) -> list[Any]:
    """Make all gradients NaN if a local one overflows, so that every rank skips the step."""
    values = [x.values if is_sparse(x) else x for x in gradients if x is not None]
    finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in values])

    def nan_on_overflow(tensor: Any) -> Any:
        return tf.where(finite, tensor, tf.constant(float("nan"), tensor.dtype))

    return [None if x is None else map_values(nan_on_overflow, x) for x in gradients]


class Distribution:
    """The state that Rondel attaches to one optimizer.

    With `as_horovod`, `iterations` and schedules count passes, and on Keras 2 any gradient that is
    given to `apply_gradients` may have been reduced by the user.
    """

    def __init__(self, optimizer: Any, options: Options, is_inherited: bool = False) -> None:
        self.options = options
        self.is_inherited = is_inherited  # It came from a configuration, and may be replaced.
        name = options.name or f"Distributed{type(compat.innermost(optimizer)).__name__}"
        self.reducer = GradientReducer(name, options)
        self.batches = 0  # of `fit` and `train_on_batch`
        self._accumulators: dict[tuple[int, ...], Accumulator] = {}
        self._variables: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what refers to the model's variables, since Keras 2 does not copy those."""
        self.warn_of_pending_passes()
        return vars(self) | {"batches": 0, "_accumulators": {}, "_variables": {}}

    def variables(self) -> list[Any]:
        """List the variables that the optimizer has been given gradients for."""
        return list(self._variables.values())

    def pending_passes(self) -> int:
        """Count the passes that have been added up but not applied."""
        if not tf.executing_eagerly():
            return 0
        return max((passes.pending() for passes in self._accumulators.values()), default=0)

    def warn_of_pending_passes(self) -> None:
        """Warn that accumulated gradients, which differ between ranks, are not saved."""
        per_step = self.options.backward_passes_per_step
        if pending := self.pending_passes():
            warnings.warn(
                f"{pending} of the {per_step} backward passes of a step have been added up on each "
                "rank but not applied, and what is being saved or copied leaves them out. Save "
                f"after a multiple of {per_step} batches",
                RuntimeWarning,
                stacklevel=1,
            )

    def _check_usable(self, optimizer: Any, variables: Sequence[Any]) -> None:
        if self.options.missing:
            raise ValueError(
                "this optimizer was loaded or copied from a distributed one, whose "
                f"{' and '.join(self.options.missing)} a copy cannot hold: pass it to "
                "DistributedOptimizer again with those arguments"
            )
        if self.reducer.local_variables() and compat.innermost(optimizer).global_clipnorm:
            raise ValueError(
                "global_clipnorm cannot be used with local variables: each rank would clip the "
                "shared gradients by another factor. Use clipnorm or clipvalue"
            )
        if any(getattr(variable, "overwrite_with_gradient", False) for variable in variables):
            raise NotImplementedError(
                "float8 training is not supported: its scales travel as gradients, and their "
                "average over the ranks would be too small"
            )

    def reduce_early(
        self, optimizer: Any, gradients: Sequence[Any], variables: Sequence[Any]
    ) -> Any:
        self._check_usable(optimizer, variables)
        return self.reducer.reduce_early(gradients, variables)

    def reduce(self, optimizer: Any, gradients: Sequence[Any], variables: Sequence[Any]) -> Any:
        self._check_usable(optimizer, variables)
        if self.reducer.local_variables() and isinstance(optimizer, compat.LossScaleOptimizer):
            gradients = _share_overflow(gradients)
        compare_all = self.options.as_horovod and not KERAS_3 and not is_minimizing.get()
        return reduce_once(self.reducer, gradients, variables, compare_all)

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
        overflows would skip the step alone. It also must see only the sum of all passes of a step,
        so that the scale is the same for all terms.
        """
        options = self.options
        per_step = options.backward_passes_per_step
        counts_passes = options.as_horovod and per_step > 1
        shared = is_shared(options.process_set)
        self._variables |= {id(variable): variable for variable in variables}
        self.reducer.mark_local_variables()
        for record in map(state_of, variables):
            record.is_trained |= shared
            record.is_trained_alone |= not shared

        def finish(gradients: Sequence[Any]) -> Any:
            checked = self._check_weights(optimizer, gradients, variables)
            if reduce:
                gradients = self.reduce(optimizer, gradients, variables)
            with (
                tf.control_dependencies(checked),
                set_within(has_reduced_gradients, True),
                compat.counting_updates(optimizer, per_step) if counts_passes else nullcontext(),
            ):
                return update(gradients)

        if per_step == 1:
            return finish(gradients)
        compat.build(optimizer, variables)
        totals, is_last = self._accumulator_for(variables).add(gradients)

        def finish_step() -> None:
            finish(divided(totals, per_step if options.average_aggregated_gradients else 1))

        def count_pass() -> None:
            if counts_passes:
                compat.step_counter(optimizer).assign_add(1)

        tf.cond(is_last, finish_step, count_pass)
        return optimizer.iterations

    def _check_weights(
        self, optimizer: Any, gradients: Sequence[Any], variables: Sequence[Any]
    ) -> list[Any]:
        """Return the ops that the update must wait for in a TensorFlow 1 graph."""
        if not self.options.check_replicas:
            return []
        if (between_batches := batch_check.get()) and between_batches.covers(self):
            note_sparse(gradients, variables)
            return []
        process_set = self.options.process_set
        checked = check_if_due(gradients, variables, process_set, compat.step_of(optimizer))
        return [checked] if checked is not None and session.in_use() else []

    def _accumulator_for(self, variables: Sequence[Any]) -> Accumulator:
        if session.in_use():
            raise NotImplementedError(
                "backward_passes_per_step needs eager execution or tf.function with a Keras "
                "optimizer: in a TensorFlow 1 graph, use a tf.compat.v1.train optimizer"
            )
        key = tuple(map(id, variables))
        if key not in self._accumulators:
            per_step, dense = self.options.backward_passes_per_step, self.options.sparse_as_dense
            self._accumulators[key] = Accumulator(variables, per_step, dense)
        return self._accumulators[key]


def distribution_of(optimizer: Any) -> Distribution | None:
    return getattr(compat.innermost(optimizer), ATTRIBUTE, None)


def active_distribution_of(optimizer: Any) -> Distribution | None:
    """Ignore a loaded optimizer's Distribution in a program that has not called init()."""
    distribution = distribution_of(optimizer)
    return (
        None
        if distribution and distribution.is_inherited and not is_initialized()
        else distribution
    )
