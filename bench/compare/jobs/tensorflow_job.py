"""Time one library from TensorFlow, and check its results. Run it under mpirun.

It prints one JSON object for each workload.
"""

import importlib
import sys
from types import ModuleType

import numpy as np
import tensorflow as tf
from gradient_sets import SETS
from timer import CLASSES, IMAGES, SIDE, Timer, parse_options


def time_gradients(hvd: ModuleType, timer: Timer, model: str) -> None:
    pattern = (np.arange(max(SETS[model]), dtype=np.int32) % 251).astype(np.float32)
    offset = 2 * hvd.rank() - (hvd.size() - 1)
    gradients = [tf.constant(pattern[:size] + offset) for size in SETS[model]]

    @tf.function(autograph=False)
    def average(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        return [hvd.allreduce(x, name=f"{model}_{i}") for i, x in enumerate(tensors)]

    if not all(np.array_equal(x, pattern[: len(x)]) for x in average(gradients)):
        sys.exit(f"{model}: an average is wrong on rank {hvd.rank()}")
    timer.report(f"{model}, new tensors", lambda: average(gradients))


def time_training(hvd: ModuleType, timer: Timer) -> None:
    tf.keras.utils.set_random_seed(0)
    model = tf.keras.applications.ResNet50(weights=None, input_shape=(SIDE, SIDE, 3))
    weights = model.trainable_variables
    optimizer = tf.keras.optimizers.SGD(1e-3, momentum=0.9)
    optimizer.build(weights)  # Otherwise the step would be traced twice.
    random = np.random.default_rng(hvd.rank())
    images = tf.constant(random.standard_normal((IMAGES, SIDE, SIDE, 3), np.float32))
    labels = tf.constant(random.integers(CLASSES, size=IMAGES))

    @tf.function(autograph=False)
    def step() -> None:
        with tf.GradientTape() as tape:
            guesses = model(images, training=True)
            loss = tf.reduce_mean(tf.keras.losses.sparse_categorical_crossentropy(labels, guesses))
        gradients = hvd.DistributedGradientTape(tape).gradient(loss, weights)
        optimizer.apply_gradients([(gradients[i], x) for i, x in enumerate(weights)])

    timer.report_training(step, lambda: sum(float(x.numpy().sum()) for x in weights))


def main() -> None:
    options = parse_options(__doc__, ["rondel", "horovod"])
    tf.config.threading.set_intra_op_parallelism_threads(1)
    hvd = importlib.import_module(f"{options.library}.tensorflow")
    hvd.init()

    def maximum(value: float) -> float:
        return float(hvd.allreduce(tf.constant(value, tf.float64), name="maximum", op=hvd.Max))

    timer = Timer(maximum, hvd.rank(), options.steps)
    # Training comes first, so that it finds the heap as a real script would.
    time_training(hvd, timer)
    for model in "resnet50", "bert-base":
        time_gradients(hvd, timer, model)


if __name__ == "__main__":
    main()
