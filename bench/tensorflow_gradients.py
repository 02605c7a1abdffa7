"""Time one library at averaging ResNet-50's gradients in a tf.function. Run it under mpirun.

Prints the median step in milliseconds. A step lasts as long as its slowest rank's.
"""

import argparse
import importlib
import sys
import time

import numpy as np
import tensorflow as tf
from gradient_sets import resnet50

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("library", choices=["rondel", "horovod"])
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--warm-up", type=int, default=10)
options = parser.parse_args()

hvd = importlib.import_module(f"{options.library}.tensorflow")
hvd.init()
patterns = [np.arange(size, dtype=np.float32) % 251 for size in resnet50()]
gradients = [tf.Variable(pattern + hvd.rank()) for pattern in patterns]


@tf.function
def average() -> list[tf.Tensor]:
    return [hvd.allreduce(gradient, name=f"gradient{i}") for i, gradient in enumerate(gradients)]


def timed_step() -> float:
    hvd.allreduce(tf.zeros([]))  # start together
    begin = time.perf_counter()
    average()
    return time.perf_counter() - begin


seconds = [timed_step() for _ in range(options.warm_up + options.steps)][options.warm_up :]
slowest = hvd.allreduce(tf.constant(seconds), op=hvd.Max)
for i, result in enumerate(average()):
    if not np.allclose(result, patterns[i] + (hvd.size() - 1) / 2, rtol=1e-6):
        sys.exit(f"gradient {i} is wrong on rank {hvd.rank()}")
if hvd.rank() == 0:
    print(f"{np.median(slowest) * 1000:.1f}")
