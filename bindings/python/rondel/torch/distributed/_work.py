"""The Work object that torch gets for a pending call, and the threads that complete futures.

wait() drives the engine on the caller's thread. Each pending future has a thread to itself, since
its callbacks may wait for another future. Those threads are daemons, so that a call which the peers
never make cannot keep the process from ending.
"""

import atexit
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from queue import SimpleQueue
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from rondel import Handle, RondelError
from rondel.torch.distributed._early_exit import WaitMonitor

EXIT_SECONDS = 2


class FutureThreads:
    def __init__(self) -> None:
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


future_threads = FutureThreads()
atexit.register(future_threads.drain)


# Before 2.6, C++ does not keep a Work's Python object alive, and would hang without it. So it is
# kept until someone waits or takes the future. Callers may do neither, so the number is limited.
NEEDS_KEEPING = torch.__version__ < "2.6"
kept: deque["Work"] = deque(maxlen=4096)


class Request(NamedTuple):
    """One call of the engine, and the function that puts its result where torch wants it."""

    handle: Handle[Any]
    deliver: Callable[[Any], object] | None = None


class Work(dist.Work):  # type: ignore[misc]
    needs_any = False  # Whether one of the peers is enough to complete the call.

    def __init__(
        self,
        what: str,
        requests: Sequence[Request],
        outputs: list[Tensor],
        peers: Sequence[int],
        timeout: timedelta,
    ) -> None:
        super().__init__()
        self.what = what
        self.requests = requests
        self.outputs = outputs
        self.peers = peers
        self.limit = timeout
        self.lock = threading.Lock()  # Outputs are written once, whichever threads wait.
        self.is_observed = False  # The program has waited for it or taken its future.
        self.monitor: WaitMonitor | None = None  # It is made by the first poll.
        self.poll_error: RondelError | None = None  # A poll's error, until a wait reports it.
        if NEEDS_KEEPING:
            kept.append(self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        """A timeout of 0, which C++ passes, means the group's own timeout."""
        self.mark_observed()
        error, self.poll_error, self.monitor = self.poll_error, None, None
        if error and not self.is_done():
            raise error
        self.finish(timeout)
        return True

    def finish(self, timeout: timedelta | None) -> None:
        monitor = WaitMonitor(self.what, self.peers, timeout or self.limit, self.needs_any)
        results = [monitor.repeat(request.handle.wait) for request in self.requests]
        with self.lock:
            for request, result in zip(self.requests, results, strict=False):
                if request.deliver:
                    request.deliver(result)
            self.requests = ()

    def mark_observed(self) -> None:
        self.is_observed = True
        if kept:
            with suppress(ValueError):
                kept.remove(self)

    def is_done(self) -> bool:
        return all(request.handle.done() for request in self.requests)

    def is_completed(self) -> bool:
        """As with Gloo, a call that has failed counts as completed."""
        done = self.is_done()
        return self.exception() is not None or done

    def exception(self) -> Exception | None:
        if self.is_done():
            try:
                self.wait()
            except Exception as error:
                return error
        elif not self.poll_error:
            self.monitor = self.monitor or WaitMonitor(
                self.what, self.peers, self.limit, self.needs_any
            )
            try:
                self.monitor.check()
            except RondelError as error:
                self.poll_error = error
        return self.poll_error

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self.wait()
        return self.outputs

    def get_future(self) -> "torch.futures.Future[list[Tensor]]":
        self.mark_observed()
        # set_exception() would give C++ the exception as a value, so a callback raises it.
        devices = list({tensor.device for tensor in self.outputs if tensor.is_cuda})
        trigger: torch.futures.Future[None] = torch.futures.Future(devices=devices)
        future = trigger.then(lambda _: self.result())
        future_threads.run(lambda: trigger.set_result(None))
        return future
