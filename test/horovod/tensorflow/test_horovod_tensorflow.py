"""Tests what Horovod's TensorFlow and Keras modules add to Rondel's. See also differential/."""

import importlib

import numpy as np
import pytest
import tensorflow as tf

import horovod.keras
import horovod.tensorflow
import horovod.tensorflow.keras as hvd
import rondel.elastic
import rondel.tensorflow
from horovod import _basics
from rondel._keras_backend import KERAS_3, keras

pytestmark = pytest.mark.ranks(2)


def test_the_modules():
    for module in (hvd, horovod.keras, horovod.tensorflow):
        assert module.init is _basics.init
        assert module.allreduce(tf.constant(hvd.rank() + 1.0)).numpy() == 1.5
        assert module.elastic.run is rondel.elastic.run
        assert module.size is rondel.tensorflow.size
    tape = horovod.tensorflow.DistributedGradientTape(tf.GradientTape())
    assert isinstance(tape, tf.GradientTape)
    with pytest.raises(ImportError, match="does not support the data service"):
        importlib.import_module("horovod.tensorflow.data.compute_service")


def fitted(optimizer, batches, *callbacks):
    """Fit one weight, which starts as the rank plus 1 and whose gradient is twice itself."""
    start = keras.initializers.Constant(hvd.rank() + 1.0)
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer=start)
    model = keras.Sequential([keras.Input([1]), layer])
    model.compile(optimizer, "mse")
    data = np.ones([batches, 1]), np.zeros([batches, 1])
    model.fit(*data, batch_size=1, verbose=0, callbacks=list(callbacks))
    return model.get_weights()[0].item()


def test_the_broadcast_comes_before_the_first_batch():
    optimizer = horovod.keras.DistributedOptimizer(keras.optimizers.SGD(0.25))
    assert fitted(optimizer, 1, hvd.callbacks.BroadcastGlobalVariablesCallback(1)) == 2 - 0.25 * 4


@pytest.mark.parametrize("scaled", [False, True])
def test_iterations_count_passes_on_a_copy(scaled):
    given = keras.optimizers.SGD(0.125)
    given = keras.mixed_precision.LossScaleOptimizer(given, initial_scale=4) if scaled else given
    optimizer = hvd.DistributedOptimizer(given, backward_passes_per_step=2)
    assert fitted(optimizer, 3) == hvd.rank() + 1 - 0.125 * 6
    assert (optimizer.iterations.numpy(), given.iterations.numpy()) == (3, 0)


KINDS = [keras.optimizers] if KERAS_3 else [keras.optimizers, keras.optimizers.legacy]


@pytest.mark.parametrize("kinds", KINDS)
def test_only_the_schedule_sees_passes(kinds):
    """Adam's first update moves a weight by the rate, if its bias correction counts updates."""
    schedule = keras.optimizers.schedules.ExponentialDecay(1.0, 1, 0.5)
    optimizer = hvd.DistributedOptimizer(kinds.Adam(schedule), backward_passes_per_step=3)
    assert fitted(optimizer, 3) == pytest.approx(hvd.rank() + 1 - 0.5**2, abs=1e-4)


def test_a_moving_average_with_accumulation():
    optimizer = keras.optimizers.SGD(0.0, use_ema=True)
    optimizer = hvd.DistributedOptimizer(optimizer, backward_passes_per_step=2)
    share = hvd.callbacks.BroadcastGlobalVariablesCallback(1)
    assert fitted(optimizer, 8, share) == pytest.approx(2)


@pytest.mark.parametrize("kinds", KINDS)
def test_gradients_from_elsewhere_are_reduced(kinds):
    weight, optimizer = tf.Variable(0.0), hvd.DistributedOptimizer(kinds.SGD(1.0))
    optimizer.apply_gradients([(tf.constant(hvd.rank() + 1.0), weight)])
    assert weight.numpy() == -1.5


@pytest.mark.parametrize("kinds", KINDS)
def test_an_optimizer_that_has_trained_keeps_its_state(kinds):
    weight, given = tf.Variable(0.0), kinds.SGD(1.0, momentum=0.5)
    given.apply_gradients([(tf.constant(8.0), weight)])
    hvd.DistributedOptimizer(given).apply_gradients([(tf.constant(hvd.rank() + 1.0), weight)])
    assert weight.numpy() == -8 - (4 + 1.5)


def test_a_copy_keeps_what_is_excluded_from_weight_decay():
    weight, given = tf.Variable(8.0), keras.optimizers.SGD(1.0, weight_decay=0.5)
    given.exclude_from_weight_decay([weight])
    hvd.DistributedOptimizer(given).apply_gradients([(tf.constant(hvd.rank() + 1.0), weight)])
    assert weight.numpy() == 8 - 1.5


def test_batch_statistics_count_each_sample_the_same():
    layer = horovod.tensorflow.SyncBatchNormalization(momentum=0.0)
    layer(tf.fill([1 + 2 * hvd.rank(), 1], 4.0 * hvd.rank()), training=True)
    assert layer.moving_mean.numpy() == 3
