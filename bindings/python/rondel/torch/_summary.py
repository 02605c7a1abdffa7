"""What ranks tell each other in a round, besides which gradients they have."""

from typing import NamedTuple

import numpy as np

from rondel import _arrays
from rondel._core import RondelError
from rondel._process_set import ProcessSet
from rondel._reductions import Sum
from rondel.torch._history import Origin


class Summary(NamedTuple):
    """The ledger's last line, of which each rank learns the highest and the lowest."""

    rounds: int  # since the gradients were last used or cleared
    passes: int  # since the last round
    updates: int
    checks_replicas: int
    has_graph: int
    is_edited: int  # while the gradients were this rank's own
    adds_to_reduced: int
    origin: int


def check_summaries(highest: Summary, lowest: Summary, name: str, members: ProcessSet) -> None:
    """Raise on all ranks if the round's results would not be those of one process."""
    size = members.size() or 1
    if highest.rounds != lowest.rounds:
        raise RondelError(
            f"ranks have reduced gradients from {1 + lowest.rounds} to {1 + highest.rounds} times "
            "since the optimizer's last step() or zero_grad(): all must call backward() as often"
        )
    if highest.origin != lowest.origin or highest.origin == Origin.ANOTHER_RANK:
        raise RondelError(
            "the optimizer was saved between the backward passes of a step, with only one rank's "
            "gradients: let each rank load what it saved itself, call the optimizer's "
            "synchronize() on all ranks before saving, or drop those passes with its zero_grad()"
        )
    if highest.is_edited and size > 1:
        raise RondelError(
            "gradients were changed, as by clipping, while they were still each rank's own, after "
            "fewer passes than backward_passes_per_step or an edit of param_groups: to change the "
            "reduced ones, call the optimizer's synchronize() first"
        )
    if highest.adds_to_reduced and count_active_ranks(name, members) < size:
        raise RondelError(
            "a rank has joined, so each further backward() of a step would shrink the gradients "
            "of those before it: set backward_passes_per_step, or pass op=AverageActive"
        )


def count_active_ranks(name: str, members: ProcessSet) -> int:
    one = np.ones(1, np.int64)
    return int(_arrays.reducers.allreduce_(one, None, name, Sum, process_set=members)[0])
