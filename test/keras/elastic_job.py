"""A worker of test_keras_elastic.py, which also imports this to train as one process.

It trains with a custom loop and then with `fit`. In each, a worker dies between two commits, the
rest go on, and a replacement joins. The ranks share batches of one size, whatever their number.
"""

import multiprocessing
import os
import signal
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from elastic_jobs import report
from events import wait_until

import horovod.tensorflow as hvd
import horovod.tensorflow.keras as hvd_keras
from rondel._keras_backend import KERAS_3, keras

WORKER = int(os.environ.get("_RONDEL_SUPERVISOR", "0").partition(":")[0])
STEPS, EPOCHS, BATCHES = 9, 3, 12  # An epoch is longer than a loader reads ahead.
DEATH, LAST_COMMIT, ARRIVAL = 3, 2, 6  # These are steps of the custom loop.


def batch(number, rank=0, size=1):
    rows = np.random.default_rng(number).normal(size=[12, 4]).astype(np.float32)[rank::size]
    return rows[:, :3], rows[:, 3:]


def network(seed, *middle):
    def dense(units, **options):
        initializer = keras.initializers.GlorotUniform(seed + units)
        return keras.layers.Dense(units, kernel_initializer=initializer, **options)

    return keras.Sequential([keras.Input([3]), dense(4, activation="tanh"), *middle, dense(1)])


def loss_of(model, inputs, targets):
    return tf.reduce_mean(tf.square(model(inputs, training=True) - targets))


def weights_of(*models):
    return np.concatenate([x.ravel() for model in models for x in model.get_weights()]).tolist()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def admit(state, worker):
    """Let this replacement call init(), and wait until the job takes it in."""
    Path(f"admit-{worker}").touch()
    wait_until(state.check_host_updates)


def with_a_loop(full_size):
    """One model is warmed up, as in Horovod's example. The other's optimizer has no slots yet."""
    traced, compiled = network(WORKER, hvd.SyncBatchNormalization()), network(WORKER)
    momentum, adam = keras.optimizers.SGD(0.01, momentum=0.9), keras.optimizers.Adam(0.01)

    def step(model, optimizer, size, *data):
        with hvd.DistributedGradientTape(tf.GradientTape(), op=hvd.Sum) as tape:
            loss = loss_of(model, *data) / tf.cast(size, tf.float32)
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))

    signature = [tf.TensorSpec([None, 3]), tf.TensorSpec([None, 1])]
    traced_step = tf.function(lambda *x: step(traced, momentum, hvd.size(), *x), signature)
    compiled_step = tf.function(
        lambda *x: step(compiled, adam, hvd.size_op(), *x), jit_compile=True
    )
    stale = tf.function(lambda: hvd.size_op(0), jit_compile=True).get_concrete_function()
    first_size = hvd.size()

    hvd.broadcast_variables(traced.variables, 0)
    traced_step(*batch(STEPS, hvd.rank(), hvd.size()))
    state = hvd.elastic.TensorFlowKerasState(
        traced, momentum, other=compiled, adam=adam, seen=tf.Variable(0), step=0
    )

    def on_reset():
        momentum.learning_rate.assign(0.02 / hvd.size())
        traced_step(*batch(STEPS))  # Horovod's Keras example takes a step here.

    state.register_reset_callbacks([on_reset])

    @hvd.elastic.run
    def train(state):
        report("loop", step=state.step, size=hvd.size())
        if hvd.size() != first_size:
            try:
                stale()
            except tf.errors.OpError as error:
                report("stale", message=error.message)
        while state.step < STEPS:
            if state.step == ARRIVAL and hvd.size() < full_size:
                admit(state, full_size)
            data = batch(state.step, hvd.rank(), hvd.size())
            traced_step(*data)
            state.seen.assign_add(1)
            if state.step == DEATH and WORKER == 0:
                die()
            compiled_step(*data)
            state.step += 1
            if state.step % 2 == 0:
                state.commit()
        report("looped", weights=weights_of(traced, compiled), seen=int(state.seen))

    train(state)


