"""The loop that calls a training function again after each change of workers."""

import functools
import numbers
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple, TypeVar

from rondel import _newcomers
from rondel._collectives import barrier
from rondel._core import RondelError
from rondel._lifecycle import generations
from rondel._objects import allgather_object, broadcast_object
from rondel._placement import rank, size
from rondel.elastic._commits import Commits, HostsUpdatedInterrupt, Job, attempt
from rondel.elastic._folder import CommitId
from rondel.elastic._state import ObjectState, State

T = TypeVar("T")

# The results of finished calls are kept for the workers that skip those calls.
MOST_RESULTS = 1024
RESULT_BYTES = 16 << 10
NOTHING = CommitId(-1, 0, 0)


class Calls:
    state: State | None = None  # of the call that is running
    skips_to = 0  # The job is known to have finished this many calls.
    missed: ClassVar[set[Commits]] = set()  # of the states that it has skipped, and not got since
    holds_state = False  # It has been through a sync.
    was_reset = False  # on_reset() is due.


class Report(NamedTuple):
    """What each rank tells the others before a sync."""

    call: int
    function: str
    term: int
    was_reset: bool
    missed_states: int
    is_synced: bool  # in this call
    commit: CommitId
    size: int  # of the job at that commit
    written: CommitId | None
    file: CommitId  # the newest in its folder


def is_plain(value: object) -> bool:
    """Whether a copy serves as well as the value, as that of a model would not."""
    if isinstance(value, dict):
        return is_plain(list(value.items()))
    if isinstance(value, list | tuple | set):
        return len(value) <= RESULT_BYTES and all(map(is_plain, value))
    if hasattr(value, "__array__"):
        return getattr(value, "nbytes", 0) <= RESULT_BYTES
    return isinstance(value, numbers.Number | str | bytes | None)


def keep_result(result: object) -> None:
    Job.results.pop(Job.call - MOST_RESULTS, None)
    with suppress(Exception):  # A result need not be one that can be pickled.
        if is_plain(result) and len(pickled := pickle.dumps(result)) <= RESULT_BYTES:
            Job.results[Job.call] = pickled


def kept_result() -> Any:
    return pickle.loads(Job.results[Job.call]) if Job.call in Job.results else None


def say(text: str) -> None:
    if os.environ.get("RONDEL_LOG") != "error":
        print(f"rondel: {text}", file=sys.stderr)


def rank_with_most(values: list[Any]) -> int:
    return values.index(max(values))


def release_frames(error: BaseException | None) -> None:
    """Free a failed step's buffers and data loaders, which a cycle may otherwise keep for long."""
    while error and error.__traceback__:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__ = None
        error = error.__cause__ or error.__context__


def agree_on_numbers() -> None:
    own = {name: numbering.describe() for name, numbering in _newcomers.numberings.items()}
    answers = allgather_object(own, "elastic numbers")
    for name, numbering in _newcomers.numberings.items():
        numbering.agree([answer.get(name) for answer in answers])


