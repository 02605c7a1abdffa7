"""Process sets that only their members know of. Several may have the same ranks."""

import itertools
import threading
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta

import rondel
from rondel import Handle, ProcessSet, RondelError, _core, _set_registry
from rondel.torch.distributed._early_exit import WaitMonitor

# These ids are far above those of add_process_set(), and none is used twice.
ids = itertools.count(1 << 20)

# This rank is done with these sets. Each one's barrier completes when all its members are.
released: list[tuple[ProcessSet, Handle[None]]] = []


def create(ranks: list[int], timeout: timedelta) -> ProcessSet:
    members = ProcessSet(ranks)
    set_id = members.process_set_id = next(ids)
    added: Future[None] = Future()

    def add() -> None:
        try:
            with _set_registry.lock:
                free_released()
                _core.add_set(set_id, tuple(sorted(ranks)))
            added.set_result(None)
        except Exception as error:
            added.set_exception(error)

    # The engine's call has no time limit.
    threading.Thread(target=add, name="rondel", daemon=True).start()
    WaitMonitor(f"new_group({ranks})", ranks, timeout).repeat(added.result)
    return members


def release(members: ProcessSet) -> None:
    """Free a set once all members are done with it, since freeing it ends it for them too."""
    if members is not rondel.global_process_set:
        with suppress(RondelError, ValueError):  # The set or the engine may have ended.
            released.append((members, rondel.barrier_async(members, name="destroy_process_group")))


def free_released() -> None:
    for members, barrier in released[:]:
        if barrier.done():
            released.remove((members, barrier))
            with suppress(RondelError):  # A shutdown may have come first, which needs no warning.
                barrier.wait()
            if members.process_set_id:
                _core.remove_set(members.process_set_id)
            members.process_set_id = None
