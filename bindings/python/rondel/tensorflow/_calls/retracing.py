"""Have tf.function trace again when a later engine outdates what its traces have assumed.

Most graphs read ranks and sizes when they run, and assume little. A function may call another
without tracing it, so assumptions are not kept for each function, but for all traces together.
These form a *set of traces*, which is part of the key in tf.function's cache. A job that returns to
an earlier size returns to that set, so their number is bounded.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, TypeVar

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import function_context

from rondel import _newcomers, _placement
from rondel.tensorflow._calls.tracing import unconverted

__all__ = ["cross_rank", "cross_size", "local_rank", "local_size", "rank", "size"]

T = TypeVar("T")
Assumptions = dict[tuple[Callable[..., Any], tuple[Hashable, ...]], Any]


class Traces:
    sets: ClassVar[dict[int, Assumptions]] = {0: {}}
    current = 0
    # The current set was chosen for this engine and this source of a sync.
    placement: _placement.Placement | None = None
    source: int | None = None


def _all_hold(assumptions: Assumptions) -> bool:
    try:
        return all(ask(*args) == answer for (ask, args), answer in list(assumptions.items()))
    except (tf.errors.FailedPreconditionError, IndexError):  # A process set has gone.
        return False


def _current() -> int:
    placement, source = _placement.Process.placement, _newcomers.Worker.source
    if placement and (placement is not Traces.placement or source != Traces.source):
        fitting = (x for x in (Traces.current, *Traces.sets) if _all_hold(Traces.sets[x]))
        Traces.current = next(fitting, max(Traces.sets) + 1)
        Traces.sets.setdefault(Traces.current, {})
        Traces.placement, Traces.source = placement, source
    return Traces.current


@functools.cache
def _extend_cache_key() -> None:
    original = function_context.make_function_context

    def make_function_context(*args: Any, **kwargs: Any) -> Any:
        key, number = original(*args, **kwargs), _current()
        return key._replace(context=(key.context, number)) if number else key

    function_context.make_function_context = make_function_context


@unconverted
def assumed(ask: Callable[..., T], *args: Hashable) -> T:
    """Return `ask(*args)`. A function that is being traced is valid only while that stays so."""
    answer = ask(*args)
    if tf.inside_function():
        _extend_cache_key()
        Traces.sets[_current()][ask, args] = answer
    return answer


def retrace_all() -> None:
    """Give up all traces, since something else that they hold as a constant has changed."""
    _extend_cache_key()
    Traces.current = max(Traces.sets) + 1
    Traces.sets.clear()
    Traces.sets[Traces.current] = {}


def _as_assumption(ask: Callable[[], int]) -> Callable[[], int]:
    @functools.wraps(ask, assigned=("__name__", "__qualname__", "__doc__"))
    def ask_and_note() -> int:
        return assumed(ask)

    return unconverted(ask_and_note)


rank = _as_assumption(_placement.rank)
size = _as_assumption(_placement.size)
local_rank = _as_assumption(_placement.local_rank)
local_size = _as_assumption(_placement.local_size)
cross_rank = _as_assumption(_placement.cross_rank)
cross_size = _as_assumption(_placement.cross_size)
