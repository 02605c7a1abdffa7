"""Where the TensorFlow and Keras modules add to Rondel's. See also differential/."""

import numpy as np
import pytest
import tensorflow as tf

import horovod.keras
import horovod.tensorflow
import horovod.tensorflow.keras as hvd
from horovod import _start
from rondel.keras._backend import KERAS_3, keras

pytestmark = pytest.mark.ranks(2)


def test_the_modules():
    for module in (hvd, horovod.keras, horovod.tensorflow):
        assert module.init is _start.init
        assert module.allreduce(tf.constant(hvd.rank() + 1.0)).numpy() == 1.5
        with pytest.raises(NotImplementedError, match="elastic"):
            module.elastic.run(print)
    tape = horovod.tensorflow.DistributedGradientTape(tf.GradientTape())
    assert isinstance(tape, tf.GradientTape)


def fitted(optimizer, batches, *callbacks):
    """One weight, which starts as the rank plus 1, and whose gradient is twice itself."""
    start = keras.initializers.Constant(hvd.rank() + 1.0)
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer=start)
    model = keras.Sequential([keras.Input([1]), layer])
    model.compile(optimizer, "mse")
    data = np.ones([batches, 1]), np.zeros([batches, 1])
    model.fit(*data, batch_size=1, verbose=0, callbacks=list(callbacks))
    return model.get_weights()[0].item()


def test_the_broadcast_follows_the_first_batch():
    optimizer = horovod.keras.DistributedOptimizer(keras.optimizers.SGD(0.25))
    assert fitted(optimizer, 1, hvd.callbacks.BroadcastGlobalVariablesCallback(1)) == 2 - 0.25 * 3


@pytest.mark.parametrize("scaled", [False, True])
def test_iterations_count_passes_on_a_copy(scaled):
    given = keras.optimizers.SGD(0.125)
    given = keras.mixed_precision.LossScaleOptimizer(given, initial_scale=4) if scaled else given
    optimizer = hvd.DistributedOptimizer(given, backward_passes_per_step=2)
    assert fitted(optimizer, 3) == hvd.rank() + 1 - 0.125 * 6
    assert (optimizer.iterations.numpy(), given.iterations.numpy()) == (3, 0)


def test_gradients_from_elsewhere():
    weight, optimizer = tf.Variable(0.0), hvd.DistributedOptimizer(keras.optimizers.SGD(1.0))
    pairs = [(tf.constant(hvd.rank() + 1.0), weight)]
    if KERAS_3:
        optimizer.apply_gradients(pairs)
    else:
        with pytest.warns(UserWarning, match="does not reduce gradients"):
            optimizer.apply_gradients(pairs)
    assert -weight.numpy() == (1.5 if KERAS_3 else hvd.rank() + 1)


def test_batch_statistics_are_not_weighted():
    layer = horovod.tensorflow.SyncBatchNormalization(momentum=0.0)
    layer(tf.fill([1 + 2 * hvd.rank(), 1], 4.0 * hvd.rank()), training=True)
    assert layer.moving_mean.numpy() == 2
