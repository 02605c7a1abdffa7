"""Pass the engine's start-up messages through a store of torch.distributed.

A store outlives an attempt: torchrun keeps its own across restarts, a process may start again, and
a file may be left from another run. Counting attempts would not do, since torchrun's nodes count
their restarts separately. So the ranks first agree on a random name for this attempt:

    hello/RANK       each rank writes a random nonce
    welcome/NONCE    rank 0 answers each nonce that it sees, old ones too, with the attempt's name
    NAME/ROUND/RANK  each rank's message, which rank 0 collects
    NAME/ROUND/all/N all messages, in parts
    NAME/failure     why a rank has given up

No value is ever unpickled.
"""

import hmac
import os
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Protocol, TypeVar

from rondel._core import RondelError
from rondel._lifecycle.deadline import Deadline
from rondel._placement import who_has

T = TypeVar("T")

PREFIX = "rondel/1/"  # The number is the format's version.
PART_BYTES = 1 << 20  # A TCPStore refuses values above 8 MiB.
WRITES = "/writes"  # The key with this ending counts how often a key has been set.
REPORT_SECONDS = 0.25


class Store(Protocol):
    def set(self, key: str, value: bytes) -> None: ...

    def get(self, key: str) -> bytes: ...

    def add(self, key: str, amount: int) -> int: ...


def job_key() -> bytes:
    names = ("TORCHELASTIC_RUN_ID", "RONDEL_SECRET")
    return os.fsencode("\0".join(os.environ.get(name, "") for name in names))


class StoreExchange:
    """Making one waits until all ranks have come. `where` names the store in messages."""

    def __init__(self, store: Store, where: str, rank: int, size: int, deadline: Deadline) -> None:
        self.store = store
        self.where = where
        self.rank = rank
        self.size = size
        self.deadline = deadline
        self.job_key = job_key()
        self.nonce = secrets.token_hex(16)
        self.round = 0
        self.prefixes = 0
        self.welcomed: set[bytes] = set()
        self.write(f"hello/{rank}", self.nonce.encode())
        self.attempt = self.nonce if rank == 0 else self.await_welcome()
        try:
            self.allgather(b"")
        except BaseException as error:
            self.report(error)
            raise

    def new_prefix(self) -> str:
        """Give a part of the store that is still empty. All ranks ask in the same order."""
        self.prefixes += 1
        return f"{PREFIX}{self.attempt}/group/{self.prefixes}"

    # ---- The store ----

    def checked(self, call: Callable[[], T]) -> T:
        try:
            return call()
        except (RuntimeError, OSError) as error:
            reason = str(error).partition("\n")[0]
            raise RondelError(
                f"rank {self.rank} has lost {self.where} during start-up, perhaps because the "
                f"process that serves it has failed: {reason}"
            ) from None

    def write(self, key: str, value: bytes) -> None:
        self.checked(lambda: self.store.set(PREFIX + key, value))
        self.checked(lambda: self.store.add(PREFIX + key + WRITES, 1))

    def read(self, key: str) -> bytes | None:
        """This never waits. compare_set() would not either, but older PyTorch crashes in it."""
        if not self.checked(lambda: self.store.add(PREFIX + key + WRITES, 0)):
            return None
        return self.checked(lambda: self.store.get(PREFIX + key))

    # ---- Agreeing on the attempt ----

    def digest(self, attempt: str) -> str:
        """Show that a rank has the job's id and secret, if there are any, but not what they are."""
        return hmac.new(self.job_key, attempt.encode(), "sha256").hexdigest()

    def check_rank_is_own(self) -> None:
        if self.read(f"hello/{self.rank}") != self.nonce.encode():
            raise RondelError(
                f"another process has come to {self.where} as rank {self.rank}: two jobs use "
                "that store, or two processes of this job were given the same rank"
            )

    def welcome(self, ranks: Iterable[int]) -> None:
        answer = f"{self.attempt} {self.size} {self.digest(self.attempt)}".encode()
        for rank in ranks:
            if (nonce := self.read(f"hello/{rank}")) and nonce not in self.welcomed:
                self.welcomed.add(nonce)
                self.write(f"welcome/{nonce.decode('ascii', 'replace')}", answer)

    def await_welcome(self) -> str:
        def look() -> bytes | None:
            self.check_rank_is_own()
            return self.read(f"welcome/{self.nonce}")

        def explain() -> str:
            return (
                f"rank 0 has not come to {self.where}, or belongs to a job that has started "
                f"already or has no rank {self.rank}"
            )

        attempt, _, job = (
            self.deadline.poll(look, explain).decode("ascii", "replace").partition(" ")
        )
        size, _, digest = job.partition(" ")
        if size != str(self.size):
            difference = f"has {size} ranks, and rank {self.rank}'s has {self.size}"
        elif digest != self.digest(attempt):
            difference = f"has another RONDEL_SECRET or TORCHELASTIC_RUN_ID than rank {self.rank}'s"
        else:
            return attempt
        raise RondelError(f"two jobs may be using {self.where}: rank 0's job {difference}")

    # ---- Rounds ----

    def key(self, name: object) -> str:
        return f"{self.attempt}/{self.round}/{name}"

    def explain(self) -> str:
        missing = [rank for rank in range(self.size) if self.read(self.key(rank)) is None]
        verb = "stopped answering at" if self.round or not missing else "not come to"
        return f"{who_has(missing or [0])} {verb} {self.where}"

    def wait(self, look: Callable[[], T | None]) -> T:
        def look_or_fail() -> T | None:
            if self.round == 0:  # Later, the hello of another job's rank does no harm.
                self.check_rank_is_own()
            result = look()
            if result is None and (failure := self.read(f"{self.attempt}/failure")):
                raise RondelError(failure.decode(errors="replace"))
            return result

        return self.deadline.poll(look_or_fail, self.explain)

    def collect(self) -> bytes:
        messages: dict[int, bytes] = {}

        def look() -> bytes | None:
            missing = [rank for rank in range(self.size) if rank not in messages]
            if self.round == 0:
                self.welcome(missing)
            for rank in missing:
                if (message := self.read(self.key(rank))) is not None:
                    messages[rank] = message
            if len(messages) < self.size:
                return None
            return b"".join(messages[rank] for rank in range(self.size))

        return self.wait(look)

    def await_part(self, number: int) -> bytes:
        return self.wait(lambda: self.read(self.key(f"all/{number}")))

    def allgather(self, mine: bytes) -> bytes:
        """Rank 0 collects the messages, so that the store has work in proportion to the ranks."""
        self.write(self.key(self.rank), mine)
        parts = range(len(mine) * self.size // PART_BYTES + 1)
        if self.rank == 0:
            joined = self.collect()
            for number in parts:
                start = number * PART_BYTES
                self.write(self.key(f"all/{number}"), joined[start : start + PART_BYTES])
        else:
            joined = b"".join(map(self.await_part, parts))
        self.round += 1
        return joined

    def report(self, error: BaseException) -> None:
        """End the waits of the other ranks. The first failure stays."""
        text = f"rank {self.rank} has failed to start: {str(error) or type(error).__name__}"
        with suppress(RondelError):
            if not self.read(f"{self.attempt}/failure"):
                self.write(f"{self.attempt}/failure", text.encode(errors="backslashreplace"))
        if self.rank == 0:  # Its store may go with the exception, and the others must read first.
            time.sleep(REPORT_SECONDS + self.deadline.longest_sleep)
