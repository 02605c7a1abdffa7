"""Time what the replica check adds to a Keras step: mpirun -n 2 python replica_check.py"""

import statistics
import time
from collections.abc import Callable
from unittest.mock import patch

import tensorflow as tf

import rondel.keras as hvd
from rondel._replicas import PERIOD
from rondel.tensorflow._keras.batch_check import BatchCheck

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
    """Run steps with and without the check in turns, and take the median of the differences."""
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


def measure_fit(widths: list[int], batch: int) -> str:
    """`fit` checks between its batches, where the time can be taken directly."""
    layers = [keras.layers.Dense(width, "relu") for width in widths[1:]]
    model = keras.Sequential([keras.Input([widths[0]]), *layers])
    model.compile(hvd.DistributedOptimizer(keras.optimizers.Adam(1e-5)), "mse")
    data = tf.data.Dataset.from_tensors((tf.ones([batch, widths[0]]), tf.ones([batch, widths[-1]])))
    callbacks = [hvd.callbacks.BroadcastGlobalVariablesCallback(0)]
    model.fit(data.repeat(PERIOD), callbacks=callbacks, verbose=0)
    checks: list[float] = []
    plain = BatchCheck.after_batch
    with patch.object(
        BatchCheck, "after_batch", lambda self: checks.append(seconds(lambda: plain(self)))
    ):
        whole = seconds(lambda: model.fit(data.repeat(4 * PERIOD), verbose=0))
    due = statistics.median(checks[PERIOD - 1 :: PERIOD])
    return (
        f"{widths}, batch {batch}: step {whole / len(checks) * 1e3:.2f} ms, each step "
        f"{statistics.median(checks) * 1e6:+.0f} us, a check {due * 1e3:+.2f} ms, "
        f"in all {sum(checks) / whole:+.2%}"
    )


hvd.init()
lines = {"fit": measure_fit([784, 256, 10], 128)}
# With four weights, what is added to each step stands out from the noise.
lines["train_on_batch"] = measure([1, 2], 128, by_keras=True)
lines["tf.function"] = measure([1, 2], 128, by_keras=False)
if hvd.rank() == 0:
    print(*(f"{way} {line}" for way, line in lines.items()), sep="\n")
