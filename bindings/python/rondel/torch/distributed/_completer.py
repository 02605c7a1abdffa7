"""Threads that complete futures.

Each pending future has one to itself, since its callbacks may wait for another future. They are
daemons, so that a call which the peers never make cannot keep the process from ending.
"""

import atexit
import threading
from collections.abc import Callable
from queue import SimpleQueue

EXIT_SECONDS = 2


class Completer:
    def __init__(self) -> None:
        self.tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.changed = threading.Condition()  # guards the counts
        self.threads = 0
        self.unfinished = 0

    def run(self, task: Callable[[], None]) -> None:
        with self.changed:
            self.unfinished += 1
            if self.unfinished > self.threads:
                threading.Thread(target=self.serve, name="rondel-future", daemon=True).start()
                self.threads += 1
        self.tasks.put(task)

    def serve(self) -> None:
        while True:
            self.tasks.get()()
            with self.changed:
                self.unfinished -= 1
                self.changed.notify()

    def drain(self) -> None:
        """A thread that is still inside torch when Python ends would abort the process."""
        with self.changed:
            self.changed.wait_for(lambda: not self.unfinished, EXIT_SECONDS)


completer = Completer()
atexit.register(completer.drain)
