"""A tiny framework on the CUDA driver, which reaches the engine as PyTorch's adapter does."""

import ctypes
import gc
import threading
import weakref

import rondel
from rondel import _core
from rondel._collectives import Collectives

COUNT = 1000
NON_BLOCKING = 1

driver = ctypes.CDLL("libcuda.so.1")
Pointer, Size = ctypes.c_void_p, ctypes.c_size_t


def cu(name, *arguments):
    assert getattr(driver, name)(*arguments) == 0, name


def made_by(name, *arguments):
    handle = Pointer()
    cu(name, ctypes.byref(handle), *arguments)
    return handle


rondel.init()
rank, size = rondel.rank(), rondel.size()
cu("cuInit", 0)
cu("cuCtxPushCurrent_v2", made_by("cuDevicePrimaryCtxRetain", rondel.suggest_gpu()))
stream = made_by("cuStreamCreate", NON_BLOCKING)


class Array:
    dtype = "int32"

    def __init__(self, value, count=COUNT):
        self.count = count
        self.address = made_by("cuMemAlloc_v2", Size(4 * count))
        cu("cuMemsetD32Async", self.address, value, Size(count), stream)

    def values(self):
        host = (ctypes.c_int32 * self.count)()
        cu("cuStreamSynchronize", stream)
        cu("cuMemcpyDtoH_v2", host, self.address, Size(4 * self.count))
        return sorted(set(host))


class Streams:
    def __init__(self, _like, own):
        self.gpu = rondel.suggest_gpu()
        self.begin_wait = lambda: own
        self.release = self.share = lambda *_: None
        self.is_done = lambda: True


class Adapter:
    ordered, streams = False, Streams

    @staticmethod
    def describe(array, _writes):
        return array, array.address.value, _core.DTYPES["int32"], (array.count,), stream.value

    @staticmethod
    def empty(like, shape):
        array = Array(-1, shape[0] if shape else like.count)
        return array, array.address.value


collectives = Collectives(Adapter())
gate = threading.Event()
hold = ctypes.CFUNCTYPE(None, Pointer)(lambda _: gate.wait())

assert rondel.gpu_path() is None
assert collectives.allreduce(Array(1), op=rondel.Sum).values() == [size]

cu("cuLaunchHostFunc", stream, hold, None)
own = Array(rank + 1)
alive = weakref.ref(own)
handles = [
    collectives.allreduce_async(own, op=rondel.Max),
    collectives.reducescatter_async(own, op=rondel.Sum),
    collectives.allgather_async(own, out=Array(0, size * COUNT)),
]
del own
gc.collect()
while not driver.standin_stalled_event_queries():
    assert not any(handle.done() for handle in handles)
assert alive() and not any(handle.done() for handle in handles)
gate.set()
results = [rondel.synchronize(handle).values() for handle in handles]
assert results == [[size], [size * (size + 1) // 2], list(range(1, size + 1))], results
del handles
assert not alive()
print(f"rank {rank} passed by the {rondel.gpu_path()} path")
