"""The job's standard streams: input goes to rank 0, and the output of all ranks comes here."""

import os
import select
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from rondel._command.cli import CommandError
from rondel._command.job import OutputStyle
from rondel._command.supervisor import agent
from rondel._command.supervisor.connection import Connection

INPUT_BYTES = 1 << 12
POLL_SECONDS = 0.1


def descriptor_of(file: IO[bytes] | IO[str] | None) -> int | None:
    return None if file is None or file.closed else file.fileno()


class Output:
    """Writes what the ranks print. Any thread may call it, and a slow reader slows the ranks."""

    def __init__(self, style: OutputStyle, file: IO[bytes] | None, noun: str) -> None:
        """`noun` is what a process is called in the names of the folders."""
        self.style, self.noun = style, noun
        self.descriptors = {
            "stdout": descriptor_of(file or sys.__stdout__),
            "stderr": descriptor_of(file or sys.__stderr__),
        }
        self.lock = threading.Lock()
        self.unfinished: set[tuple[int, str]] = set()  # the streams that are inside a line

    def path_of(self, rank: int, stream: str) -> Path:
        return Path(self.style.folder, f"{self.noun}.{rank}", stream)

    def make_files(self, ranks: Iterable[int]) -> None:
        try:
            for rank in ranks if self.style.folder else ():
                for stream in self.descriptors:
                    self.path_of(rank, stream).parent.mkdir(parents=True, exist_ok=True)
                    self.path_of(rank, stream).write_bytes(b"")
        except OSError as error:
            raise CommandError(f"cannot make {error.filename}: {error.strerror}") from None

    def tagged(self, rank: int, stream: str, data: bytes) -> bytes:
        tag = f"{time.asctime() if self.style.timestamps else ''}[{rank}]<{stream}>:".encode()
        start = b"" if (rank, stream) in self.unfinished else tag
        return start + data[:-1].replace(b"\n", b"\n" + tag) + data[-1:]

    def write(self, rank: int, stream: str, data: bytes) -> None:
        with self.lock:
            if self.style.folder:
                with self.path_of(rank, stream).open("ab") as file:
                    file.write(data)
            if (descriptor := self.descriptors[stream]) is not None:
                shown = self.tagged(rank, stream, data) if self.style.tags else data
                agent.write_all(descriptor, shown)
            if data.endswith(b"\n"):
                self.unfinished.discard((rank, stream))
            else:
                self.unfinished.add((rank, stream))

    def say(self, text: str, seconds: float | None = 1) -> None:
        """Print a line of the supervisor's own. It is dropped if the reader takes none in time."""
        descriptor = self.descriptors["stderr"]
        if descriptor is not None and agent.wait_for(descriptor, select.POLLOUT, seconds):
            start = "\n" if any(stream == "stderr" for _, stream in set(self.unfinished)) else ""
            with suppress(OSError):
                agent.write_all(descriptor, os.fsencode(f"{start}rondel: {text}\n"))
            self.unfinished -= {each for each in set(self.unfinished) if each[1] == "stderr"}


def is_in_background(descriptor: int) -> bool:
    """If so, reading the terminal would stop this process."""
    with suppress(OSError):
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    return False


class Input:
    """Sends this process's input to rank 0, one piece at a time."""

    def __init__(self, is_open: bool) -> None:
        self.descriptor = descriptor_of(sys.__stdin__) if is_open else None
        self.may_send = threading.Semaphore()
        self.is_stopped = False

    def read(self) -> bytes:
        with suppress(OSError):
            while self.descriptor is not None and not self.is_stopped:
                if not agent.wait_for(self.descriptor, select.POLLIN, POLL_SECONDS):
                    continue
                if not (self.is_stopped or is_in_background(self.descriptor)):
                    return os.read(self.descriptor, INPUT_BYTES)
                time.sleep(POLL_SECONDS)
        return b""

    def relay(self, connection: Connection) -> None:
        data = None
        while data != b"":
            self.may_send.acquire()
            data = self.read()
            connection.send("input", rank=0, data=agent.as_text(data))

    def stop(self) -> None:
        self.is_stopped = True
        self.may_send.release()
