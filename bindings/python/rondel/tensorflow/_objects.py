"""Pickled objects. They travel at once and outside TensorFlow, so `session` is not needed."""

from collections.abc import Callable
from typing import Any

import rondel
from rondel._process_set import ProcessSet, global_process_set
from rondel.tensorflow._tracing import unconverted

__all__ = ["allgather_object", "broadcast_object", "broadcast_object_fn"]


@unconverted
def broadcast_object(
    obj: Any,
    root_rank: int = 0,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    return rondel.broadcast_object(obj, root_rank, name, process_set)


def broadcast_object_fn(
    root_rank: int = 0,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Callable[[Any], Any]:
    return lambda obj: broadcast_object(obj, root_rank, session, name, process_set)


@unconverted
def allgather_object(
    obj: Any,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[Any]:
    return rondel.allgather_object(obj, name, process_set)
