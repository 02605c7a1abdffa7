"""The state that a job commits, rolls back, and gives to newcomers."""

import copy
import functools
import os
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from rondel import _newcomers
from rondel._objects import broadcast_object
from rondel._placement import rank
from rondel.elastic._commits import Commits
from rondel.elastic._folder import Folder


class State:
    """A subclass supplies save(), restore() and sync(), and may supply reset()."""

    _last: dict[str, Any]  # Only an ObjectState has this.

    def __init__(
        self,
        bcast_object: Callable[..., Any] | None = None,
        get_rank: Callable[[], int] | None = None,
    ) -> None:
        self._bcast_object = bcast_object or broadcast_object
        self._rank = get_rank or rank

    # These are made on first use, since a subclass may call __init__() late or never.
    @functools.cached_property
    def _commits(self) -> Commits:
        return Commits()

    @functools.cached_property
    def _reset_callbacks(self) -> list[Callable[[], object]]:
        return []

    def commit(self) -> None:
        """Save the state, and let workers join or leave. All ranks call this at the same point."""
        if _newcomers.Worker.is_in_run:
            self._commits.make_next(self)
        else:
            self.save()
        self.check_host_updates()

    def check_host_updates(self) -> None:
        """Raise HostsUpdatedInterrupt on all ranks if workers are to join or leave."""
        if _newcomers.Worker.is_in_run:
            self._commits.check_for_change(self)

    def on_hosts_updated(self, timestamp: object, update_res: object) -> None:
        """Horovod's launcher calls this. Rondel's tells the engine, so it has nothing to do."""

    def register_reset_callbacks(self, callbacks: Iterable[Callable[[], object]]) -> None:
        """Have these called after the workers have changed, and before the sync."""
        self._reset_callbacks.extend(callbacks)

    def on_reset(self) -> None:
        self.reset()
        for callback in self._reset_callbacks:
            callback()

    def save(self) -> None:
        """Copy the state to host memory."""
        raise NotImplementedError(f"{type(self).__name__} must define save()")

    def restore(self) -> None:
        """Go back to what was last saved."""
        raise NotImplementedError(f"{type(self).__name__} must define restore()")

    def sync(self) -> None:
        """Broadcast the state from rank 0, for which run() substitutes the rank that holds it."""
        raise NotImplementedError(f"{type(self).__name__} must define sync()")

    def reset(self) -> None:
        """Adapt to another number of workers."""

    # ---- For the frameworks' states to extend ----

    def _own_state(self) -> dict[str, Any]:
        """Return the little that differs by rank, and that a rank's replacement gets."""
        return {"random": random.getstate(), "numpy": np.random.get_state(legacy=False)}

    def _load_own_state(self, own: dict[str, Any]) -> None:
        random.setstate(own["random"])
        np.random.set_state(own["numpy"])

    def _wait_for_devices(self) -> None:
        """Wait for all work on the GPU, whose calls may yet fail."""

    def _before_commit(self) -> None:
        """Make the ranks alike, before a commit that other processes may go on from."""

    def _after_run(self) -> None:
        """Note that the decorated function has ended for good."""


def check_names(saved: Iterable[str], own: Iterable[str], what: str) -> None:
    """Raise unless a commit has the same parts as the state that is to load it."""
    if extra := sorted(set(saved) - set(own)):
        raise ValueError(f"it has {extra[0]}, which this script's {what} lacks")
    if missing := sorted(set(own) - set(saved)):
        raise ValueError(f"it lacks {missing[0]}, which this script's {what} has")


@contextmanager
def naming_failure(name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, copy.Error) as error:
        raise TypeError(f"the state's {name} cannot be copied: {error}") from error


class ObjectState(State):
    """Each keyword becomes an attribute, which may be any value that can be copied and pickled."""

    def __init__(
        self,
        bcast_object: Callable[..., Any] | None = None,
        get_rank: Callable[[], int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(bcast_object, get_rank)
        self._names = list(kwargs)
        self._last = {}
        self._spare: dict[str, Any] = {}
        for name, value in kwargs.items():
            self._check_name(name)
            setattr(self, name, value)
        ObjectState.save(self)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def use_folder(self, path: str | os.PathLike[str], every: int = 1, keep: int = 2) -> None:
        """Write one commit in `every` to a folder, and have run() resume from the newest there.

        The folder holds the last `keep`.
        """
        if type(self).restore is not ObjectState.restore:
            raise TypeError(
                f"a folder would lack what {type(self).__name__} keeps by its own restore(): "
                "pass that to the state as a keyword"
            )
        self._commits.folder = Folder(path, every, keep)

    def save(self) -> None:
        self._last, self._spare = self._snapshot(self._spare), self._last

    def restore(self) -> None:
        self._load(self._last)

    def sync(self) -> None:
        if _newcomers.is_waiting():
            return
        self._broadcast(_newcomers.root_for(0))
        if _newcomers.Worker.source is None:  # run() saves once a subclass has done its part too.
            self.save()

    def _check_name(self, name: str) -> None:
        if hasattr(ObjectState, name):
            raise ValueError(f"{name} is a method of the state: give the value another name")

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names}

    def _set_values(self, values: dict[str, Any]) -> None:
        check_names(values, self._names, "state")
        for name, value in values.items():
            setattr(self, name, value)

    # ---- For the frameworks' states to extend ----

    def _snapshot(self, spare: dict[str, Any]) -> dict[str, Any]:
        """Copy the state. `spare` is empty, or an outdated copy whose memory may be reused."""
        values: dict[str, Any] = {}
        memo: dict[int, Any] = {}
        for name, value in self._values().items():
            with naming_failure(name):
                values[name] = copy.deepcopy(value, memo)
        return {"values": values}

    def _load(self, snapshot: dict[str, Any]) -> None:
        """Take the values of a copy, and share no memory with it. It may come from a file."""
        self._set_values(copy.deepcopy(snapshot["values"]))

    def _broadcast(self, root: int) -> None:
        values = self._bcast_object(self._values())
        if rank() != root:
            self._set_values(values)
