"""Horovod's elastic classes that need no framework."""

from collections.abc import Callable
from typing import Any

from rondel.elastic import HostsUpdatedInterrupt, ObjectState, State, run

__all__ = ["HostsUpdatedInterrupt", "ObjectState", "State", "run_fn"]


def run_fn(func: Callable[..., Any], reset: Callable[[], object]) -> Callable[..., Any]:
    """As run(). That shuts down and starts again by itself, which is all that `reset` is for."""
    return run(func)
