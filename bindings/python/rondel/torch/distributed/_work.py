"""The Work object that torch gets for a pending call. wait() drives the engine on its thread."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

from rondel import Handle, RondelError
from rondel.torch._compiler import uncompiled
from rondel.torch.distributed import _futures
from rondel.torch.distributed._early_exit import WaitMonitor
from rondel.torch.distributed._members import Members

# This puts the result of a call of the engine where torch wants it.
Deliver = Callable[[Any], object]
Request = tuple[Handle[Any], Deliver | None]
Future: TypeAlias = "torch.futures.Future[Any]"

# Most waits are shorter, and then need no monitor.
UNMONITORED_SECONDS = 0.001

# Before 2.6, C++ does not keep a Work's Python object alive, and would hang without it. So it is
# kept until someone waits or takes the future. Callers may do neither, so the number is limited.
NEEDS_KEEPING = torch.__version__ < "2.6"
kept: deque["Work"] = deque(maxlen=4096)


class Work(dist.Work):  # type: ignore[misc]
    # These are class attributes until they change, since setting each would slow small calls.
    peers: Sequence[int] | None = None  # Those of a send or a receive, of which one is enough.
    order: Hashable = None  # Calls that share it end in the order in which they were made.
    devices: Sequence[torch.device] = ()  # The GPU that the call uses, if any.
    is_observed = False  # The program has waited for it or taken its future.
    monitor: WaitMonitor | None = None  # It is made by the first poll.
    poll_error: RondelError | None = None  # A poll's error, until a wait reports it.
    future: "Future | None" = None
    trigger: "Future | None" = None  # Setting it completes `future`.
    future_error: Exception | None = None

    def __init__(
        self,
        what: str,
        requests: Sequence[Request],
        outputs: list[Tensor],
        members: Members,
        options: Any = None,
    ) -> None:
        super().__init__()
        self.what = what
        self.requests = requests
        self.outputs = outputs
        self.members = members
        self.options = options
        self.lock = threading.Lock()  # Outputs are written once, whichever threads wait.
        if NEEDS_KEEPING:
            kept.append(self)

    # ---- What subclasses extend ----

    def finish(self, timeout: timedelta | None) -> None:
        """Wait for the engine and deliver the results. On a GPU, that only queues the work."""
        requests = self.requests
        try:
            results = [handle.wait(UNMONITORED_SECONDS) for handle, _ in requests]
        except TimeoutError:
            results = []
        if len(results) < len(requests):
            monitor = self.new_monitor(timeout)
            results = [monitor.repeat(handle.wait) for handle, _ in requests]
        with self.lock:
            if self.requests:
                self.deliver(results)
                self.requests = ()

    def deliver(self, results: list[Any]) -> None:
        for (_, deliver), result in zip(self.requests, results, strict=True):
            if deliver:
                deliver(result)

    def settle(self, timeout: timedelta | None) -> None:
        """Do all that a wait does on the host."""
        self.finish(timeout)

    def order_stream(self) -> None:
        """Let the current stream see the result of a call that has settled."""

    def can_finish(self) -> bool:
        """Whether finish() would return or raise at once."""
        return all(handle.queued() for handle, _ in self.requests)

    def has_run(self) -> bool:
        """Whether the results of a call that has settled are in place."""
        return True

    def on_device(self) -> AbstractContextManager[object]:
        """Make the call's GPU current, and any stream on which its result is ready."""
        return nullcontext()

    # ---- Waiting and polling ----

    def time_limit(self, timeout: timedelta | None) -> timedelta:
        return timeout or self.members.timeout_of(self.options)  # C++ passes 0 for none.

    def new_monitor(self, timeout: timedelta | None) -> WaitMonitor:
        limit = self.time_limit(timeout)
        if self.peers is None:
            return WaitMonitor(self.what, self.members.ranks, limit, self.members.process_set)
        return WaitMonitor(self.what, self.peers, limit, needs_any=True)

    def mark_observed(self) -> None:
        self.is_observed = True
        if kept:
            with suppress(ValueError):
                kept.remove(self)

    @uncompiled
    def wait(self, timeout: timedelta | None = None) -> bool:
        self.mark_observed()
        if self.monitor:
            error, self.poll_error, self.monitor = self.poll_error, None, None
            if error and not self.can_finish():
                raise error
        self.settle(timeout)
        self.order_stream()
        if self.future:  # A program may read its value next.
            self.complete_future()
            with suppress(RuntimeError):
                self.future.wait()
        return True

    def has_outcome(self) -> bool:
        """Whether the call can finish, or has timed out since the first poll."""
        if self.can_finish():
            return True
        if not self.poll_error:
            self.monitor = self.monitor or self.new_monitor(None)
            try:
                self.monitor.check()
            except RondelError as error:
                self.poll_error = error
        return self.poll_error is not None

    @uncompiled
    def exception(self) -> Exception | None:
        if not (self.has_outcome() and self.can_finish()):
            return self.poll_error
        self.mark_observed()
        try:
            self.settle(None)
        except Exception as error:
            return error
        return None

    @uncompiled
    def is_completed(self) -> bool:
        """As with Gloo, a call that has failed counts as completed."""
        return self.has_outcome() and (self.exception() is not None or self.has_run())

    @uncompiled
    def is_success(self) -> bool:
        return self.exception() is None

    @uncompiled
    def result(self) -> list[Tensor]:
        self.wait()
        return self.outputs

    @uncompiled
    def synchronize(self) -> None:
        if self.devices:
            self.wait()

    @uncompiled
    def block_current_stream(self) -> None:
        self.wait()

    # ---- The future ----

    @uncompiled
    def get_future(self) -> Future:
        if not self.future:
            self.mark_observed()
            self.future = self.completed_future() if self.is_settled() else self.pending_future()
        return self.future

    def is_settled(self) -> bool:
        """A future that is taken earlier goes through its queue, to keep the callbacks in order."""
        return not self.requests and self.exception() is None

    def completed_future(self) -> Future:
        future: Future = torch.futures.Future(devices=list(self.devices))
        with self.on_device():
            future.set_result(self.outputs)
        return future

    def pending_future(self) -> Future:
        """set_exception() would give C++ the exception as a value, so a callback raises it."""

        def outcome(_: Future) -> list[Tensor]:
            if self.future_error:
                raise self.future_error
            self.order_stream()
            return self.outputs

        self.trigger = torch.futures.Future(devices=list(self.devices))
        future = self.trigger.then(outcome)
        _futures.complete_later(self, self.order)
        return future

    def poll(self, seconds: float) -> bool:
        if seconds:
            with suppress(Exception), self.on_device():  # await_outcome() meets any error again.
                for handle, _ in self.requests:
                    handle.wait(seconds)
        try:
            return self.has_outcome()
        except Exception:
            return True

    def await_outcome(self) -> None:
        try:
            if self.poll_error and not self.can_finish():
                raise self.poll_error
            with self.on_device():
                self.settle(None)
        except Exception as error:
            self.future_error = error

    def complete_future(self) -> None:
        with self.lock:
            trigger, self.trigger = self.trigger, None
        if trigger:
            with self.on_device():
                trigger.set_result(None)