def loop_alone(full_size):
    traced, compiled = network(0, keras.layers.BatchNormalization()), network(0)
    momentum, adam = keras.optimizers.SGD(0.01, momentum=0.9), keras.optimizers.Adam(0.01)

    def step(model, optimizer, number, shares=1):
        with tf.GradientTape() as tape:
            loss = loss_of(model, *batch(number)) / shares
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))

    step(traced, momentum, STEPS)
    for number in range(STEPS):
        if number in (LAST_COMMIT, ARRIVAL):
            momentum.learning_rate.assign(0.02 / (full_size - (number == LAST_COMMIT)))
            # Beside a newcomer, the callback's step is a sum over one rank.
            step(traced, momentum, STEPS, full_size if number == ARRIVAL else 1)
        step(traced, momentum, number)
        step(compiled, adam, number)
    return weights_of(traced, compiled)


class Batches(keras.utils.Sequence):
    def __init__(self, rank, size, **options):
        super().__init__(**options)
        self.place = rank, size

    def __len__(self):
        return BATCHES

    def __getitem__(self, number):
        return batch(number, *self.place)


def scaled_adam():
    growth = {"initial_scale": 4.0, "dynamic_growth_steps": 4}
    return keras.mixed_precision.LossScaleOptimizer(keras.optimizers.Adam(0.01), **growth)


def optimizer_values(optimizer):
    scale = optimizer.dynamic_scale if KERAS_3 else optimizer.loss_scale
    return [int(optimizer.inner_optimizer.iterations.numpy()), float(scale.numpy())]


class Faults(keras.callbacks.Callback):
    def __init__(self, state, full_size):
        super().__init__()
        self.state, self.full_size = state, full_size

    def on_batch_begin(self, number, logs=None):
        position = self.state.epoch, number
        if position == (0, 3) and WORKER == 1:
            die()
        if position == (0, 3) and hvd.size() == self.full_size:
            return  # A peer may fail before it gets here.
        if position == (1, 3) and hvd.size() < self.full_size:
            admit(self.state, self.full_size + 1)
        report("batch", position=position, size=hvd.size())


def with_fit(full_size):
    """This follows Horovod's example, also in the order of its callbacks."""
    model = network(WORKER)
    model.compile(hvd_keras.DistributedOptimizer(scaled_adam()), "mse")
    share = hvd_keras.callbacks.BroadcastGlobalVariablesCallback(0)
    warm_up = [share, hvd_keras.callbacks.MetricAverageCallback()]
    model.fit(*batch(STEPS, hvd.rank(), hvd.size()), verbose=0, callbacks=warm_up)
    state = hvd_keras.elastic.KerasState(model, batch=0, epoch=0)
    callbacks = [
        hvd_keras.elastic.CommitStateCallback(state, batches_per_commit=2),
        hvd_keras.elastic.UpdateBatchStateCallback(state),
        hvd_keras.elastic.UpdateEpochStateCallback(state),
        Faults(state, full_size),
        *warm_up,
    ]

    @hvd_keras.elastic.run
    def train(state):
        forked = {"workers": 2, "use_multiprocessing": True, "max_queue_size": 1}
        data = Batches(hvd.rank(), hvd.size(), **forked if KERAS_3 else {})
        options = {"shuffle": False, "verbose": 0} | ({} if KERAS_3 else forked)
        return model.fit(data, epochs=EPOCHS - state.epoch, callbacks=callbacks, **options)

    loss = train(state).history["loss"][-1]
    wait_until(lambda: not multiprocessing.active_children())
    report("fitted", weights=[*weights_of(model), loss], values=optimizer_values(model.optimizer))


def fit_alone(first_worker):
    model = network(first_worker)
    model.compile(scaled_adam(), "mse", run_eagerly=True)
    model.fit(*batch(STEPS), verbose=0)
    loss = model.fit(Batches(0, 1), epochs=EPOCHS, shuffle=False, verbose=0).history["loss"][-1]
    return [*weights_of(model), loss], optimizer_values(model.optimizer)


if __name__ == "__main__":
    size = int(sys.argv[1])
    if size <= WORKER:
        wait_until(Path(f"admit-{WORKER}").exists)
    hvd.init()
    with_a_loop(size)
    with_fit(size)
