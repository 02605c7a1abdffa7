"""Run calls on CUDA tensors by the rules of ProcessGroupNCCL.

A synchronous collective runs on the current stream, and an asynchronous one on the group's side
stream. So do the copies before and after it, whose temporaries therefore never leave their stream.
A wait orders the waiter's stream after an event that follows those copies.

A collective is launched before its call returns, which gives all communicators one order. Where the
data crosses host memory, launching would wait for the GPU. There an asynchronous call stays pending
as one on the CPU does, and the first wait queues its copies.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor

from rondel import Handle, _core
from rondel.torch._streams import Marker, current_stream, use_on_current_stream
from rondel.torch._tensors import engine_takes_cuda
from rondel.torch.distributed import _calls
from rondel.torch.distributed._early_exit import WaitMonitor
from rondel.torch.distributed._members import Members
from rondel.torch.distributed._order import CallQueue, Collective, MemoryUse
from rondel.torch.distributed._watchdog import Launch, Watchdog
from rondel.torch.distributed._work import Transfer, Work

FIRST_SLEEP_SECONDS, LAST_SLEEP_SECONDS = 1e-5, 1e-3


@contextmanager
def on_stream(stream: torch.cuda.Stream) -> Iterator[None]:
    """torch.cuda.stream() alone would open a context on the GPU to which it returns."""
    with torch.cuda.device(stream.device_index):
        if current_stream(stream.device_index) == stream.cuda_stream:
            yield
        else:
            with torch.cuda.stream(stream):
                yield


class OnGpu(Work):
    """What all calls on CUDA tensors share."""

    marker: Marker | None = None  # It follows the call and its copies.
    launched: Sequence[Handle[Any]] = ()  # These can still fail, and hold no tensors.

    def deliver(self, results: list[Any]) -> None:
        super().deliver(results)
        self.launched = [handle for handle, _ in self.requests]
        for handle in self.launched:
            handle._forget_result()

    def settle(self, timeout: timedelta | None) -> None:
        """Also raise a mismatch that has been found behind the launch."""
        with torch.cuda.device(self.devices[0]):
            super().settle(timeout)
            if not torch.cuda.is_current_stream_capturing():
                for handle in self.launched:
                    if handle.done():
                        handle.wait()

    def order_stream(self) -> None:
        if self.marker:
            with torch.cuda.device(self.devices[0]):
                self.marker.wait()

    def has_run(self) -> bool:
        """The engine's word counts too, since only then has the call been compared."""
        with torch.cuda.device(self.devices[0]):
            if self.marker and not self.marker.is_reached():
                return False
            if torch.cuda.is_current_stream_capturing():
                return True
            return all(handle.done() for handle in self.launched)


class InStream(Work):
    """Finishes on the stream on which the call was made."""

    stream: torch.cuda.Stream

    def finish(self, timeout: timedelta | None) -> None:
        if self.requests:
            with on_stream(self.stream):
                super().finish(timeout)

    def on_device(self) -> AbstractContextManager[object]:
        return on_stream(self.stream)


class GpuCollective(OnGpu, Collective, InStream):
    """The allocator hands freed memory straight back to the caller's stream. So a call on the side
    stream keeps its tensors until the caller's stream has waited for it."""

    held: Sequence[Tensor] = ()

    def place(self, stream: torch.cuda.Stream, caller: int, memory: MemoryUse) -> None:
        self.devices = [stream.device]
        self.stream = stream
        self.caller = caller
        if stream.cuda_stream != caller:
            self.held = [*memory.inputs, *memory.outputs]

    def finish(self, timeout: timedelta | None) -> None:
        """Finish in order, so that each marker follows the copies of all earlier calls."""
        if self.order.pending:
            self.order.finish_before(self.number, timeout)
        super().finish(timeout)

    def deliver(self, results: list[Any]) -> None:
        super().deliver(results)
        if self.held:
            self.marker = Marker(self.stream.device_index)

    def order_stream(self) -> None:
        waiter = current_stream(self.stream.device_index)
        if waiter != self.stream.cuda_stream:
            self.mark()
            super().order_stream()
        if waiter != self.caller:
            self.record_held()
        self.held = ()

    def has_run(self) -> bool:
        self.mark()
        return super().has_run()

    def mark(self) -> None:
        """A synchronous call seldom needs a marker, and gets one only then."""
        if not self.marker:
            with on_stream(self.stream):
                self.marker = Marker(self.stream.device_index)

    def record_held(self) -> None:
        if self.held:
            with on_stream(self.stream):
                use_on_current_stream(self.held)

    __del__ = record_held


