"""Trains with Keras 2 in a process of its own, as eager execution cannot be turned on again."""

import numpy as np
import tensorflow as tf
from keras_training import BATCH, broadcast, keras, make_data, make_model

import rondel.keras as hvd

tf.compat.v1.disable_eager_execution()
hvd.init()


def train(seed, distribute, x, y, batch, *callbacks):
    model = make_model(seed)
    model.compile(distribute(keras.optimizers.legacy.SGD(0.1, 0.9, clipnorm=0.2)), "mse")
    schedule = hvd.callbacks.LearningRateScheduleCallback(0.1, 0.5)
    x, y = (part.reshape(-1, part.shape[-1]) for part in (x, y))
    history = model.fit(x, y, batch, 2, 0, [*callbacks, schedule], shuffle=False).history
    np.testing.assert_allclose(history["lr"], [0.1, 0.05])
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


data = make_data()
own = [part[:, :, hvd.rank()] for part in data]
callbacks = [broadcast(), hvd.callbacks.MetricAverageCallback()]
weights = train(hvd.rank(), hvd.DistributedOptimizer, *own, BATCH, *callbacks)
reference = train(0, lambda optimizer: optimizer, *data, BATCH * hvd.size())
np.testing.assert_allclose(weights, reference, rtol=0, atol=2e-6)
np.testing.assert_array_equal(weights, hvd.broadcast(weights, 0))

model = make_model(hvd.rank())
model.compile(hvd.DistributedOptimizer(keras.optimizers.legacy.SGD(0.1, 0.9)), "mse")
state = hvd.elastic.KerasState(model, epoch=0, batch=0)
kinds = hvd.elastic.CommitStateCallback, hvd.elastic.UpdateEpochStateCallback
rows = [part.reshape(-1, part.shape[-1]) for part in own]
hvd.elastic.run(lambda _: model.fit(*rows, BATCH, 1, 0, [kind(state) for kind in kinds]))(state)
committed = model.get_weights()[0]
model.fit(*rows, BATCH, 1, 0)
state.restore()
np.testing.assert_array_equal(model.get_weights()[0], hvd.broadcast(committed, 0))
assert state.epoch == 1

own_rank = tf.Variable(float(hvd.rank()))
keras.backend.set_value(own_rank, hvd.rank())
hvd.broadcast_global_variables(1)
assert keras.backend.get_value(own_rank) == 1
print("trained alike")