class Call:
    """One call of a decorated function, on this worker."""

    def __init__(self, function: Callable[[], Any], name: str, state: State) -> None:
        self.function = function
        self.name = name
        self.state = state
        self.commits = state._commits
        self.is_synced = False
        self.must_restore = False
        self.result: list[Any] = []  # It has one once the function has returned.

    def complete(self) -> Any:
        # A fault during the first sync goes back to here.
        if Calls.holds_state:
            self.commits.make_alone(self.state)
        else:
            self.state.save()
        while True:
            failure = None
            try:
                return self._try_once()
            except HostsUpdatedInterrupt:
                if self.is_synced and not (self.commits.is_current or self.must_restore):
                    self.commits.make_alone(self.state)  # The user has raised it.
            except Exception as error:  # Frameworks wrap the engine's errors in their own.
                if not generations.has_failed():
                    raise
                self.must_restore, failure = True, error
            generations.reset()
            Calls.was_reset = True
            release_frames(failure)

    def _try_once(self) -> Any:
        if not (reports := self._meet()):
            if not self.result:
                Calls.missed.add(self.commits)
            return self.result[0] if self.result else kept_result()
        self.result = []
        self._sync(reports)
        self.result = [self.function()]
        self.commits.write(self.state)
        if generations.is_elastic():
            self.state._wait_for_devices()
            barrier(name="elastic end")
        return self.result[0]

    # ---- Finding where the job is ----

    def _report(self) -> Report:
        commits = self.commits
        file = commits.folder.newest() if commits.folder and not self.is_synced else None
        return Report(
            Job.call, self.name, Job.term, Calls.was_reset, len(Calls.missed), self.is_synced,
            commits.last or NOTHING, commits.size, commits.written, file or NOTHING,
        )  # fmt: skip

    def _meet(self) -> list[Report] | None:
        """Wait until all ranks are in this call. Return None if the job has finished it."""
        _newcomers.set_waiting(False)
        while True:
            reports: list[Report] = allgather_object(self._report(), "elastic reports")
            calls = [x.call for x in reports]
            files = [NOTHING if any(x.is_synced for x in reports) else x.file for x in reports]
            latest = max(*calls, max(files).call)
            if min(calls) == latest:
                return reports
            self._learn_results(calls, files)
            if Job.call < latest:
                Calls.skips_to = latest
                _newcomers.set_waiting(len(set(calls)) > 1)
                return None

    def _learn_results(self, calls: list[int], files: list[CommitId]) -> None:
        root = rank_with_most(calls)
        if max(files).call > max(calls):
            root = rank_with_most(files)
            self._read(root, files[root], lambda content: Job.results.update(content["results"]))
        for call, result in broadcast_object(Job.results, root, "elastic results").items():
            Job.results.setdefault(call, result)

    def _read(self, root: int, file: CommitId, use: Callable[[dict[str, Any]], object]) -> None:
        if (folder := self.commits.folder) is None:
            raise RondelError(f"rank {root} has called use_folder(), but rank {rank()} has not")
        action = (lambda: use(folder.read(file))) if rank() == root else None
        attempt(action, f"resume from {folder.path_of(file)}")

    # ---- Syncing ----

    def _sync(self, reports: list[Report]) -> None:
        state, commits = self.state, self.commits
        self._check_functions(reports)
        Job.term = 1 + max(max(x.term, x.file.term) for x in reports)
        if any(x.was_reset for x in reports):
            agree_on_numbers()
        if self.must_restore:
            state.restore()
        source = rank_with_most([(x.commit, -x.missed_states) for x in reports])
        *_, recovers, commit, old_size, commits.written, _ = reports[source]
        files = [x.file for x in reports]
        if resumes := not recovers and max(files).call == Job.call:
            source, commit = rank_with_most(files), max(files)
            old_size = self._resume(source, commit)
        elif commit == NOTHING and commits.folder and generations.number() > 1 and rank() == 0:
            say(f"no worker has the state, nor a commit in {commits.folder.path}: starting anew")
        if Calls.was_reset or (resumes and old_size != size()):
            # A newcomer calls no callbacks, and a rank with an older commit has other weights.
            with _newcomers.alone(any(x.commit != commit or not x.is_synced for x in reports)):
                state.on_reset()
        Calls.was_reset = False
        with _newcomers.broadcasts_from(source):
            state.sync()
        if (recovers or resumes) and old_size == size() and (own := commits.own_state_at(commit)):
            state._load_own_state(own)
        commits.serial = commit.serial
        commits.make(state)
        self.is_synced, self.must_restore, Calls.holds_state = True, False, True
        Calls.missed.discard(commits)
        if not (resumes or (recovers and commits.written)):
            commits.write(state)
        commits.check_for_change(state)

    def _check_functions(self, reports: list[Report]) -> None:
        ahead = max(reports, key=lambda x: x.commit)
        if ahead.commit != NOTHING and not Calls.holds_state and ahead.function != self.name:
            raise RondelError(
                f"this newcomer has come to {self.name}(), but the job's call number "
                f"{Job.call + 1} of run() is of {ahead.function}(): a newcomer has no state until "
                "then, so the state must not decide which functions are called"
            )

    def _resume(self, source: int, file: CommitId) -> int:
        """Load a file on the source, and return the size of the job that wrote it."""
        state, commits, sizes = self.state, self.commits, [0]
        assert isinstance(state, ObjectState)
        assert commits.folder

        def load(content: dict[str, Any]) -> None:
            state._load(content["state"])
            commits.own[file], sizes[0] = content["own"], content["size"]

        self._read(source, file, load)
        commits.written = file
        if rank() == source:
            say(f"resuming from {commits.folder.path_of(file)}")
        return broadcast_object(sizes[0], source, "elastic size")


def run(func: Callable[..., T]) -> Callable[..., T]:
    """Decorate `func(state, ...)`, so that it is called again whenever the workers have changed.

    Each time, all ranks first get the state of the newest commit.
    """

    @functools.wraps(func)
    def wrapper(state: State, *args: Any, **kwargs: Any) -> Any:
        name = getattr(func, "__name__", type(func).__name__)
        if not isinstance(state, State):
            raise TypeError(f"{name}() takes an elastic State first, not a {type(state).__name__}")
        if Calls.state is state:
            return func(state, *args, **kwargs)
        if Calls.state is not None:
            raise ValueError(f"{name}() was called inside another run(), with another state")
        Calls.state, _newcomers.Worker.is_in_run = state, True
        try:
            if Job.call < Calls.skips_to:
                Calls.missed.add(state._commits)
                return kept_result()
            result = Call(functools.partial(func, state, *args, **kwargs), name, state).complete()
            keep_result(result)
            state._after_run()
            return result
        finally:
            Calls.state, _newcomers.Worker.is_in_run = None, False
            Job.call += 1

    return wrapper