class Transfer(Work):
    """A send or a receive. `peers` are those that could complete it."""

    def __init__(
        self,
        what: str,
        requests: Sequence[Request],
        tensors: list[Tensor],
        members: Members,
        peers: Sequence[int],
    ) -> None:
        super().__init__(what, requests, tensors, members)
        self.peers = peers
        self.sender: int | None = None

    def deliver(self, results: list[Any]) -> None:
        super().deliver(results)
        self.sender = results[0]

    @uncompiled
    def source_rank(self) -> int:
        self.wait()
        if self.sender is None:
            raise RuntimeError(f"{self.what} has no source rank")
        return self.members.ranks.index(self.sender)

    _source_rank = source_rank


class Coalesced(Work):
    """The calls that were made inside a coalescing manager."""

    def __init__(self, parts: list[Work], members: Members) -> None:
        outputs = [tensor for part in parts for tensor in part.outputs]
        super().__init__("the coalesced calls", (), outputs, members)
        self.parts = parts
        self.devices = list({device for part in parts for device in part.devices})

    def settle(self, timeout: timedelta | None) -> None:
        for part in self.parts:
            part.mark_observed()
            part.settle(timeout)

    def order_stream(self) -> None:
        for part in self.parts:
            part.order_stream()

    def can_finish(self) -> bool:
        return all(part.can_finish() for part in self.parts)

    def has_run(self) -> bool:
        return all(part.has_run() for part in self.parts)

    def on_device(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.devices[0]) if self.devices else nullcontext()

    def is_settled(self) -> bool:
        """The parts may have used several streams, and only a pending future waits for them all."""
        return False

    def poll(self, seconds: float) -> bool:
        return all(part.poll(seconds) for part in self.parts)
