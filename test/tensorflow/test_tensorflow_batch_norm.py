"""SyncBatchNormalization equals plain batch normalisation on the joined batch."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_modes import eager, every_mode

import rondel.tensorflow as hvd

pytestmark = pytest.mark.ranks(3)

ROWS = [slice(0, 2), slice(2, 7), slice(7, 7)]


def run(mode, layer, x, weights, mask=None):
    layer.build(tf.TensorShape([None, *x.shape[1:]]))

    @mode
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True, **({} if mask is None else {"mask": tf.constant(mask)}))
            loss = tf.reduce_sum(y * weights)
        return y, *tape.gradient(loss, [x, layer.gamma])

    return *step(tf.constant(x)), layer.moving_mean.numpy(), layer.moving_variance.numpy()


def assert_as_on_the_joined_batch(mode, axis=-1, offset=0.0, masked=False, tolerance=1e-5):
    random, rows = np.random.default_rng(1), ROWS[hvd.rank()]
    x, weights = random.normal(size=(2, 7, 4, 3)).astype(np.float32)
    x += np.float32(offset)
    mask = random.random((7, 4)) < 0.7 if masked else None
    plain = tf.keras.layers.BatchNormalization(axis=axis, momentum=0.5, dtype="float64")
    y, x_gradient, *shared = run(eager, plain, np.float64(x), np.float64(weights), mask)

    layer = hvd.SyncBatchNormalization(axis=axis, momentum=0.5)
    own_values = list(run(mode, layer, x[rows], weights[rows], mask[rows] if masked else None))
    own_values[2] = hvd.allreduce(own_values[2], op=hvd.Sum)
    for actual, expected in zip(own_values, [y[rows], x_gradient[rows], *shared], strict=True):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@every_mode
def test_batches_may_differ_in_size_or_be_empty(mode):
    for _ in range(hvd.rank()):  # This makes the layers' names differ.
        hvd.SyncBatchNormalization()
    assert_as_on_the_joined_batch(mode)


def test_any_axis_may_hold_the_channels():
    assert_as_on_the_joined_batch(eager, axis=1)


def test_masked_positions_do_not_count():
    assert_as_on_the_joined_batch(eager, masked=True)


def test_a_large_mean_does_not_swamp_the_variance():
    assert_as_on_the_joined_batch(eager, offset=1000.0, tolerance=3e-3)


def test_a_saved_model_keeps_the_layer_and_infers_alone(tmp_path):
    model = tf.keras.Sequential([tf.keras.Input([3]), hvd.SyncBatchNormalization(epsilon=3.0)])
    model.save(tmp_path / "model.keras")
    loaded = tf.keras.models.load_model(tmp_path / "model.keras")
    assert isinstance(loaded.layers[0], hvd.SyncBatchNormalization)
    if hvd.rank() == 0:
        np.testing.assert_allclose(loaded(np.ones((1, 3))), [[0.5] * 3], rtol=1e-6)
