"""The supervisor of an elastic job. It carries out what membership.py decides."""

import math
import os
import queue
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import IO

from rondel._command import hosts, rank, signals
from rondel._command.cli import CommandError
from rondel._command.hosts import Host
from rondel._command.job import Job
from rondel._command.supervisor import agent, elastic_agent
from rondel._command.supervisor.agent import Message, as_bytes, as_text
from rondel._command.supervisor.connection import AGENT, Connection
from rondel._command.supervisor.elastic import discovery
from rondel._command.supervisor.elastic.membership import Membership
from rondel._command.supervisor.elastic.roster import Worker
from rondel._command.supervisor.elastic_agent import TICK_SECONDS
from rondel._command.supervisor.loop import CLOSE_SECONDS, Loop

# Unlike -I, these options leave the script's folder on the path, where it finds agent.py.
ELASTIC_AGENT = [AGENT[0], "-E", "-s", "-S", elastic_agent.__file__]
LONGEST_LINE_BYTES = 399  # of a line with text


def encoded(line: str) -> str:
    """Make a line fit the protocol."""
    if line.startswith("data "):
        return line
    data = " ".join(line.splitlines()).encode(errors="replace")
    if len(data) > LONGEST_LINE_BYTES:
        data = data[: LONGEST_LINE_BYTES - 3].decode(errors="ignore").encode() + b"..."
    return as_text(data)


