"""Process sets that only their members know of. Several may have the same ranks."""

import itertools
import threading
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta

import rondel
from rondel import Handle, ProcessSet, RondelError, _core, _set_registry
from rondel.torch.distributed._early_exit import Watch

# Far above those that all ranks agree on. None is used twice.
ids = itertools.count(1 << 20)

# Sets that this rank has done with, and the barrier that tells when all members have.
retired: list[tuple[ProcessSet, Handle[None]]] = []


def create(ranks: list[int], timeout: timedelta) -> ProcessSet:
    members = ProcessSet(ranks)
    set_id = members.process_set_id = next(ids)
    added: Future[None] = Future()

    def add() -> None:
        try:
            with _set_registry.lock:
                free_retired()
                _core.add_set(set_id, tuple(ranks))
            added.set_result(None)
        except Exception as error:
            added.set_exception(error)

    # The engine's call has no time limit.
    threading.Thread(target=add, name="rondel", daemon=True).start()
    Watch(f"new_group({ranks})", ranks, timeout).repeat(added.result)
    return members


def retire(members: ProcessSet) -> None:
    """Freeing a set at once would end it for the other members too."""
    if members is not rondel.global_process_set:
        with suppress(RondelError, ValueError):  # it has ended, or the engine has
            retired.append((members, rondel.barrier_async(members, name="destroy_process_group")))


def free_retired() -> None:
    for members, barrier in retired[:]:
        if barrier.done():
            retired.remove((members, barrier))
            if members.process_set_id:
                _core.remove_set(members.process_set_id)
            members.process_set_id = None
