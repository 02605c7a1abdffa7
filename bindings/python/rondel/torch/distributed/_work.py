"""torch's view of a pending call.

wait() does the engine's work on the caller's thread. Only a future needs another thread.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from rondel import Handle
from rondel.torch.distributed._completer import completer
from rondel.torch.distributed._departures import watched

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
        if NEEDS_KEEPING:
            kept.append(self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        """C++ passes a timeout of 0 for none."""
        self.stop_keeping()
        limit = timeout or self.limit
        results = [
            watched(step.handle.wait, self.what, self.peers, limit, any_one=self.any_one)
            for step in self.steps
        ]
        with self.lock:
            for step, result in zip(self.steps, results, strict=False):
                if step.deliver:
                    step.deliver(result)
            self.steps = ()
        return True

    def stop_keeping(self) -> None:
        if kept:
            with suppress(ValueError):
                kept.remove(self)

    def is_completed(self) -> bool:
        done = all(step.handle.done() for step in self.steps)
        if done:
            self.exception()
        return done

    def exception(self) -> Exception | None:
        try:
            if all(step.handle.done() for step in self.steps):
                self.wait()
        except Exception as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self.wait()
        return self.outputs

    def get_future(self) -> "torch.futures.Future[list[Tensor]]":
        self.stop_keeping()
        # set_exception() would hand C++ the exception as a value. A callback's is a real error.
        devices = list({tensor.device for tensor in self.outputs if tensor.is_cuda})
        trigger: torch.futures.Future[None] = torch.futures.Future(devices=devices)
        future = trigger.then(lambda _: self.result())
        completer.run(lambda: trigger.set_result(None))
        return future
