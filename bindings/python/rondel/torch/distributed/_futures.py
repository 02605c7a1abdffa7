"""Complete the futures of pending calls, on a few threads.

A group's collectives end in the order of the calls, so one thread waits for each in turn, and runs
the callbacks in that order. One more thread polls all sends and receives. The threads are daemons,
so that a call which the peers never make cannot keep the process from ending.

A callback may wait for another future. So the futures that a callback takes get a thread of their
own, and those behind a callback that does not return move on to another.
"""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from queue import SimpleQueue
from typing import Protocol

EXIT_SECONDS = 2
BLOCKED_SECONDS = 0.1  # A callback that has run for so long may be waiting for a later future.
FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 0.001, 0.032


class Pending(Protocol):
    def poll(self, seconds: float) -> bool:
        """Wait for at most so long, and return whether the call has an outcome."""

    def await_outcome(self) -> None: ...

    def complete_future(self) -> None:
        """Give the future the outcome, which runs its callbacks."""


class ThreadPool:
    """Starts a thread whenever all are busy."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)  # A forked child has none of the threads.

    def reset(self) -> None:
        self.tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.changed = threading.Condition()  # It guards the two counts.
        self.threads = 0
        self.unfinished = 0

    def run(self, task: Callable[[], None]) -> None:
        with self.changed:
            self.unfinished += 1
            if self.unfinished > self.threads:
                threading.Thread(target=self.serve, name="rondel-future", daemon=True).start()
                self.threads += 1
        self.tasks.put(task)

    def serve(self) -> None:
        while True:
            self.tasks.get()()
            with self.changed:
                self.unfinished -= 1
                self.changed.notify()

    def drain(self) -> None:
        """Wait briefly at exit, since a thread that is still inside torch would abort Python."""
        with self.changed:
            self.changed.wait_for(lambda: not self.unfinished, EXIT_SECONDS)


class Nesting(threading.local):
    depth = 0  # In a callback, it is one more than where that future was taken.


class FutureQueue:
    """The calls that one thread serves. Without an `order`, they may end in any."""

    def __init__(self, order: Hashable, depth: int, calls: deque[Pending]) -> None:
        self.order = order
        self.depth = depth
        self.calls = calls
        self.in_callback_since: float | None = None
        queues[order, depth] = self
        threads.run(self.serve)

    def serve(self) -> None:
        nesting.depth = self.depth + 1
        while self.has_calls():
            self.complete_next()

    def has_calls(self) -> bool:
        with lock:
            self.in_callback_since = None
            if not self.calls and queues.get((self.order, self.depth)) is self:
                del queues[self.order, self.depth]
            return bool(self.calls)

    def complete_next(self) -> None:
        call = self.calls[0] if self.order else self.poll()
        call.await_outcome()
        with lock:
            self.calls.remove(call)
            self.in_callback_since = time.monotonic()
        call.complete_future()

    def poll(self) -> Pending:
        seconds = FIRST_POLL_SECONDS
        while True:
            with lock:
                calls = list(self.calls)
            if ended := next((call for call in calls if call.poll(0)), None):
                return ended
            calls[-1].poll(seconds)
            seconds = min(2 * seconds, LAST_POLL_SECONDS)

    def hand_over_if_blocked(self) -> None:
        since = self.in_callback_since
        if self.calls and since and time.monotonic() - since >= BLOCKED_SECONDS:
            calls, self.calls = self.calls, deque()
            FutureQueue(self.order, self.depth, calls)


class Supervisor:
    """Looks for blocked callbacks, for as long as any future is pending."""

    is_running = False

    def start(self) -> None:
        if not self.is_running:
            self.is_running = True
            threads.run(self.run)

    def run(self) -> None:
        with lock:
            while queues:
                for queue in list(queues.values()):
                    queue.hand_over_if_blocked()
                lock.wait(BLOCKED_SECONDS)
            self.is_running = False


lock = threading.Condition()  # It guards the queues and the supervisor.
queues: dict[tuple[Hashable, int], FutureQueue] = {}
nesting, supervisor, threads = Nesting(), Supervisor(), ThreadPool()
atexit.register(threads.drain)


def forget_parents_calls() -> None:
    queues.clear()
    supervisor.is_running = False
    lock.release()


os.register_at_fork(
    before=lock.acquire, after_in_parent=lock.release, after_in_child=forget_parents_calls
)


def complete_later(call: Pending, order: Hashable) -> None:
    """Calls with the same `order`, unless that is None, end in the order in which they come."""
    with lock:
        if queue := queues.get((order, nesting.depth)):
            queue.calls.append(call)
        else:
            FutureQueue(order, nesting.depth, deque([call]))
        supervisor.start()
