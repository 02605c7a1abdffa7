"""Between hosts, later steps deliver what 8 bits have rounded away in earlier ones."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_modes import assert_same, every_mode

import rondel.tensorflow as hvd

pytestmark = [pytest.mark.ranks(2), pytest.mark.usefixtures("host_per_rank")]
v1 = tf.compat.v1

OPTIONS = {"op": hvd.Sum, "compression": hvd.Compression.int8}
STEPS = 16

# The first element of each block of 32 sets a scale on which the others round to zero.
GRADIENT = np.tile(np.float32([100] + [0.25] * 31), (3, 1))


def assert_delivered(total):
    """What is still in the residuals is at most half a unit of each rounding."""
    np.testing.assert_allclose(total, 2 * STEPS * GRADIENT, atol=2)


@every_mode
def test_the_tape_feeds_errors_back_until_a_gradient_overflows(mode):
    weight, unused = tf.Variable(0 * GRADIENT), tf.Variable(0.0)
    double, table = tf.Variable(np.zeros(2)), tf.Variable(tf.zeros([3, 2]))

    @mode
    def step(factor):
        with hvd.DistributedGradientTape(tf.GradientTape(), **OPTIONS) as tape:
            losses = [weight * GRADIENT, double * factor, tf.gather(table, [1])]
        gradient, absent, exact, _ = tape.gradient(losses, [weight, unused, double, table])
        assert absent is None
        return gradient, exact

    finite, infinite = tf.constant([100, 0.1], tf.float64), tf.constant([np.inf, 0], tf.float64)
    results = [step(finite) for _ in range(STEPS)]
    assert_same(results[0][0], 2 * np.floor(GRADIENT))
    assert_same(results[0][1], 2 * finite)
    assert_delivered(sum(gradient for gradient, _ in results))
    step(finite)
    assert np.isinf(step(infinite if hvd.rank() else finite)[1][0])
    for gradient, _ in results[:4]:
        assert_same(step(finite)[0], gradient)


def test_a_keras_optimizer_feeds_errors_back():
    weight = tf.Variable(0 * GRADIENT)
    optimizer = hvd.DistributedOptimizer(tf.keras.optimizers.SGD(1.0), **OPTIONS)
    optimizer.build([weight])
    step = tf.function(lambda: optimizer.apply_gradients([(tf.constant(GRADIENT), weight)]))
    for _ in range(STEPS):
        step()
    assert_delivered(-weight.numpy())


def test_a_tensorflow_1_optimizer_feeds_errors_back():
    with tf.Graph().as_default():
        weight = tf.Variable(0 * GRADIENT)
        optimizer = hvd.DistributedOptimizer(v1.train.GradientDescentOptimizer(1.0), **OPTIONS)
        step = optimizer.minimize(tf.reduce_sum(weight * GRADIENT))
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            for _ in range(STEPS):
                session.run(step)
            assert_delivered(-session.run(weight))
