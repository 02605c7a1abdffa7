"""rondel.tensorflow on the device in argv[1], under mpirun: eagerly, in a graph and under XLA.

Each input comes out of a chain of matrix products, which a GPU is still computing at the call.
"""

import sys

import numpy as np
import tensorflow as tf

import rondel.tensorflow as hvd

SIDE = 512

hvd.init()
rank, size = hvd.rank(), hvd.size()
total = size * (size + 1) / 2
on_gpu = sys.argv[1] == "cuda"
if on_gpu:
    gpu = tf.config.list_physical_devices("GPU")[hvd.suggest_gpu()]
    tf.config.set_visible_devices(gpu, "GPU")
    tf.config.experimental.set_memory_growth(gpu, True)


def late(value):
    tensor = tf.fill([SIDE, SIDE], value)
    for _ in range(20 if on_gpu else 1):
        tensor = tensor @ tf.eye(SIDE)
    return tensor


def check(tensor, *runs):
    np.testing.assert_array_equal(np.unique(tensor.numpy()), runs)


def reductions(value):
    return (
        hvd.allreduce(late(value), op=hvd.Sum) + 1,
        hvd.broadcast(late(value), size - 1),
        hvd.reducescatter(late(value), op=hvd.Sum),
    )


def gathers(value):
    rows = late(value)[: size * (rank + 1)]
    return hvd.allgather(rows), hvd.alltoall(rows)


with tf.device("GPU:0" if on_gpu else "CPU:0"):
    own = tf.constant(rank + 1.0)
    for run in (reductions, tf.function(reductions), tf.function(reductions, jit_compile=True)):
        for result, expected in zip(run(own), (total + 1, size, total), strict=True):
            check(result, expected)
    for run in (gathers, tf.function(gathers)):
        for result in run(own):
            check(result, *range(1, size + 1))
assert bool(hvd.gpu_path()) == on_gpu
print(f"rank {rank} passed on {sys.argv[1]}, path {hvd.gpu_path()}")
