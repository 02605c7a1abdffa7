"""Lets a program promise that all ranks make their compiled calls in one order."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rondel.tensorflow._calls.tracing import unconverted

__all__ = ["assume_same_order"]

is_promised = ContextVar("is_promised", default=False)


@unconverted
@contextmanager
def assume_same_order() -> Iterator[None]:
    """Launch the XLA calls on a GPU that are traced in this block before ranks compare them.

    All ranks must make these calls and their unnamed ones in the same order. A mismatch raises an
    error in that step, and may end the process set.
    """
    token = is_promised.set(True)
    try:
        yield
    finally:
        is_promised.reset(token)
