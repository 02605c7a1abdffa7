"""The program that starts, watches and ends the ranks of one host, on behalf of the supervisor.

It runs as a script, and uses only the standard library. Each line of its input and its output is
one message, so that it works alike through a pipe and through ssh. When its input ends, it ends
its ranks: none outlives the supervisor or the connection.

From the supervisor                      To the supervisor
  start    rank, command, env, folder      ready    version, hostname
  reserve  is_private                      reserved place
  signal   name                            output   rank, stream, data
  input    rank, data (empty at the end)   consumed
  end                                      exited   rank, status
                                           alive
"""

import ctypes
import json
import os
import queue
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any

VERSION = 1
MARK = b"rondel-agent:"  # A login script may print to the same output.
KILL_SECONDS = 1  # from SIGTERM to SIGKILL
LINE_SECONDS = 0.1  # how long the start of a line waits for its end
CHUNK_BYTES = 1 << 16
LAST_OUTPUT_BYTES = 1 << 20  # more than a pipe holds
LONGEST_SOCKET_FOLDER = 64  # The path of a socket has at most 103 bytes on macOS.
PR_SET_PDEATHSIG = 1

Message = dict[str, Any]


def encode(kind: str, **fields: object) -> bytes:
    return MARK + json.dumps({"kind": kind, **fields}).encode() + b"\n"


def as_text(data: bytes | str) -> str:
    """Give a character for each byte, since JSON has no bytes and hosts may differ in locale."""
    return os.fsencode(data).decode("latin-1")


def as_bytes(text: str) -> bytes:
    return text.encode("latin-1")


def write_all(descriptor: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(descriptor, left) :]
        except BlockingIOError:  # Another program has made a shared terminal non-blocking.
            wait_for(descriptor, select.POLLOUT)


def wait_for(descriptor: int, event: int, seconds: float | None = None) -> bool:
    if sys.platform == "darwin":  # Its poll() does not work on terminals.
        reads = event == select.POLLIN
        return any(select.select([descriptor] * reads, [descriptor] * (not reads), [], seconds))
    waiter = select.poll()
    waiter.register(descriptor, event)
    return bool(waiter.poll(None if seconds is None else seconds * 1000))


def in_background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


class Sender:
    """Writes to a file on a thread of its own, so a peer that does not read holds up nobody."""

    def __init__(self, file: IO[bytes] | socket.socket) -> None:
        self.waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.is_closed = False
        self.thread = in_background(self.write, file)

    def put(self, data: bytes) -> None:
        if not self.is_closed:
            self.waiting.put(data)

    def close(self) -> None:
        """Have the file closed when all is written."""
        self.is_closed = True
        self.waiting.put(b"")

    def write(self, file: IO[bytes] | socket.socket) -> None:
        with file:
            while data := self.waiting.get():
                with suppress(OSError):  # Whoever reads from the peer learns that it has gone.
                    write_all(file.fileno(), data)


def open_terminal() -> tuple[int, int]:
    """Make a rank's standard output. Programs flush each line to a terminal, but not to a pipe."""
    try:
        ours, theirs = os.openpty()
    except OSError:
        return os.pipe()
    tty.setraw(theirs)
    return ours, theirs


