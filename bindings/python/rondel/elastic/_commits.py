"""Making a commit: its id, the copies of each rank's own state, and its file."""

import pickle
from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import numpy as np

from rondel._arrays import collectives
from rondel._collectives import barrier
from rondel._core import RondelError
from rondel._lifecycle import generations
from rondel._objects import allgather_object, dumps
from rondel._placement import local_rank, rank, size
from rondel.elastic._folder import CommitId, Folder

COPIES = 4  # This many ranks, spread over the job, hold each rank's own state.


class HostsUpdatedInterrupt(RuntimeError):
    """A commit raises this on all ranks if workers are to join or leave, and run() catches it."""

    def __init__(self, skip_sync: bool = False) -> None:
        super().__init__(skip_sync)
        self.skip_sync = skip_sync

    def __str__(self) -> str:
        return "workers are to join or leave the job"


class Job:
    """How far the job has come, as this worker knows it."""

    call = 0  # These two go into the id of each commit.
    term = 0
    results: ClassVar[dict[int, bytes]] = {}  # Finished calls of run() have returned these.


class Saves(Protocol):
    _last: dict[str, Any]

    def save(self) -> None: ...
    def _own_state(self) -> dict[str, Any]: ...
    def _before_commit(self) -> None: ...
    def _wait_for_devices(self) -> None: ...


def attempt(action: Callable[[], object] | None, what: str) -> None:
    """Run each rank's action, if it has one. If any fails, raise on all ranks."""
    message = cause = None
    try:
        if action:
            action()
    except Exception as error:
        message, cause = f"rank {rank()} cannot {what}: {error}", error
    if failures := [x for x in allgather_object(message, "elastic folder") if x]:
        raise RondelError(failures[0]) from cause


def exchange_own(own: bytes) -> dict[int, bytes]:
    """Send this rank's own state to those that keep it, and return what this rank keeps."""
    keepers = {(rank() + copy * size() // COPIES) % size() for copy in range(COPIES)}
    splits = [len(own) if peer in keepers else 0 for peer in range(size())]
    received, lengths = collectives.alltoall(own * len(keepers), splits, "elastic own state")
    parts = np.split(received, np.cumsum(lengths)[:-1])
    return {peer: part.tobytes() for peer, part in enumerate(parts) if part.size}


class Commits:
    """What run() needs to know of one state's commits."""

    def __init__(self) -> None:
        self.last: CommitId | None = None  # It is None until this worker holds the job's state.
        self.serial = 0
        # These are the own states by rank, of the last commit and of one that is being made.
        self.own: dict[CommitId, dict[int, bytes]] = {}
        self.size = 0  # of the job at the last commit
        self.is_current = False  # The user's code has not run since the last commit.
        self.folder: Folder | None = None
        self.written: CommitId | None = None

    def make(self, state: Saves) -> None:
        """Commit, together with the other ranks."""
        commit = CommitId(Job.call, Job.term, self.serial)
        # After this wait, a call that has failed on a GPU also fails the next collective.
        state._wait_for_devices()
        if generations.is_elastic() or self.folder:
            own = dumps(state._own_state())
            self.own[commit] = {rank(): own}
        if generations.is_elastic():
            self.own[commit] = exchange_own(own)
            if size() > COPIES:  # Once any rank has this commit, all keepers must have their parts.
                barrier(name="elastic own state")
        state.save()
        self.last, self.size, self.is_current = commit, size(), True
        self.own = {commit: self.own.get(commit, {})}

    def make_alone(self, state: Saves) -> None:
        """Commit without the other ranks, which so get no copy of this one's own state."""
        own = dumps(state._own_state())
        state.save()
        self.serial += 1
        self.last = CommitId(Job.call, Job.term, self.serial)
        self.own = {self.last: {rank(): own}}

    def make_next(self, state: Saves) -> None:
        if generations.is_elastic() or self.folder:
            state._before_commit()
        self.serial += 1
        self.make(state)
        if self.folder and self.serial % self.folder.every == 0:
            self.write(state)

    def write(self, state: Saves) -> None:
        """Put the last commit in the folder of each host, which hosts may share."""
        folder, commit = self.folder, self.last
        if not (folder and commit) or commit == self.written:
            return
        own = allgather_object((rank(), self.own[commit][rank()]), "elastic own state")
        content = {"state": state._last, "own": dict(own), "size": size(), "results": Job.results}

        def write_if_absent() -> None:
            if not folder.path_of(commit).exists():
                folder.write(commit, content)

        for writes in (rank() == 0, local_rank() == 0):
            attempt(write_if_absent if writes else None, f"write {folder.path_of(commit)}")
        self.written = commit

    def check_for_change(self, state: Saves) -> None:
        """Before workers leave or join, commit whatever has been done."""
        on_disk = self.written is not None
        if generations.commit(on_disk) if self.is_current else generations.is_changing():
            if not self.is_current:
                self.make_next(state)
            self.write(state)
            raise HostsUpdatedInterrupt
        self.is_current = False

    def own_state_at(self, commit: CommitId) -> dict[str, Any] | None:
        """Get this rank's own state from whoever has it. All ranks call this."""
        kept = allgather_object(self.own.get(commit, {}), "elastic own state")
        return next((pickle.loads(parts[rank()]) for parts in kept if rank() in parts), None)
