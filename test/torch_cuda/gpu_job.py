"""What a job needs to test CUDA tensors, on the stand-in or on real GPUs. Import it first."""

import ctypes
import functools
import os
import threading
import time
from contextlib import contextmanager

import torch

ON_STANDIN = "STANDIN_ATEN" in os.environ
if ON_STANDIN:
    ctypes.CDLL(os.environ["STANDIN_ATEN"])
    # Each stream is a thread, and would start a pool of its own.
    torch.set_num_threads(1)
    torch.cuda._sleep = lambda cycles: delay_stream(cycles // 2000)

REAL = os.environ.get("TEST_CUDA_DRIVER") == "real"
# `./dev gpu-check` has only minutes for all its tests.
HANG_SECONDS = 30 if REAL else 240
# A gate that is still closed after this long has a host waiting behind it.
GATE_SECONDS = float(os.environ.get("TEST_GATE_SECONDS", HANG_SECONDS / 3))

libc = ctypes.CDLL(None)


@functools.cache
def driver():
    return ctypes.CDLL("libcuda.so.1")


def use_gpu(local_rank):
    """Make a GPU current and return it. GPU 0 is the last choice, so that a stray use shows."""
    device = torch.device("cuda", (local_rank + 1) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


def gpus_with_context():
    return [
        gpu for gpu in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(gpu)
    ]


def counts(*names):
    """Read counters of the stand-in, which test/cuda/standin/control.h describes."""
    read = driver().standin_count
    read.restype = ctypes.c_uint64
    return {name: read(name.encode()) for name in names}


def reset_counts():
    driver().standin_reset_counts()


def queue_on_stream(function, argument):
    """Have the current stream call a C function, which needs no GIL."""
    stream = torch.cuda.current_stream()
    # PyTorch makes a context current on a new thread only when it calls the runtime.
    torch.cuda.is_current_stream_capturing()
    assert driver().cuLaunchHostFunc(ctypes.c_void_p(stream.cuda_stream), function, argument) == 0


def delay_stream(microseconds):
    queue_on_stream(libc.usleep, ctypes.c_void_p(microseconds))


class Gate:
    """Holds the work that is queued on the current stream after it, for at most `seconds`."""

    # A stream may reach a gate long after it was opened, so none is ever freed.
    semaphores = []  # noqa: RUF012

    def __init__(self, seconds=GATE_SECONDS):
        self.semaphore = (ctypes.c_long * 8)()
        self.semaphores.append(self.semaphore)
        libc.sem_init(self.semaphore, 0, 0)
        queue_on_stream(libc.sem_wait, self.semaphore)
        self.expired = False
        self.timer = threading.Timer(seconds, self.expire)
        self.timer.daemon = True
        self.timer.start()

    def expire(self):
        self.expired = True
        self.open()

    def open(self):
        self.timer.cancel()
        libc.sem_post(self.semaphore)


@contextmanager
def held_stream(seconds=GATE_SECONDS):
    """Hold the current stream during the block, and fail if the block waits for that stream.

    A real GPU may wait for its streams when it loads a kernel or allocates memory, so the block's
    work should have run once before.
    """
    gate = Gate(seconds)
    try:
        yield gate
    finally:
        gate.open()
    assert not gate.expired, "the host waited for a stream that was held"


@contextmanager
def late_stream(stream):
    """Hold a stream until the other streams have had time to run the block's work too early.

    The block may wait for the stream. The times decide only how surely a fault shows.
    """
    with torch.cuda.stream(stream):
        gate = Gate(0.1)
    try:
        yield
        time.sleep(0.01)
    finally:
        gate.open()


def captured(work):
    """Give a graph of the work, and what the work returned."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        return graph, work()
