"""What the supervisors of ordinary and of elastic jobs share: events, signals and the job's end.

The agents' messages and this process's signals go into one queue, and the thread in run() takes all
decisions.
"""

import math
import os
import queue
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from rondel._command import signals
from rondel._command.hosts import Host
from rondel._command.job import Job
from rondel._command.supervisor import placement
from rondel._command.supervisor.agent import Message, as_bytes, as_text
from rondel._command.supervisor.connection import Connection
from rondel._command.supervisor.streams import Input, Output

# After a failure, the other ranks have this long to report it and exit, and then to act on SIGTERM.
FAILURE_SECONDS = 2
TERMINATE_SECONDS = 10
CLOSE_SECONDS = 5


def working_folder() -> str:
    with suppress(OSError):
        return os.getcwd()
    return ""


class Loop(ABC):
    signals_handled: tuple[int, ...] = signals.STOP_SIGNALS + signals.USER_SIGNALS

    def __init__(self, job: Job, output: IO[bytes] | None) -> None:
        """With `output`, the job writes there and gets no input."""
        self.job = job
        self.output = Output(job.output, output, "worker" if job.elastic else "rank")
        self.input = Input(is_open=not output)
        self.events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.timer: tuple[float, Callable[[], None]] | None = None  # the next step, and its time
        self.open: set[Connection] = set()
        self.status, self.cause = 0, ""  # of the first failure
        self.stop_signal, self.stopped_at = 0, 0.0
        self.is_closing = False

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def dispatch(self, connection: Connection, message: Message) -> None: ...

    @abstractmethod
    def has_ranks(self) -> bool: ...

    def is_active(self) -> bool:
        return bool(self.open)

    # Signal handlers and the connections' threads call these two.

    def handle_signal(self, number: int, _: object) -> None:
        act = self.signal_ranks if number in signals.USER_SIGNALS else self.stop
        self.events.put(lambda: act(number))

    def receive(self, connection: Connection, message: Message) -> None:
        if message["kind"] == "consumed":
            self.input.may_send.release()
        elif message["kind"] == "output":
            try:
                self.output.write(message["rank"], message["stream"], as_bytes(message["data"]))
            except BrokenPipeError:
                self.events.put(lambda: self.abort(128 + signal.SIGPIPE, ""))
            except OSError as error:
                cause = f"cannot write the job's output: {error.strerror}"
                self.events.put(lambda: self.abort(1, cause))
        else:
            self.events.put(lambda: self.dispatch(connection, message))

    # Running

    def open_connection(self, host: Host, program: list[str]) -> Connection:
        errors = self.output.descriptors["stderr"]
        connection = Connection(host, program, self.job.ssh_arguments, errors, self.receive)
        self.open.add(connection)
        return connection

    def start_rank(
        self, connection: Connection, rank: int, own: dict[str, str], meeting: dict[str, str]
    ) -> None:
        """`meeting` has the variables that came from an agent, and so are encoded already."""
        variables = placement.shared_variables(self.job, connection.host) | own
        env = {as_text(name): as_text(value) for name, value in variables.items()} | meeting
        command = list(map(as_text, self.job.rank_command()))
        connection.send(
            "start", rank=rank, command=command, env=env, folder=as_text(working_folder())
        )

    def signal_ranks(self, number: int) -> None:
        for connection in self.open if self.has_ranks() else ():
            connection.send("signal", name=signal.Signals(number).name)

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        self.timer = (time.monotonic() + seconds, action)

    # Ending

    def fail(self, status: int, cause: str) -> None:
        """Keep the first failure, and begin to end the job unless that has begun."""
        if self.status:
            return
        self.status, self.cause = status, cause
        if not (self.stop_signal or self.is_closing):
            self.after(FAILURE_SECONDS, self.terminate)

    def terminate(self) -> None:
        self.signal_ranks(signal.SIGTERM)
        self.signal_ranks(signal.SIGCONT)
        self.after(TERMINATE_SECONDS, self.close_soon)

    def stop(self, number: int) -> None:
        """Pass the first signal on to the ranks. A second one, or the clock, forces the stop."""
        if not self.stop_signal:
            self.stop_signal, self.stopped_at = number, time.monotonic()
            if not self.has_ranks() or self.is_closing:
                self.force_stop()
                return
            self.signal_ranks(number)
            self.after(signals.GRACE_SECONDS, self.force_stop)
        elif time.monotonic() - self.stopped_at > signals.REPEAT_SECONDS:
            self.force_stop()

    def force_stop(self) -> None:
        self.status, self.cause = 128 + self.stop_signal, ""
        self.close_soon()

    def abort(self, status: int, cause: str) -> None:
        self.fail(status, cause)
        self.close_soon()

    def close(self) -> None:
        """Close all connections. Their last output may take as long as its reader does."""
        if not self.is_closing:
            self.is_closing, self.timer = True, None
            self.input.stop()
            for connection in self.open:
                connection.close()

    def close_soon(self) -> None:
        self.close()
        if not self.timer:
            self.after(CLOSE_SECONDS, self.abandon)

    def abandon(self) -> None:
        while self.open:
            self.open.pop().abandon()

    def handle_events(self, deadline: float = math.inf) -> None:
        """Return when the job has ended, or at the deadline."""
        while self.is_active() and (now := time.monotonic()) < deadline:
            due, action = self.timer or (math.inf, None)
            if action and due <= now:
                self.timer = None
                action()
                continue
            try:
                # A signal that another thread has taken is only handled when this one wakes.
                event = self.events.get(timeout=min(due - now, deadline - now, 0.5))
            except queue.Empty:
                continue
            event()

    def run(self, seconds: float | None = None) -> int | None:
        """Return the job's status as a shell would, or None if it has run out of time."""
        try:
            self.begin()
            self.handle_events(math.inf if seconds is None else time.monotonic() + seconds)
            if self.is_active():
                return None
        finally:
            self.close_soon()
            self.handle_events()
        if self.cause:
            self.output.say(self.cause)
        return self.status
