"""op=Adasum in the calls, the tape and the optimizers of TensorFlow 1."""

import numpy as np
import pytest
import tensorflow as tf
from adasum import adasum
from tensorflow_modes import all_values, assert_near, eager, every_mode, graph, own_values, xla

import rondel.tensorflow as hvd

v1 = tf.compat.v1

pytestmark = pytest.mark.ranks(3)

SHAPES = [(2, 3), (5,)]


@every_mode
def test_each_tensor_and_gradient_has_its_own_factors(mode):
    weights = [tf.Variable(tf.ones(shape)) for shape in SHAPES]

    @mode
    def run(own):
        with hvd.DistributedGradientTape(tf.GradientTape(), op=hvd.Adasum) as tape:
            loss = sum(tf.reduce_sum(w * x) for w, x in zip(weights, own, strict=True))
        with tf.GradientTape() as plain:
            plain.watch(own)
            results = hvd.grouped_allreduce(own, op=hvd.Adasum, name="own")
        return results, tape.gradient(loss, weights), plain.gradient(results, own, own)

    for results in run([own_values(*shape) for shape in SHAPES]):
        for result, shape in zip(results, SHAPES, strict=True):
            assert_near(result, adasum(all_values(*shape)))


def expected_weights(shape, passes):
    """Each rank has its own momentum, and its loss draws the weights to its own values."""
    targets = all_values(*shape)
    weights, velocities = np.zeros_like(targets), np.zeros_like(targets)
    for _ in range(4 // passes):
        start = weights[0].copy()
        for _ in range(passes):
            velocities = 0.9 * velocities + weights - targets
            weights -= 0.1 * velocities
        weights[:] = start + adasum(weights - start)
    return weights[0]


def optimizer_and_loss(weights, **options):
    def loss():
        return sum(tf.nn.l2_loss(x - own_values(*x.shape)) for x in weights)

    plain = v1.train.MomentumOptimizer(0.1, 0.9)
    return hvd.DistributedOptimizer(plain, op=hvd.Adasum, **options), loss


@pytest.mark.parametrize(
    ("mode", "passes"),
    [
        (eager, 1),
        (graph, 2),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [(eager, 2), (graph, 1), (xla, 1), (xla, 2)]
        ),
    ],
)
def test_the_optimizer_combines_the_changes_of_the_weights(mode, passes):
    weights = [tf.Variable(tf.zeros(shape)) for shape in SHAPES]
    optimizer, loss = optimizer_and_loss(weights, backward_passes_per_step=passes)

    @mode
    def step():
        optimizer.minimize(loss, var_list=weights)

    for _ in range(4):
        step()
    for weight, shape in zip(weights, SHAPES, strict=True):
        assert_near(weight, expected_weights(shape, passes))


@pytest.mark.parametrize("passes", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_the_optimizer_in_a_session(passes):
    with tf.Graph().as_default():
        weights = [v1.Variable(tf.zeros(x), use_resource=len(x) > 1) for x in SHAPES]
        optimizer, loss = optimizer_and_loss(weights, backward_passes_per_step=passes)
        count = v1.train.get_or_create_global_step()
        step = optimizer.minimize(loss(), count)
        with v1.train.MonitoredSession() as session:
            for _ in range(4):
                session.run(step)
            assert session.run(count) == 4
            for weight, shape in zip(session.run(weights), SHAPES, strict=True):
                assert_near(weight, expected_weights(shape, passes))


def test_weights_that_differ_stop_the_job():
    weights = [tf.Variable([float(hvd.rank())])]
    optimizer, loss = optimizer_and_loss(weights)
    optimizer.minimize(loss, var_list=weights)
    with pytest.raises(Exception, match="differs between ranks after step 1"):
        optimizer.minimize(loss, var_list=weights)


def test_an_empty_list():
    assert hvd.grouped_allreduce([], op=hvd.Adasum) == []


def test_what_cannot_work_is_refused():
    with pytest.raises(ValueError, match="8 bits"):
        optimizer_and_loss([], compression=hvd.Compression.int8)
    with pytest.raises(ValueError, match="no gradients to average"):
        optimizer_and_loss([], average_aggregated_gradients=True)
    with pytest.raises(ValueError, match="DistributedGradientTape"):
        hvd.DistributedOptimizer(tf.keras.optimizers.SGD(), op=hvd.Adasum)
