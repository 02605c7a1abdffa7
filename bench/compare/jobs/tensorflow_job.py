"""Time one library from TensorFlow, and check its results. Run it under mpirun.

It prints one JSON object for each workload and round.
"""

import importlib
import sys
from collections.abc import Callable
from types import ModuleType

import numpy as np
import tensorflow as tf
import tensorflow_models
from gradient_sets import SETS
from model_sizes import LEARNING_RATE, MODELS, MOMENTUM
from timer import Step, Timer, parse_options


def time_gradients(hvd: ModuleType, timer: Timer, model: str) -> None:
    pattern = (np.arange(max(SETS[model]), dtype=np.int32) % 251).astype(np.float32)
    offset = 2 * hvd.rank() - (hvd.size() - 1)
    gradients = [tf.constant(pattern[:size] + offset) for size in SETS[model]]

    @tf.function(autograph=False)
    def average(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        return [hvd.allreduce(x, name=f"{model}_{i}") for i, x in enumerate(tensors)]

    if not all(np.array_equal(x, pattern[: len(x)]) for x in average(gradients)):
        sys.exit(f"{model}: an average is wrong on rank {hvd.rank()}")
    for _ in timer.rounds():
        timer.report(f"{model}, new tensors", {"us": lambda: average(gradients)})


def traced_step(
    model: str, rank: int, wrap: Callable[[tf.GradientTape], tf.GradientTape]
) -> tuple[Step, list[tf.Variable]]:
    weights, loss_of_batch = tensorflow_models.build(model, rank)
    optimizer = tf.keras.optimizers.SGD(LEARNING_RATE, MOMENTUM)
    optimizer.build(weights)  # Otherwise the step would be traced twice.

    @tf.function(autograph=False)
    def step() -> None:
        with tf.GradientTape() as tape:
            loss = loss_of_batch()
        gradients = wrap(tape).gradient(loss, weights)
        optimizer.apply_gradients([(gradients[i], x) for i, x in enumerate(weights)])

    step()
    return step, weights


def time_training(hvd: ModuleType, timer: Timer, model: str) -> None:
    step, weights = traced_step(model, hvd.rank(), hvd.DistributedGradientTape)
    steps = {"step": step}
    if timer.options.library == "rondel":  # Horovod's thread would take time from a step alone.
        steps["alone"], _ = traced_step(model, hvd.rank(), lambda tape: tape)
    timer.report_training(
        model, steps, lambda: [sum(x.numpy().sum(dtype=np.float64) for x in weights)]
    )


def main() -> None:
    options = parse_options(__doc__, ["rondel", "horovod"], [*MODELS, "resnet50", "bert-base"])
    tf.config.threading.set_intra_op_parallelism_threads(1)
    hvd = importlib.import_module(f"{options.library}.tensorflow")
    hvd.init()

    def maximum(value: float) -> float:
        return float(hvd.allreduce(tf.constant(value, tf.float64), name="maximum", op=hvd.Max))

    timer = Timer(maximum, hvd.rank(), options)
    # Training comes first, so that it finds the heap as a real script would.
    for workload in options.workloads:
        (time_training if workload in MODELS else time_gradients)(hvd, timer, workload)


if __name__ == "__main__":
    main()
