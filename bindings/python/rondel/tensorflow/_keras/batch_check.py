"""Check the ranks' weights between the batches of `fit`, which costs the step's graph nothing."""

from typing import Any

import rondel
from rondel import _replicas
from rondel._newcomers import is_waiting
from rondel.tensorflow._gradients.replicas import period_of
from rondel.tensorflow._gradients.variable_state import is_shared, name_of, state_of
from rondel.tensorflow._keras import compat, session
from rondel.tensorflow._keras.distribution import active_distribution_of


def compare(weights: list[Any], process_set: rondel.ProcessSet, step: int, cause: str) -> None:
    replicas = [_replicas.replica_of(name_of(x), session.value_of(x)) for x in weights]
    _replicas.compare(replicas, None, process_set, step, cause)


class BatchCheck:
    """Checks the weights of the distributed optimizers that a model holds."""

    def __init__(self, optimizers: list[Any]) -> None:
        self._has_agreed = False
        self._optimizers = [
            (optimizer, distribution)
            for optimizer in optimizers
            if (distribution := active_distribution_of(optimizer))
            and distribution.options.check_replicas
            and is_shared(distribution.options.process_set)
        ]

    def covers(self, distribution: object) -> bool:
        return any(distribution is ours for _, ours in self._optimizers)

    def _agree_on_counts(self) -> None:
        """Take the lowest count, since a rank may have joined or loaded a model alone."""
        for _, each in self._optimizers:
            process_set = each.options.process_set
            each.batches = int(
                rondel.allreduce(
                    each.batches, name="check_replicas", op=rondel.Min, process_set=process_set
                )
            )
        self._has_agreed = True

    def after_batch(self) -> None:
        if is_waiting():
            return
        if not self._has_agreed:
            self._agree_on_counts()
        for optimizer, distribution in self._optimizers:
            options = distribution.options
            distribution.batches += 1
            updates, passes = divmod(distribution.batches, options.backward_passes_per_step)
            # A script may broadcast once its first update is over.
            if passes or updates < 2 or not _replicas.is_due(updates):
                continue
            weights = [x for x in distribution.variables() if not state_of(x).is_local]
            if _replicas.is_due(updates, period_of(weights)):
                step = int(session.value_of(compat.step_counter(optimizer)))
                compare(weights, options.process_set, step, _replicas.cause_after(updates - 1))
