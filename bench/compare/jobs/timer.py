"""Times steps and prints the results, for all jobs in Python.

A job waits after each round, so that other libraries can take their turns and it need not start
again. measure.py has the other side of this.
"""

import argparse
import json
import os
import signal
import statistics
import time
from collections.abc import Callable, Iterator, Mapping

Step = Callable[[], object]

SECONDS_PER_ROW = 0.3  # quick steps are repeated until they fill this
MAX_STEPS = 200


def parse_options(
    description: str, libraries: list[str], workloads: list[str]
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("library", choices=libraries)
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=workloads)
    parser.add_argument("--steps", type=int, default=5, help="the fewest that are timed")
    parser.add_argument("--rounds", type=int, help="this many, and wait for SIGUSR2 after each")
    parser.add_argument("--store", help="for Gloo: the absolute path of a file that does not exist")
    options = parser.parse_args()
    if options.steps < 1 or (options.library == "gloo" and not options.store):
        parser.error("--steps must be 1 or more, and Gloo needs --store")
    return options


def print_row(**fields: object) -> None:
    """Write the line at once, so that it is not mixed with that of another rank."""
    os.write(1, f"{json.dumps(fields)}\n".encode())


def wait_for_turn() -> None:
    signals = []
    signal.signal(signal.SIGUSR2, lambda number, _: signals.append(number))
    print_row(waiting=os.getpid())
    while not signals:
        time.sleep(0.01)


class Timer:
    """`maximum` returns the largest value that any rank passes, so it also acts as a barrier."""

    def __init__(
        self, maximum: Callable[[float], float], rank: int, options: argparse.Namespace
    ) -> None:
        self.maximum, self.rank, self.options = maximum, rank, options

    def rounds(self) -> Iterator[int]:
        for index in range(self.options.rounds or 1):
            yield index
            if self.options.rounds:
                wait_for_turn()

    def slowest_seconds(self, step: Step) -> float:
        self.maximum(0)
        begin = time.perf_counter()
        step()
        return self.maximum(time.perf_counter() - begin)

    def report(self, workload: str, steps: Mapping[str, Step], calls: int = 1) -> None:
        """Let the steps take turns, and print the median time of each under its key."""

        def turn() -> list[float]:
            return [self.slowest_seconds(step) for step in steps.values()]

        warm = max(turn())
        count = max(self.options.steps, min(MAX_STEPS, int(SECONDS_PER_ROW / warm)))
        turns = [turn() for _ in range(count)]
        medians = {key: statistics.median(x[i] for x in turns) for i, key in enumerate(steps)}
        if self.rank == 0:
            print_row(workload=workload, **{key: x * 1e6 / calls for key, x in medians.items()})

    def report_training(
        self, model: str, steps: Mapping[str, Step], checksums: Callable[[], list[float]]
    ) -> None:
        """Time all rounds, and check that the weights change, and alike on all ranks."""
        before = checksums()
        for _ in self.rounds():
            self.report(model, steps)
        for i, after in enumerate(checksums()):
            if not abs(after - before[i]) > 0 or self.maximum(after) != -self.maximum(-after):
                raise SystemExit(f"{model}: rank {self.rank} has trained {before[i]} into {after}")
