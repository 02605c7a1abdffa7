"""The agent of an elastic job. It also passes lines between its workers and the supervisor.

A worker's engine connects to the agent's socket. In the messages, `rank` is a worker's number.
These come on top of those in agent.py:

From the supervisor                              To the supervisor
  listen   silence_ticks, is_remote                reserved place
  tell     ranks, line                             said     rank, line
  kill     rank                                    hung_up  rank
  written  size (of output that it has printed)    silent   rank (which is killed)
  alive, suspended
"""

import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from rondel._command.supervisor import agent
else:
    import agent  # As a script, this does not load the package.

PROTOCOL = 1
TICK_SECONDS = 0.25
# The supervisor gives a silent host up well before the host gives up the supervisor.
SUPERVISOR_PATIENCE = 3
# So much output may be on its way. The supervisor can then always read on, to the next message.
WINDOW_BYTES = 1 << 18
LONGEST_LINE_BYTES = 1 << 18


@dataclass
class Link:
    """A worker's connection. Its reader closes the sender, which closes the socket."""

    socket: socket.socket
    sender: agent.Sender
    reader: threading.Thread


def is_stopped(process: subprocess.Popen[bytes]) -> bool:
    with suppress(AttributeError, ChildProcessError):
        return bool(os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT))
    return False


def pid_of_peer(peer: socket.socket) -> int:
    """Return 0 if it cannot be known."""
    credentials = struct.Struct("iII")
    with suppress(AttributeError, OSError):
        data = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
        return int(credentials.unpack(data)[0])
    return 0


