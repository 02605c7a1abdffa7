"""Run the script that lists the hosts of an elastic job, and read what it prints."""

import os
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable
from typing import IO

from rondel._command import hosts, signals
from rondel._command.cli import CommandError
from rondel._command.hosts import Host
from rondel._command.job import Elasticity
from rondel._command.supervisor import agent

PERIOD_SECONDS = 1
LIMIT_SECONDS = 60
MOST_BYTES = 1 << 24
NAME = "the discovery script"


def parse(text: str, slots_per_host: int) -> list[Host]:
    """A host that is repeated counts once. The list may be empty."""
    found: dict[str, Host] = {}
    for number, line in enumerate(text.splitlines(), 1):
        for entry in filter(str.strip, hosts.SEPARATOR.split(line.partition("#")[0].strip())):
            for host in hosts.parse_entry(entry, f"line {number} of {NAME}'s output"):
                first = found.get(host.name.lower(), Host(host.name, 0))
                slots = max(first.slots, host.slots if host.stated else slots_per_host)
                found[host.name.lower()] = Host(first.name, slots)
    usable = [host for host in found.values() if host.slots]
    return hosts.join_local(usable) if usable else []


def text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(MOST_BYTES).decode("utf-8-sig", errors="replace")


class Script:
    def __init__(self, rules: Elasticity) -> None:
        """As in Horovod, what is not the name of a file is a command for the shell."""
        text = rules.discovery_script
        self.command = shlex.quote(os.path.abspath(text)) if os.path.isfile(text) else text
        self.slots_per_host = rules.slots_per_host
        self.process: subprocess.Popen[bytes] | None = None
        self.lock = threading.Lock()  # With it, no process starts after stop().
        self.stopped = threading.Event()

    def status_of(self, output: IO[bytes], errors: IO[bytes]) -> int:
        with self.lock:
            if self.stopped.is_set():
                raise CommandError("the job has ended")
            self.process = subprocess.Popen(
                self.command,
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        try:
            return self.process.wait(LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise CommandError(f"{NAME} has not ended in {LIMIT_SECONDS} s") from None
        finally:
            self.kill()

    def run(self) -> list[Host]:
        """The script writes to files, since a daemon that it starts would keep a pipe open."""
        try:
            with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
                if not (status := self.status_of(output, errors)):
                    return parse(text_of(output), self.slots_per_host)
                last_line = text_of(errors).strip().splitlines()[-1:]
        except OSError as error:
            raise CommandError(f"cannot run {NAME}: {error.strerror}") from None
        raise CommandError(": ".join([f"{NAME} {signals.ending_of(status)}", *last_line]))

    def repeat(self, report: Callable[[list[Host]], None], warn: Callable[[str], None]) -> None:
        """An empty list counts only when it comes twice: a file may be read while it is written."""
        was_empty = has_warned = False
        while not self.stopped.wait(PERIOD_SECONDS):
            try:
                listed = self.run()
            except CommandError as error:
                if not (has_warned or self.stopped.is_set()):
                    warn(f"the last list of hosts stays, since {error}")
                has_warned = True
                continue
            if listed or was_empty:
                report(listed)
            was_empty, has_warned = not listed, False

    def kill(self) -> None:
        if (process := self.process) and process.poll() is None:
            agent.signal_group(process, signal.SIGKILL)
            process.wait()

    def stop(self) -> None:
        with self.lock:
            self.stopped.set()
        self.kill()
