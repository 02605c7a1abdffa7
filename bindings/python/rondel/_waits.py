"""Waiting: for a handle, and for the other ranks."""

from typing import TypeVar

from rondel._core import BARRIER, JOIN, Handle, run, submit
from rondel._process_set import ProcessSet, global_process_set

T = TypeVar("T")


def checked(handle: Handle[T]) -> Handle[T]:
    if not isinstance(handle, Handle):
        raise ValueError(f"{handle!r} is not the handle of an asynchronous call")
    return handle


def poll(handle: Handle[object]) -> bool:
    """Whether the call has completed, so that synchronize() would not wait."""
    return checked(handle).done()


def synchronize(handle: Handle[T]) -> T:
    """Wait for the call, and give its result or raise its error."""
    return checked(handle).wait()


def barrier(process_set: ProcessSet = global_process_set, *, name: str | None = None) -> None:
    """Wait until all ranks have called this. It does not wait for asynchronous calls."""
    run(None, BARRIER, None, None, name, process_set)


def barrier_async(
    process_set: ProcessSet = global_process_set, *, name: str | None = None
) -> Handle[None]:
    return submit(None, BARRIER, None, None, name, process_set)


def join(device: int = -1, process_set: ProcessSet = global_process_set) -> int:
    """Let the others go on without this rank until all have joined, and give the last to.

    A joined rank needs no memory on a device, so Horovod's `device` changes nothing.
    """
    return run(None, JOIN, None, None, None, process_set)


def join_async(process_set: ProcessSet = global_process_set) -> Handle[int]:
    return submit(None, JOIN, None, None, None, process_set)
