"""What a job needs to test CUDA tensors, on the stand-in or on real GPUs. Import it first."""

import ctypes
import os
import threading
from contextlib import contextmanager

import torch

ON_STANDIN = "STANDIN_ATEN" in os.environ
if ON_STANDIN:
    ctypes.CDLL(os.environ["STANDIN_ATEN"])
    # Each stream is a thread, and would start a pool of its own.
    torch.set_num_threads(1)

# A gate that is still closed after this long has a host waiting behind it.
GATE_SECONDS = float(os.environ.get("TEST_GATE_SECONDS", "120"))

driver = ctypes.CDLL("libcuda.so.1")
libc = ctypes.CDLL(None)


def use_gpu(local_rank):
    """Make a GPU current and return it. GPU 0 is the last choice, so that a stray use shows."""
    device = torch.device("cuda", (local_rank + 1) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


def gpus_with_context():
    return [
        gpu for gpu in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(gpu)
    ]


class Gate:
    """Work that is queued on the current stream after this does not run until it is opened."""

    # A stream may reach a gate long after it was opened, so none is ever freed.
    semaphores = []  # noqa: RUF012

    def __init__(self):
        self.semaphore = (ctypes.c_long * 8)()
        self.semaphores.append(self.semaphore)
        libc.sem_init(self.semaphore, 0, 0)
        # PyTorch makes its context current on a thread only at a call of the runtime.
        stream = torch.cuda.current_stream()
        stream.query()
        handle = ctypes.c_void_p(stream.cuda_stream)
        assert driver.cuLaunchHostFunc(handle, libc.sem_wait, self.semaphore) == 0

    def open(self):
        libc.sem_post(self.semaphore)


@contextmanager
def held_stream():
    """Hold the current stream during the block, and fail if the block waits for that stream.

    A real GPU waits for its streams when it loads a kernel, so run the block's work once before.
    """
    gate = Gate()
    expired = threading.Event()
    timer = threading.Timer(GATE_SECONDS, lambda: (expired.set(), gate.open()))
    timer.start()
    try:
        yield gate
    finally:
        timer.cancel()
        gate.open()
    assert not expired.is_set(), "the host waited for a stream that was held"
