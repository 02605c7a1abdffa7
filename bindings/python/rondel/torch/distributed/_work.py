"""torch's view of a pending call.

wait() does the engine's work on the caller's thread. Only a future needs another thread.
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
from rondel.torch.distributed._early_exit import Watch

EXIT_SECONDS = 2


class Completer:
    def __init__(self) -> None:
        self.tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.changed = threading.Condition()  # guards the counts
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
        """A thread that is still inside torch when Python ends would abort the process."""
        with self.changed:
            self.changed.wait_for(lambda: not self.unfinished, EXIT_SECONDS)


completer = Completer()
atexit.register(completer.drain)


# Before 2.6, C++ holds a Work without its Python half, and would wait forever once that is gone.
# It soon waits or takes the future, but Python's callers may never, so the number has a limit.
NEEDS_KEEPING = torch.__version__ < "2.6"
kept: deque["Work"] = deque(maxlen=4096)


class Step(NamedTuple):
    """One call of the engine, and what puts its result where torch wants it."""

    handle: Handle[Any]
    deliver: Callable[[Any], object] | None = None


class Work(dist.Work):  # type: ignore[misc]
    any_one = False  # of its peers is enough

    def __init__(
        self,
        what: str,
        steps: Sequence[Step],
        outputs: list[Tensor],
        peers: Sequence[int],
        timeout: timedelta,
    ) -> None:
        super().__init__()
        self.what = what
        self.steps = steps
        self.outputs = outputs
        self.peers = peers
        self.limit = timeout
        self.lock = threading.Lock()  # outputs are written once, whichever threads wait
        self.is_heeded = False  # the program has waited for it or taken its future
        self.polling: Watch | None = None  # since the first poll
        self.given_up: RondelError | None = None  # by polling, until a wait has reported it
        if NEEDS_KEEPING:
            kept.append(self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        """C++ passes a timeout of 0 for none."""
        self.heed()
        error, self.given_up, self.polling = self.given_up, None, None
        if error and not self.is_done():
            raise error
        self.finish(timeout)
        return True

    def finish(self, timeout: timedelta | None) -> None:
        watch = Watch(self.what, self.peers, timeout or self.limit, self.any_one)
        results = [watch.repeat(step.handle.wait) for step in self.steps]
        with self.lock:
            for step, result in zip(self.steps, results, strict=False):
                if step.deliver:
                    step.deliver(result)
            self.steps = ()

    def heed(self) -> None:
        self.is_heeded = True
        if kept:
            with suppress(ValueError):
                kept.remove(self)

    def is_done(self) -> bool:
        return all(step.handle.done() for step in self.steps)

    def is_completed(self) -> bool:
        """As with Gloo, also if it has failed."""
        done = self.is_done()
        return self.exception() is not None or done

    def exception(self) -> Exception | None:
        if self.is_done():
            try:
                self.wait()
            except Exception as error:
                return error
        elif not self.given_up:
            self.polling = self.polling or Watch(self.what, self.peers, self.limit, self.any_one)
            try:
                self.polling.check()
            except RondelError as error:
                self.given_up = error
        return self.given_up

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self.wait()
        return self.outputs

    def get_future(self) -> "torch.futures.Future[list[Tensor]]":
        self.heed()
        # set_exception() would hand C++ the exception as a value. A callback's is a real error.
        devices = list({tensor.device for tensor in self.outputs if tensor.is_cuda})
        trigger: torch.futures.Future[None] = torch.futures.Future(devices=devices)
        future = trigger.then(lambda _: self.result())
        completer.run(lambda: trigger.set_result(None))
        return future