class GpuTransfer(OnGpu, Transfer):
    """The call never waits for its peer, so any order of sends and receives can match.

    It finishes on the stream of its first waiter.
    """

    def deliver(self, results: list[Any]) -> None:
        super().deliver(results)
        self.marker = Marker(self.devices[0].index)

    def can_finish(self) -> bool:
        """A poll must not hold up the current stream, so it waits for the transfer to end."""
        with self.on_device():
            return all(handle.done() for handle, _ in self.requests)

    def on_device(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.devices[0])  # type: ignore[no-any-return]

    def is_settled(self) -> bool:
        return False

    def poll(self, seconds: float) -> bool:
        time.sleep(seconds)
        return super().poll(0)


class GpuCalls:
    """A group's collectives on CUDA tensors."""

    def __init__(self, members: Members) -> None:
        self.members = members
        self.queue = CallQueue()  # The calls that have not been launched.
        self.watchdog = Watchdog(members)
        self.gpu: int | None = None  # That of the last call.
        self.side: torch.cuda.Stream | None = None
        self.side_is_ahead = False  # No synchronous call has followed the side stream's last.
        self.is_eager: bool | None = None  # None until the group has chosen its path.

    def start(
        self,
        what: str,
        plan: Iterator[_calls.Call],
        count: int,
        memory: MemoryUse,
        options: Any,
    ) -> Work:
        gpu = (memory.outputs or memory.inputs)[0].get_device()
        is_async = getattr(options, "asyncOp", True)
        with torch.cuda.device(gpu):
            caller = torch.cuda.current_stream(gpu)
            try:
                stream = self.fork(caller, memory) if is_async else self.join(caller)
            except Exception as error:
                _calls.refuse(self.members, error, count)
                raise
            self.gpu = gpu
            with on_stream(stream):
                requests = _calls.begin(self.members, plan, count)
                work = GpuCollective(what, requests, memory, self.members, options, self.queue)
                work.place(stream, caller.cuda_stream, memory)
                if not is_async or self.launches_at_once():
                    self.launch(work)
        return work

    def fork(self, caller: torch.cuda.Stream, memory: MemoryUse) -> torch.cuda.Stream:
        """Order the side stream after the caller's, and return it."""
        self.queue.wait_for_conflicts(memory)
        if self.side is None or self.side.device_index != caller.device_index:
            self.side = torch.cuda.Stream(caller.device_index)
        self.side.wait_stream(caller)
        self.side_is_ahead = True
        return self.side

    def join(self, caller: torch.cuda.Stream) -> torch.cuda.Stream:
        """Order the caller's stream after the asynchronous calls, and return it."""
        self.queue.finish_before(math.inf, None)
        if self.side is not None and self.side_is_ahead:
            with on_stream(self.side):
                marker = Marker(self.side.device_index)
            marker.wait()
            self.side_is_ahead = False
        return caller

    def launches_at_once(self) -> bool:
        """The first call chooses the path, and is always waited for."""
        if self.is_eager is None and engine_takes_cuda():
            path = _core.gpu_path(self.members.process_set.process_set_id or 0)
            if path is None:
                return True
            hosts = _core.placement()[1]
            is_one_host = len({hosts[rank] for rank in self.members.ranks}) == 1
            self.is_eager = path == "nccl" or (path == "ipc" and is_one_host)
        return bool(self.is_eager)

    def launch(self, work: GpuCollective) -> None:
        try:
            work.finish(None)
        except Exception:
            work.mark_observed()  # The program gets the error, but not the Work.
            raise
        if work.launched and not torch.cuda.is_current_stream_capturing():
            self.watchdog.add(Launch(work.what, work.launched[-1], work.time_limit(None)))

    def drain(self, gpu: int, timeout: timedelta) -> None:
        """Wait until a GPU has run the group's calls and the current stream's work."""
        monitor = WaitMonitor("barrier", self.members.ranks, timeout, self.members.process_set)
        with torch.cuda.device(gpu):
            if torch.cuda.is_current_stream_capturing():
                raise RuntimeError("a barrier waits on the host, so a CUDA graph cannot capture it")
            self.side_is_ahead = True
            event = self.join(torch.cuda.current_stream(gpu)).record_event()
            seconds = FIRST_SLEEP_SECONDS
            while not event.query():
                monitor.check()
                time.sleep(seconds)
                seconds = min(2 * seconds, LAST_SLEEP_SECONDS)