class ElasticSupervisor(Loop):
    signals_handled = (*Loop.signals_handled, signal.SIGTSTP)

    def __init__(self, job: Job, output: IO[bytes] | None = None) -> None:
        super().__init__(job, output)
        assert job.elastic
        self.rules = job.elastic
        self.membership = Membership(self.rules, job.ranks, secrets.randbits(31), self)
        self.staff = self.membership.staff
        self.is_decision_due = False
        self.script = discovery.Script(self.rules)
        self.local_name = ""  # This host keeps its first name, whatever a later list calls it.
        self.connections: dict[str, Connection] = {}  # those in use, by host
        self.places: dict[Connection, str] = {}  # the sockets of their agents
        self.silent_ticks: dict[Connection, int] = {}
        self.silence_limit = math.ceil(self.rules.silence_seconds / TICK_SECONDS)
        self.closing_ticks: dict[Connection, int] = {}  # of those no longer in use
        # All printing is done by one thread, so that a slow reader delays no decision.
        self.printing: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.is_printing = True

    def begin(self) -> None:
        agent.in_background(self.print_all)
        agent.in_background(self.send_ticks)
        self.output.make_files([0])  # A bad folder is reported before anything starts.
        if self.rules.discovery_script:
            agent.in_background(self.script.repeat, partial(self.post, self.list_hosts), self.say)
        self.handle(self.list_hosts, self.job.hosts)

    def has_ranks(self) -> bool:
        return bool(self.staff.workers)

    def is_active(self) -> bool:
        return self.is_printing or bool(self.open)

    # Signal handlers and other threads call these.

    def post(self, event: Callable[..., None], *arguments: object) -> None:
        self.events.put(partial(self.handle, event, *arguments))

    def handle_signal(self, number: int, frame: object) -> None:
        if number == signal.SIGTSTP:
            self.events.put(self.suspend)
        else:
            super().handle_signal(number, frame)

    def receive(self, connection: Connection, message: Message) -> None:
        if message["kind"] == "output":
            self.printing.put(partial(self.print_output, connection, message))
        else:
            super().receive(connection, message)

    def print_output(self, connection: Connection, message: Message) -> None:
        super().receive(connection, message)
        connection.send("written", size=len(message["data"]))

    def make_files(self, number: int) -> None:
        try:
            self.output.make_files([number])
        except CommandError as error:
            self.events.put(partial(self.abort, 1, str(error)))

    def print_all(self) -> None:
        for task in iter(self.printing.get, None):
            task()
        self.events.put(self.stop_printing)

    def send_ticks(self) -> None:
        """A tick waits for the last, and so for all messages that came before that."""
        has_run = threading.Semaphore(0)
        while not self.is_closing:
            time.sleep(TICK_SECONDS)
            self.post(self.tick)
            self.events.put(has_run.release)
            while not (has_run.acquire(timeout=TICK_SECONDS) or self.is_closing):
                continue

    # Events

    def handle(self, event: Callable[..., None], *arguments: object) -> None:
        """One decision serves all events that are in the queue already."""
        if not self.is_closing:
            event(*arguments)
            if not self.is_decision_due:
                self.is_decision_due = True
                self.events.put(self.decide)

    def decide(self) -> None:
        self.is_decision_due = False
        if not self.is_closing:
            self.membership.decide()

    def list_hosts(self, listed: list[Host]) -> None:
        slots = {}
        for host in listed:
            if is_local := hosts.is_this_host(host.name):
                self.local_name = self.local_name or host.name
            slots[self.local_name if is_local else host.name] = host.slots
        self.staff.list_hosts(slots)

    def tick(self) -> None:
        for name, connection in list(self.connections.items()):
            connection.send("alive")
            self.silent_ticks[connection] += bool(connection.hostname)
            if self.silent_ticks[connection] > self.silence_limit:
                self.lose_host(name, f"it was silent for {self.rules.silence_seconds:g} s")
        for connection in list(self.closing_ticks):
            self.closing_ticks[connection] += 1
            if self.closing_ticks[connection] * TICK_SECONDS >= CLOSE_SECONDS:
                connection.abandon()
                self.forget(connection)
        self.membership.on_tick(TICK_SECONDS)

    def dispatch(self, connection: Connection, message: Message) -> None:
        if message["kind"] == "closed":
            self.forget(connection)
        if self.connections.get(connection.host.name) is connection:
            self.silent_ticks[connection] = 0
            if message.get("line", "").startswith("committed") and not self.is_closing:
                self.on_message(connection, message)  # These are many, and the next tick decides.
            elif message["kind"] != "alive":
                self.handle(self.on_message, connection, message)

    def on_message(self, connection: Connection, message: Message) -> None:
        name, worker = connection.host.name, self.staff.workers.get(message.get("rank", -1))
        match message["kind"]:
            case "ready" if message["version"] != agent.VERSION:
                self.lose_host(name, "it has another version of Rondel")
            case "ready":
                connection.hostname, is_remote = message["hostname"], not hosts.is_this_host(name)
                connection.send("listen", silence_ticks=self.silence_limit, is_remote=is_remote)
            case "reserved":
                self.places[connection] = message["place"]
                self.membership.on_connected(self.staff.nodes[name])
            case "closed":
                self.lose_host(name, f"{connection.program} {signals.ending_of(message['status'])}")
            case "said" if worker:
                with suppress(ValueError):  # A line that breaks the protocol is ignored.
                    self.membership.on_line(
                        worker, as_bytes(message["line"]).decode(errors="replace")
                    )
            case "hung_up" if worker:
                self.membership.on_hung_up(worker)
            case "silent" if worker:
                self.membership.on_silent(worker)
            case "exited" if worker:
                self.membership.on_exit(worker, message["status"])

    def lose_host(self, name: str, why: str) -> None:
        self.membership.on_disconnected(self.staff.nodes[name], why)

    def suspend(self) -> None:
        """On Ctrl-Z, ask the agents to wait for this process however long it is stopped."""
        for connection in self.connections.values():
            connection.send("suspended")
        time.sleep(TICK_SECONDS)  # Other threads write the messages.
        os.kill(os.getpid(), signal.SIGSTOP)

    # The effects of the decisions

    def connect(self, host: str) -> None:
        try:
            self.connections[host] = self.open_connection(Host(host), ELASTIC_AGENT)
            self.silent_ticks[self.connections[host]] = 0
        except CommandError as error:
            self.post(self.fail_to_connect, host, str(error))

    def fail_to_connect(self, host: str, why: str) -> None:
        if host in self.staff.nodes and host not in self.connections:
            self.lose_host(host, why)

    def disconnect(self, host: str) -> None:
        if connection := self.connections.pop(host, None):
            del self.silent_ticks[connection]
            self.places.pop(connection, None)
            if connection in self.open:
                self.closing_ticks[connection] = 0
                connection.close()

    def launch(self, worker: Worker) -> None:
        connection = self.connections[worker.node.name]
        slots = max(min(worker.node.slots, self.rules.max_ranks), worker.slot + 1)
        own = {"LOCAL_RANK": str(worker.slot), rank.SLOTS_VARIABLE: str(slots)}
        meeting = {"_RONDEL_SUPERVISOR": f"{worker.number}:{self.places[connection]}"}
        self.printing.put(partial(self.make_files, worker.number))
        self.start_rank(connection, worker.number, own, meeting)
        if worker.number == 0:
            agent.in_background(self.input.relay, connection)

    def kill(self, worker: Worker) -> None:
        self.connections[worker.node.name].send("kill", rank=worker.number)

    def tell(self, workers: Iterable[Worker], line: str) -> None:
        by_host: dict[str, list[int]] = {}
        for worker in workers:
            by_host.setdefault(worker.node.name, []).append(worker.number)
        for host, numbers in by_host.items():
            self.connections[host].send("tell", ranks=numbers, line=encoded(line))

    def say(self, text: str) -> None:
        self.printing.put(partial(self.output.say, text, None))

    def finish(self, status: int, cause: str) -> None:
        self.status, self.cause = status, cause
        if self.stop_signal:
            self.close_soon()
        else:
            self.close()

    # Ending

    def stop(self, number: int) -> None:
        super().stop(number)
        self.handle(self.membership.on_stop, number)

    def close(self) -> None:
        """A host that has gone silent must not keep the job from ending."""
        if not self.is_closing:
            super().close()
            self.script.stop()
            self.after(self.rules.silence_seconds + CLOSE_SECONDS, self.abandon_connections)
            self.finish_printing()

    def close_soon(self) -> None:
        self.close()
        if not (self.timer and self.timer[1] == self.abandon):
            self.after(CLOSE_SECONDS, self.abandon)

    def forget(self, connection: Connection) -> None:
        self.open.discard(connection)
        self.closing_ticks.pop(connection, None)
        self.finish_printing()

    def finish_printing(self) -> None:
        if self.is_closing and not self.open:
            self.printing.put(None)

    def stop_printing(self) -> None:
        self.is_printing = False

    def abandon_connections(self) -> None:
        super().abandon()
        self.finish_printing()

    def abandon(self) -> None:
        self.abandon_connections()
        self.stop_printing()
