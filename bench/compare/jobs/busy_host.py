"""Time Rondel and Gloo in turns beside busy processes, and check the results. Run it under mpirun.

It prints one JSON object for each number of busy processes, size and round. A time is a mean, since
a median would hide the calls that wait for a time slice.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from timer import Timer, parse_options, print_row

import rondel.torch as hvd
import rondel.torch.distributed  # noqa: F401

SIZES = {"4 KiB": 4 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20}
BUSY_PROCESSES = (0, 2, 4)
SECONDS_PER_ROW = 0.2  # for each library
FEWEST_CALLS = 3

# It says when it has started, and ends if its parent does.
BUSY_LOOP = """
import os
parent = os.getppid()
print(flush=True)
while os.getppid() == parent:
    sum(range(10000))
"""

Reduction = Callable[[torch.Tensor], object]


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    command = [sys.executable, "-S", "-c", BUSY_LOOP]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(count)]
    try:
        for process in processes:
            process.stdout.readline()
        yield
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def mean_us(timer: Timer, add_up: Reduction, size: int) -> float:
    """Time sums of zeros, whose first element tells all ranks when one's time is over."""
    tensor = torch.ones(size // 4)
    add_up(tensor)
    if tensor.sub_(hvd.size()).any():
        sys.exit(f"the sum of {size} bytes is wrong on rank {hvd.rank()}")
    values, calls = tensor.numpy(), 0
    timer.maximum(0)
    begin = time.perf_counter()
    while not values[0]:
        calls += 1
        values[0] = calls >= FEWEST_CALLS and time.perf_counter() - begin > SECONDS_PER_ROW
        add_up(tensor)
    return timer.maximum(time.perf_counter() - begin) / calls * 1e6


def main() -> None:
    options = parse_options(__doc__, ["rondel"], list(SIZES))
    hvd.init()
    dist.init_process_group("rondel")
    gloo = dist.new_group(backend="gloo")
    libraries: dict[str, Reduction] = {
        "rondel": lambda tensor: hvd.allreduce_(tensor, op=hvd.Sum),
        "gloo": lambda tensor: dist.all_reduce(tensor, group=gloo),
    }

    def maximum(value: float) -> float:
        return hvd.allreduce_(torch.tensor([value], dtype=torch.float64), op=hvd.Max).item()

    timer = Timer(maximum, hvd.rank(), options)
    for _ in timer.rounds():
        for count in BUSY_PROCESSES:
            with busy_processes(count if hvd.rank() == 0 else 0):
                for size in options.workloads:
                    us = {key: mean_us(timer, call, SIZES[size]) for key, call in libraries.items()}
                    if hvd.rank() == 0:
                        print_row(workload=f"{count} busy, {size}", **us)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
