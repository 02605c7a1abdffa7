"""Adding and removing process sets. All ranks take part, so that they agree on the ids."""

import itertools
import threading

from rondel import _core
from rondel._interrupts import interruptible
from rondel._placement import here
from rondel._process_set import ProcessSet, Ranks, global_process_set

# Held for each change, and by init() and shutdown().
lock = threading.RLock()
added: dict[int, ProcessSet] = {}


def add(process_set: ProcessSet) -> None:
    with lock:
        set_id = next(i for i in itertools.count(1) if i not in added)
        _core.add_set(set_id, tuple(process_set.ranks or ()))
        process_set.process_set_id = set_id
        added[set_id] = process_set


def add_process_set(process_set: ProcessSet | Ranks) -> ProcessSet:
    """Make a set usable. All ranks call this, members or not."""
    here()
    chosen = process_set if isinstance(process_set, ProcessSet) else ProcessSet(process_set)
    interruptible(lambda: add(chosen))
    return chosen


def remove_process_set(process_set: ProcessSet) -> bool:
    """End a set, on all ranks. Gives False for the global set and for one not added."""
    if process_set is global_process_set or process_set.process_set_id is None:
        return False
    _core.remove_set(process_set.process_set_id)
    del added[process_set.process_set_id]
    process_set.process_set_id = None
    return True


def forget_all() -> None:
    while added:
        added.popitem()[1].process_set_id = None
