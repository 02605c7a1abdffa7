"""Start a job without MPI, and watch it until it ends.

An agent on each host starts the ranks there. The agents' messages and this process's signals go
into one queue, and the thread in Supervisor.run() takes all decisions.
"""

import math
import os
import queue
import secrets
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from rondel._command import hosts, signals
from rondel._command.job import Job
from rondel._command.supervisor import agent, placement
from rondel._command.supervisor.agent import Message, as_bytes, as_text
from rondel._command.supervisor.connection import Connection
from rondel._command.supervisor.streams import Input, Output

CONNECT_SECONDS = 120
# sshd refuses logins when more than 10 are in progress, which matters behind a jump host.
LOGINS_AT_ONCE = 10
# After a failure, the other ranks have this long to report it and exit, and then to act on SIGTERM.
FAILURE_SECONDS = 2
TERMINATE_SECONDS = 10
CLOSE_SECONDS = 5


def ending_of(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"died of signal {-status} ({signal.strsignal(-status)})"


def address_of(connection: Connection) -> str:
    """Return the name by which other hosts reach this one. That in a list may be ssh's alone."""
    name = connection.host.name.rpartition("@")[2]
    if hosts.is_ipv6(name):
        return f"[{name}]"
    with suppress(OSError):
        if name not in hosts.LOOPBACK_NAMES and socket.getaddrinfo(name, None):
            return name
    return connection.hostname


def working_folder() -> str:
    with suppress(OSError):
        return os.getcwd()
    return ""


class Supervisor:
    def __init__(self, job: Job, output: IO[bytes] | None = None) -> None:
        """With `output`, the job writes there and gets no input."""
        self.job = job
        self.hosts = placement.hosts_of(job)
        self.slots = placement.slots_of(self.hosts)
        self.output, self.input = Output(job.output, output), Input(is_open=not output)
        self.events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.timer: tuple[float, Callable[[], None]] | None = None  # the next step, and its time
        self.connections: list[Connection] = []  # in the order of the hosts
        self.open: set[Connection] = set()
        self.running: set[int] = set()
        self.status, self.cause = 0, ""  # of the first failure
        self.stop_signal, self.stopped_at = 0, 0.0
        self.is_closing = False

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

    # Starting

    def connect_more(self) -> None:
        waiting = sum(not connection.hostname for connection in self.connections)
        for host in self.hosts[len(self.connections) :][: LOGINS_AT_ONCE - waiting]:
            errors = self.output.descriptors["stderr"]
            self.connections.append(Connection(host, self.job.ssh_arguments, errors, self.receive))
            self.open.add(self.connections[-1])
        self.after(CONNECT_SECONDS, self.give_up_connecting)

    def give_up_connecting(self) -> None:
        late = [each.host.name for each in self.connections if not each.hostname]
        names = ", ".join(late) or self.hosts[0].name
        self.abort(1, f"there was no answer from {names} in {CONNECT_SECONDS} s")

    def on_ready(self, connection: Connection, version: int, hostname: str) -> None:
        connection.hostname = hostname
        if version != agent.VERSION:
            self.abort(1, f"{connection.host.name} has another version of Rondel")
            return
        self.connect_more()
        if all(each.hostname for each in self.connections):
            self.connections[0].send("reserve", is_private=len(self.hosts) == 1)

    def start_ranks(self, place: str) -> None:
        """The secret travels only in the agents' input and in the ranks' environment."""
        first, self.timer = self.connections[0], None
        rendezvous = place if len(self.hosts) == 1 else f"{address_of(first)}:{place}"
        meeting = {"RONDEL_RENDEZVOUS": rendezvous, "RONDEL_SECRET": secrets.token_hex(32)}
        command = list(map(as_text, self.job.rank_command()))
        by_host = dict(zip(self.hosts, self.connections, strict=True))
        for rank, slot in enumerate(self.slots):
            variables = placement.shared_variables(self.job, slot.host) | slot.variables
            env = {as_text(name): as_text(value) for name, value in variables.items()} | meeting
            folder = as_text(working_folder())
            by_host[slot.host].send("start", rank=rank, command=command, env=env, folder=folder)
            self.running.add(rank)
        agent.in_background(self.input.relay, first)

    # Running

    def dispatch(self, connection: Connection, message: Message) -> None:
        match message["kind"]:
            case "ready" if not self.is_closing:
                self.on_ready(connection, message["version"], message["hostname"])
            case "reserved" if not self.is_closing:
                self.start_ranks(message["place"])
            case "exited":
                self.on_exit(message["rank"], message["status"])
            case "closed":
                self.on_closed(connection, message["status"])

    def on_exit(self, rank: int, status: int) -> None:
        self.running.discard(rank)
        if status:
            cause = f"rank {rank} on {self.slots[rank].host.name} {ending_of(status)}"
            self.fail(signals.shell_status(status), cause)
        if not self.running:
            self.close()

    def on_closed(self, connection: Connection, status: int) -> None:
        self.open.discard(connection)
        if self.is_closing:
            return
        name, why = connection.host.name, f"{connection.program} {ending_of(status)}"
        if not self.running:
            self.abort(1, f"cannot start ranks on {name}: {why}")
        elif lost := {rank for rank in self.running if self.slots[rank].host == connection.host}:
            self.running -= lost
            self.fail(1, f"the connection to {name} is lost: {why}")
            if not self.running:
                self.close()

    def signal_ranks(self, number: int) -> None:
        for connection in self.open if self.running else ():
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
            if not self.running or self.is_closing:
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
        """Return when all connections have closed, or at the deadline."""
        while self.open and (now := time.monotonic()) < deadline:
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
        self.output.make_files(len(self.slots))
        try:
            self.connect_more()
            self.handle_events(math.inf if seconds is None else time.monotonic() + seconds)
            if self.open:
                return None
        finally:
            self.close_soon()
            self.handle_events()
        if self.cause:
            self.output.say(self.cause)
        return self.status
