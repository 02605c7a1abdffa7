"""Start a job without MPI, and watch it until it ends.

An agent on each host starts the ranks there. This is the supervisor of an ordinary job, which ends
when a rank fails.
"""

import secrets
import socket
from contextlib import suppress
from typing import IO

from rondel._command import hosts, signals
from rondel._command.job import Job
from rondel._command.supervisor import agent, placement
from rondel._command.supervisor.agent import Message
from rondel._command.supervisor.connection import AGENT, CONNECT_SECONDS, LOGINS_AT_ONCE, Connection
from rondel._command.supervisor.loop import Loop


def address_of(connection: Connection) -> str:
    """Return the name by which other hosts reach this one. That in a list may be ssh's alone."""
    name = connection.host.name.rpartition("@")[2]
    if hosts.is_ipv6(name):
        return f"[{name}]"
    with suppress(OSError):
        if name not in hosts.LOOPBACK_NAMES and socket.getaddrinfo(name, None):
            return name
    return connection.hostname


class Supervisor(Loop):
    def __init__(self, job: Job, output: IO[bytes] | None = None) -> None:
        super().__init__(job, output)
        self.hosts = placement.hosts_of(job)
        self.slots = placement.slots_of(self.hosts)
        self.connections: list[Connection] = []  # in the order of the hosts
        self.running: set[int] = set()

    # Starting

    def begin(self) -> None:
        self.output.make_files(range(len(self.slots)))
        self.connect_more()

    def connect_more(self) -> None:
        waiting = sum(not connection.hostname for connection in self.connections)
        for host in self.hosts[len(self.connections) :][: LOGINS_AT_ONCE - waiting]:
            self.connections.append(self.open_connection(host, AGENT))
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
        by_host = dict(zip(self.hosts, self.connections, strict=True))
        for rank, slot in enumerate(self.slots):
            self.start_rank(by_host[slot.host], rank, slot.variables, meeting)
            self.running.add(rank)
        agent.in_background(self.input.relay, first)

    # Running

    def has_ranks(self) -> bool:
        return bool(self.running)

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
            cause = f"rank {rank} on {self.slots[rank].host.name} {signals.ending_of(status)}"
            self.fail(signals.shell_status(status), cause)
        if not self.running:
            self.close()

    def on_closed(self, connection: Connection, status: int) -> None:
        self.open.discard(connection)
        if self.is_closing:
            return
        name, why = connection.host.name, f"{connection.program} {signals.ending_of(status)}"
        if not self.running:
            self.abort(1, f"cannot start ranks on {name}: {why}")
        elif lost := {rank for rank in self.running if self.slots[rank].host == connection.host}:
            self.running -= lost
            self.fail(1, f"the connection to {name} is lost: {why}")
            if not self.running:
                self.close()