class ElasticAgent(agent.Agent):
    alive_seconds = TICK_SECONDS

    def __init__(self) -> None:
        super().__init__()
        self.sender = agent.Sender(sys.stdout.buffer)
        self.lock = threading.Lock()  # It guards the ranks, the links and the workers' ticks.
        self.links: dict[int, Link] = {}
        self.silent_ticks: dict[int, int] = {}  # for each worker that lives
        self.supervisor_ticks: int | None = 0  # likewise, and None while it is suspended
        self.window = threading.Condition()
        self.unwritten_bytes = 0

    def send(self, kind: str, **fields: object) -> None:
        self.sender.put(agent.encode(kind, **fields))

    def send_output(self, rank: int, stream: str, data: bytes) -> None:
        with self.window:
            while self.unwritten_bytes >= WINDOW_BYTES and not self.has_killed:
                self.window.wait(TICK_SECONDS)
            self.unwritten_bytes += len(data)
        super().send_output(rank, stream, data)

    def handle(self, kind: str, message: agent.Message) -> None:
        self.supervisor_ticks = None if kind == "suspended" else 0
        match kind:
            case "listen":
                self.listen(**message)
            case "start":
                with self.lock:
                    self.start(**message)
                    self.silent_ticks[message["rank"]] = 0
            case "tell":
                line = agent.as_bytes(message["line"]) + b"\n"
                for link in filter(None, map(self.links.get, message["ranks"])):
                    link.sender.put(line)
            case "kill":
                with self.lock:
                    if process := self.ranks.get(message["rank"]):
                        agent.signal_group(process, signal.SIGKILL)
            case "signal" if message["name"] == "SIGTERM":
                with self.lock:
                    for rank in self.ranks:
                        self.ask_to_leave(rank)
            case "written":
                with self.window:
                    self.unwritten_bytes -= message["size"]
                    self.window.notify_all()
            case _:
                super().handle(kind, message)

    def signal_ranks(self, number: int) -> None:
        with self.lock:
            super().signal_ranks(number)

    def ask_to_leave(self, rank: int) -> None:
        """To reach its next commit, a worker needs its data loaders and the script that runs it."""
        link, process = self.links.get(rank), self.ranks[rank]
        with suppress(OSError):
            if link and (pid := pid_of_peer(link.socket)) and os.getpgid(pid) == process.pid:
                os.kill(pid, signal.SIGTERM)
                return
        agent.signal_group(process, signal.SIGTERM)

    # The workers' connections

    def listen(self, silence_ticks: int, is_remote: bool) -> None:
        path = os.path.join(self.private_folder(), "supervisor")
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path)
        listener.listen(socket.SOMAXCONN)
        agent.in_background(self.accept, listener)
        agent.in_background(self.count_silence, silence_ticks, is_remote)
        self.send("reserved", place=agent.as_text(path))

    def accept(self, listener: socket.socket) -> None:
        while True:
            agent.in_background(self.serve_worker, listener.accept()[0])

    def serve_worker(self, peer: socket.socket) -> None:
        link = Link(peer, agent.Sender(peer), threading.current_thread())
        rank = None
        try:
            with suppress(OSError), peer.makefile("rb") as file:
                rank = self.greet(file.readline(LONGEST_LINE_BYTES), link)
                while (line := file.readline(LONGEST_LINE_BYTES)).endswith(b"\n"):
                    with self.lock:
                        if rank in self.silent_ticks:
                            self.silent_ticks[rank] = 0
                    if line != b"alive\n":
                        self.send("said", rank=rank, line=agent.as_text(line[:-1]))
        except ValueError as error:
            link.sender.put(f"refuse {error}\n".encode())
        link.sender.close()
        if rank is not None:
            self.send("hung_up", rank=rank)

    def greet(self, line: bytes, link: Link) -> int:
        """Return the number of the worker that says hello."""
        words = line.split()
        if words[:2] != [b"hello", b"%d" % PROTOCOL] or len(words) != 3 or not words[2].isdigit():
            raise ValueError("the program has another version of Rondel than rondel run")
        rank = int(words[2])
        with self.lock:
            if rank in self.links or rank not in self.silent_ticks:
                raise ValueError(
                    f"another process has been worker {rank} of this elastic job: "
                    "start a worker's child with rondel run -n 1"
                )
            self.links[rank] = link
        return rank

    # Silence and exits

    def count_silence(self, limit: int, is_remote: bool) -> None:
        """Count ticks and not time, so that a host that was suspended loses nobody."""
        while True:
            time.sleep(TICK_SECONDS)
            with self.lock:
                for rank in list(self.silent_ticks):
                    self.check_worker(rank, limit)
            # On the supervisor's own host, the pipe shows reliably whether it is there.
            if is_remote and (ticks := self.supervisor_ticks) is not None:
                self.supervisor_ticks = ticks + 1
                if ticks >= SUPERVISOR_PATIENCE * limit:
                    self.signal_ranks(signal.SIGKILL)
                    self.resources.close()
                    os._exit(1)  # The other threads may wait for the connection for ever.

    def check_worker(self, rank: int, limit: int) -> None:
        """Before its first init() a worker sends nothing, and only a stop counts as silence."""
        link, process = self.links.get(rank), self.ranks[rank]
        should_speak = (link and not link.sender.is_closed) or is_stopped(process)
        self.silent_ticks[rank] = self.silent_ticks[rank] + 1 if should_speak else 0
        if self.silent_ticks[rank] > limit:
            del self.silent_ticks[rank]
            self.send("silent", rank=rank)
            agent.signal_group(process, signal.SIGKILL)

    def watch(self, rank: int, relays: list[threading.Thread]) -> None:
        """Report a worker's exit after its last line, and then release all that it had."""
        process = self.ranks[rank]
        status = agent.wait_for_exit(process)
        with self.lock:
            self.silent_ticks.pop(rank, None)
            link = self.links.pop(rank, None)
        if link:
            with suppress(OSError):  # A child of the worker may keep the connection open.
                link.socket.shutdown(socket.SHUT_RDWR)
            link.reader.join()
        self.send("exited", rank=rank, status=status)
        agent.signal_group(process, signal.SIGTERM)
        agent.signal_group(process, signal.SIGCONT)
        agent.join(relays, agent.KILL_SECONDS)
        with self.lock:
            agent.signal_group(process, signal.SIGKILL)
            del self.ranks[rank]
        process.wait()
        agent.join(relays)

    def end(self) -> None:
        super().end()
        self.sender.close()
        self.sender.thread.join()


if __name__ == "__main__":
    sys.exit(agent.main(ElasticAgent()))
