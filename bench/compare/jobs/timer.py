"""Times a step and prints the result, for the jobs of both frameworks."""

import argparse
import json
import statistics
import time
from collections.abc import Callable

WARM_UP_STEPS = 2
SECONDS_PER_ROW = 0.4  # quick steps are repeated until they fill this
MAX_STEPS = 200

# These give the size of each rank's batch in a training step.
IMAGES, SIDE, CLASSES = 4, 64, 1000


def parse_options(description: str, libraries: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("library", choices=libraries)
    parser.add_argument("--steps", type=int, default=5, help="the fewest that are timed")
    parser.add_argument("--store", help="for Gloo: the absolute path of a file that does not exist")
    options = parser.parse_args()
    if options.steps < 1 or (options.library == "gloo" and not options.store):
        parser.error("--steps must be 1 or more, and Gloo needs --store")
    return options


class Timer:
    """`maximum` returns the largest value that any rank passes, so it also acts as a barrier."""

    def __init__(self, maximum: Callable[[float], float], rank: int, steps: int) -> None:
        self.maximum, self.rank, self.steps = maximum, rank, steps

    def slowest_seconds(self, step: Callable[[], object]) -> float:
        self.maximum(0)
        begin = time.perf_counter()
        step()
        return self.maximum(time.perf_counter() - begin)

    def report(self, workload: str, step: Callable[[], object], calls: int = 1) -> None:
        warm = [self.slowest_seconds(step) for _ in range(WARM_UP_STEPS)][-1]
        steps = max(self.steps, min(MAX_STEPS, int(SECONDS_PER_ROW / warm)))
        seconds = statistics.median(self.slowest_seconds(step) for _ in range(steps))
        if self.rank == 0:
            print(json.dumps({"workload": workload, "us": seconds * 1e6 / calls}), flush=True)

    def report_training(self, step: Callable[[], object], checksum: Callable[[], float]) -> None:
        """Time a step, and check that it changes the weights in the same way on all ranks."""
        before = checksum()
        self.report("training step", step)
        after = checksum()
        if after == before or self.maximum(after) != -self.maximum(-after):
            raise SystemExit(f"the weights have not changed alike: rank {self.rank} has {after}")
