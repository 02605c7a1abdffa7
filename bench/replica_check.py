"""What the check of the weights adds to a Keras step: mpirun -n 2 python replica_check.py"""

import statistics
import time
from collections.abc import Callable

import tensorflow as tf

import rondel.keras as hvd
from rondel._replicas import PERIOD

keras = tf.keras


def make_step(widths: list[int], batch: int, check: bool, by_keras: bool) -> Callable[[], object]:
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(width, "relu") for width in widths[1:]]
    model = keras.Sequential([keras.Input([widths[0]]), *layers])
    optimizer = hvd.DistributedOptimizer(keras.optimizers.Adam(1e-5), check_replicas=check)
    inputs = tf.random.normal([batch, widths[0]], seed=hvd.rank())

    if by_keras:
        model.compile(optimizer, "mse")
        targets = tf.ones([batch, widths[-1]])
        return lambda: model.train_on_batch(inputs, targets)

    @tf.function
    def step() -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(inputs) - 1) ** 2)
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    return step


def seconds(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def measure(widths: list[int], batch: int, by_keras: bool) -> str:
    """Steps with and without the check take turns, and the median of their ratios counts."""
    steps = [make_step(widths, batch, check, by_keras) for check in (False, True)]
    times = []
    for turn in range(2 * PERIOD + 1):
        order = 1 if turn % 2 else -1
        times.append([seconds(step) for step in steps[::order]][::order])
    step = statistics.median(plain for plain, _ in times)
    usual = statistics.median(checked - plain for plain, checked in times)
    due = statistics.median(times[turn][1] - times[turn][0] for turn in (16, 32, 64, 128, 256, 512))
    return (
        f"{widths}, batch {batch}: step {step * 1e3:.2f} ms, each step {usual * 1e6:+.0f} us, "
        f"a check {due * 1e3:+.2f} ms, in all {(usual + due / PERIOD) / step:+.2%}"
    )


hvd.init()
for widths, by_keras in ([784, 256, 10], True), ([784, 256, 10], False), ([1024] * 5, False):
    line = measure(widths, 128, by_keras)
    if hvd.rank() == 0:
        print("train_on_batch" if by_keras else "tf.function", line, flush=True)
