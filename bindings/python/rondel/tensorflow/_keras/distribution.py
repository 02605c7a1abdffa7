"""What happens to gradients between the backward pass and the optimizer."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from rondel._keras_backend import KERAS_3
from rondel._placement import is_initialized
from rondel.tensorflow._calls.dispatch import is_sparse, map_values
from rondel.tensorflow._gradients.accumulation import Passes, divided
from rondel.tensorflow._gradients.reduce_once import reduce_once
from rondel.tensorflow._gradients.reducer import GradientReducer
from rondel.tensorflow._gradients.replicas import check_if_due, note_sparse
from rondel.tensorflow._gradients.variable_state import is_shared, replication_of
from rondel.tensorflow._keras import compat, session
from rondel.tensorflow._keras.options import Options

ATTRIBUTE = "_rondel_distribution"

# Keras has gradients that are reduced, and may pass them to other methods or to inner optimizers.
is_handed_over = ContextVar("is_handed_over", default=False)
# Keras 2 computes gradients that it will itself pass to `apply_gradients`.
is_minimizing = ContextVar("is_minimizing", default=False)
# The BatchCheck of the `fit` or `train_on_batch` that is running.
batch_check: ContextVar[Any] = ContextVar("batch_check", default=None)


@contextmanager
def setting(flag: ContextVar[Any], value: Any) -> Iterator[None]:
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
    """Rondel's part of one optimizer.

    With `as_horovod`, `iterations` and schedules count passes, and on Keras 2 any gradient that is
    given to `apply_gradients` may have been reduced by the user.
    """

    def __init__(self, optimizer: Any, options: Options, is_inherited: bool = False) -> None:
        self.options = options
        self.is_inherited = is_inherited  # from a configuration, so the user may replace it
        self.reducer = GradientReducer(
            name=options.name or f"Distributed{type(compat.innermost(optimizer)).__name__}",
            device_dense=options.device_dense,
            device_sparse=options.device_sparse,
            compression=options.compression,
            sparse_as_dense=options.sparse_as_dense,
            op=options.op,
            gradient_predivide_factor=options.gradient_predivide_factor,
            groups=options.groups,
            process_set=options.process_set,
            scale_local_gradients=options.scale_local_gradients,
        )
        self.batches = 0  # of `fit` and `train_on_batch`
        self._passes: dict[tuple[int, ...], Passes] = {}
        self._variables: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Keras 2 copies an optimizer's attributes, but not the variables that it trains."""
        self.warn_of_pending_passes()
        return vars(self) | {"batches": 0, "_passes": {}, "_variables": {}}

    def variables(self) -> list[Any]:
        """Those that it has been given gradients for."""
        return list(self._variables.values())

    def warn_of_pending_passes(self) -> None:
        """The sums differ between ranks, so the file of one rank cannot hold them."""
        if not tf.executing_eagerly():
            return
        per_step = self.options.backward_passes_per_step
        if pending := max((passes.pending() for passes in self._passes.values()), default=0):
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
        doubt_all = self.options.as_horovod and not KERAS_3 and not is_minimizing.get()
        return reduce_once(self.reducer, gradients, variables, doubt_all)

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
        options = self.options
        per_step = options.backward_passes_per_step
        counts_passes = options.as_horovod and per_step > 1
        shared = is_shared(options.process_set)
        self._variables |= {id(variable): variable for variable in variables}
        self.reducer.mark_local_variables()
        for record in map(replication_of, variables):
            record.is_trained |= shared
            record.is_trained_alone |= not shared

        def finish(gradients: Sequence[Any]) -> Any:
            checked = self._check_weights(optimizer, gradients, variables)
            if reduce:
                gradients = self.reduce(optimizer, gradients, variables)
            with (
                tf.control_dependencies(checked),
                setting(is_handed_over, True),
                compat.counting_updates(optimizer, per_step) if counts_passes else nullcontext(),
            ):
                return update(gradients)

        if per_step == 1:
            return finish(gradients)
        compat.build(optimizer, variables)
        totals, is_last = self._passes_for(variables).add(gradients)

        def finish_round() -> None:
            finish(divided(totals, per_step if options.average_aggregated_gradients else 1))

        def count_pass() -> None:
            if counts_passes:
                compat.step_counter(optimizer).assign_add(1)

        tf.cond(is_last, finish_round, count_pass)
        return optimizer.iterations

    def _check_weights(
        self, optimizer: Any, gradients: Sequence[Any], variables: Sequence[Any]
    ) -> list[Any]:
        """Gives what the update must follow in a TensorFlow 1 graph."""
        if not self.options.check_replicas:
            return []
        if (between_batches := batch_check.get()) and between_batches.covers(self):
            note_sparse(gradients, variables)
            return []
        process_set = self.options.process_set
        checked = check_if_due(gradients, variables, process_set, compat.step_of(optimizer))
        return [checked] if checked is not None and session.in_use() else []

    def _passes_for(self, variables: Sequence[Any]) -> Passes:
        if session.in_use():
            raise NotImplementedError(
                "backward_passes_per_step needs eager execution or tf.function with a Keras "
                "optimizer: in a TensorFlow 1 graph, use a tf.compat.v1.train optimizer"
            )
        key = tuple(map(id, variables))
        if key not in self._passes:
            per_step, dense = self.options.backward_passes_per_step, self.options.sparse_as_dense
            self._passes[key] = Passes(variables, per_step, dense)
        return self._passes[key]


def distribution_of(optimizer: Any) -> Distribution | None:
    return getattr(compat.innermost(optimizer), ATTRIBUTE, None)


def active_distribution_of(optimizer: Any) -> Distribution | None:
    """A model that is loaded in a program which does not start Rondel trains as Keras has it."""
    distribution = distribution_of(optimizer)
    return (
        None
        if distribution and distribution.is_inherited and not is_initialized()
        else distribution
    )