def reserve_port() -> socket.socket:
    """Keep a port from being handed out. Rank 0 can still listen on it, since this does not."""
    has_ipv6 = socket.has_dualstack_ipv6()
    holder = socket.socket(socket.AF_INET6 if has_ipv6 else socket.AF_INET)
    if has_ipv6:
        holder.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    holder.bind(("", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder


def wait_for_exit(process: subprocess.Popen[bytes]) -> int:
    """Do not reap the process, so that no other process group can get its number."""
    if not hasattr(os, "waitid"):
        return process.wait()
    ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert ended
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status


def signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


def join(threads: list[threading.Thread], seconds: float | None = None) -> None:
    start = time.monotonic()
    for thread in threads:
        thread.join(None if seconds is None else max(0, start + seconds - time.monotonic()))


class Agent:
    alive_seconds: float = 15

    def __init__(self) -> None:
        self.resources = ExitStack()
        self.ranks: dict[int, subprocess.Popen[bytes]] = {}
        self.threads: list[threading.Thread] = []  # They end when the ranks and their output have.
        self.output_lock = threading.Lock()
        self.has_killed = False
        self.prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

    def send(self, kind: str, **fields: object) -> None:
        # If the supervisor has gone, the end of the input tells the main thread.
        with self.output_lock, suppress(OSError):
            write_all(sys.stdout.fileno(), encode(kind, **fields))

    def send_output(self, rank: int, stream: str, data: bytes) -> None:
        self.send("output", rank=rank, stream=stream, data=as_text(data))

    def private_folder(self) -> str:
        fits = len(os.fsencode(tempfile.gettempdir())) <= LONGEST_SOCKET_FOLDER
        folder = tempfile.mkdtemp(prefix="rondel-", dir=None if fits else "/tmp")
        self.resources.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def reserve(self, is_private: bool) -> None:
        """Find the ranks a place to meet: a socket that only this user can open, or a port."""
        if is_private:
            self.send("reserved", place=as_text(os.path.join(self.private_folder(), "rendezvous")))
        else:
            holder = self.resources.enter_context(reserve_port())
            self.send("reserved", place=str(holder.getsockname()[1]))

    def end_with_agent(self) -> None:
        if self.prctl:
            self.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    def start(self, rank: int, command: list[str], env: dict[str, str], folder: str) -> None:
        try:
            os.chdir(as_bytes(folder or "."))
        except OSError as error:
            note = f"rondel: rank {rank} starts in {os.getcwd()}: {error}\n"
            self.send("output", rank=rank, stream="stderr", data=as_text(note))
        pipes = {"stdout": open_terminal(), "stderr": os.pipe()}
        self.ranks[rank] = subprocess.Popen(
            list(map(as_bytes, command)),
            env=dict(os.environb) | {as_bytes(name): as_bytes(env[name]) for name in env},
            stdin=subprocess.PIPE if rank == 0 else subprocess.DEVNULL,
            stdout=pipes["stdout"][1],
            stderr=pipes["stderr"][1],
            close_fds=False,  # The command may use a descriptor, as in --config <(...).
            start_new_session=True,
            preexec_fn=self.end_with_agent,  # noqa: PLW1509  it takes no lock
        )
        relays = []
        for stream, (ours, theirs) in pipes.items():
            os.close(theirs)
            relays.append(in_background(self.relay, rank, stream, ours))
        self.threads = [thread for thread in self.threads if thread.is_alive()]
        self.threads.append(in_background(self.watch, rank, relays))

    def watch(self, rank: int, relays: list[threading.Thread]) -> None:
        self.send("exited", rank=rank, status=wait_for_exit(self.ranks[rank]))
        join(relays)

    def chunks(self, rank: int, descriptor: int) -> Iterator[bytes]:
        """Yield what a rank writes, and nothing after a pause. A daemon may keep the pipe open."""
        left = LAST_OUTPUT_BYTES
        with suppress(OSError):  # A terminal ends with EIO.
            while left > 0:
                is_last = self.has_killed or rank not in self.ranks
                if wait_for(descriptor, select.POLLIN, LINE_SECONDS):
                    if not (data := os.read(descriptor, CHUNK_BYTES)):
                        return
                    left -= len(data) * is_last
                    yield data
                elif is_last:
                    return
                else:
                    yield b""

    def relay(self, rank: int, stream: str, descriptor: int) -> None:
        """Send whole lines where that is possible, so that those of two ranks do not mix."""
        held = b""
        for data in self.chunks(rank, descriptor):
            held += data
            end = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
            if not data or len(held) - end >= CHUNK_BYTES:
                end = len(held)
            if end:
                self.send_output(rank, stream, held[:end])
                held = held[end:]
        os.close(descriptor)
        if held:
            self.send_output(rank, stream, held)

    def feed(self, rank: int, data: str) -> None:
        """The supervisor sends more only after "consumed", which does not come if none is read."""
        if not (process := self.ranks.get(rank)):
            return
        pipe = process.stdin
        assert pipe
        if not data:
            pipe.close()
            return
        with suppress(BrokenPipeError):
            write_all(pipe.fileno(), as_bytes(data))
            self.send("consumed")

    def signal_ranks(self, number: int) -> None:
        for process in self.ranks.values():
            signal_group(process, number)

    def keep_alive(self) -> None:
        """Only a host that sends something learns that its connection has broken."""
        while True:
            time.sleep(self.alive_seconds)
            self.send("alive")

    def serve(self) -> None:
        self.send("ready", version=VERSION, hostname=os.uname().nodename)
        in_background(self.keep_alive)
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):
                return
            message = json.loads(line.removeprefix(MARK))
            if (kind := message.pop("kind")) == "end":
                return
            self.handle(kind, message)

    def handle(self, kind: str, message: Message) -> None:
        match kind:
            case "reserve":
                self.reserve(**message)
            case "start":
                self.start(**message)
            case "signal":
                self.signal_ranks(signal.Signals[message["name"]])
            case "input":
                in_background(self.feed, message["rank"], message["data"])

    def end(self) -> None:
        """End the ranks and what they have left in their process groups, and send their output."""
        self.signal_ranks(signal.SIGTERM)
        self.signal_ranks(signal.SIGCONT)
        join(self.threads, KILL_SECONDS)
        self.signal_ranks(signal.SIGKILL)
        self.has_killed = True
        self.resources.close()
        join(self.threads)
        for process in self.ranks.values():
            process.wait()


def main(agent: Agent) -> str | None:
    # A scheduler may signal every process of a job, and the ranks must keep their time to save.
    # Unlike SIG_IGN, a handler is not inherited.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, statuses are lost.
    try:
        agent.serve()
    except OSError as error:
        return f"rondel: cannot start ranks on {os.uname().nodename}: {error}"
    finally:
        agent.end()
    return None


if __name__ == "__main__":
    sys.exit(main(Agent()))
