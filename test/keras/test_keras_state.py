"""Tests KerasState and its callbacks in an ordinary job. See also test_keras_elastic.py."""

import numpy as np
import pytest
import tensorflow as tf

import rondel
import rondel.keras as hvd
from rondel._keras_backend import KERAS_3, keras
from rondel.elastic import HostsUpdatedInterrupt
from rondel.tensorflow._keras import compat

pytestmark = pytest.mark.ranks(2)


def scaled_adagrad(rate):
    optimizer = keras.optimizers.Adagrad(rate)
    return keras.mixed_precision.LossScaleOptimizer(optimizer, dynamic_growth_steps=1)


OPTIMIZERS = [scaled_adagrad] + ([] if KERAS_3 else [keras.optimizers.legacy.Adagrad])


def model_with(optimizer, *layers):
    model = keras.Sequential([keras.Input([1]), *layers, keras.layers.Dense(1)])
    model.compile(optimizer, "mse", run_eagerly=True)
    return model


def values_of(model):
    state = compat.optimizer_state(model.optimizer, model.weights)
    return [x.numpy().tolist() for x in (*model.weights, *state)]


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_an_optimizer_without_slots_gets_them_and_goes_back_before_them(kind):
    model = model_with(hvd.LocalOptimizer(kind(0.5)))
    data = np.ones([2, 1]), np.zeros([2, 1])
    state, rate = hvd.elastic.KerasState(model), compat.learning_rate_variable(model.optimizer)
    if hvd.rank() == 0:
        model.train_on_batch(*data)
        first = values_of(model)
        rate.assign(0.25)
        state.restore()
        model.train_on_batch(*data)
        assert values_of(model) == first
        rate.assign(0.25)
    state.sync()
    ours, theirs = rondel.allgather_object(values_of(model))
    assert ours == theirs
    assert (compat.step_counter(model.optimizer).numpy(), rate.numpy()) == (1, 0.25)


def test_a_sync_reaches_traced_preprocessing_and_spares_local_weights():
    words, scaling = keras.layers.IntegerLookup(), keras.layers.Normalization(axis=None)
    words.adapt([7 + hvd.rank()])
    scaling.adapt(np.float32([0, 2 + 2 * hvd.rank()]))
    model = keras.Sequential([keras.Input([1], dtype="int64"), words, scaling])
    traced = tf.function(model)
    traced(tf.constant([[7]], tf.int64))
    hvd.elastic.KerasState(model).sync()
    assert traced(tf.constant([[7]], tf.int64)).numpy() == 0

    own = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(hvd.rank()))
    optimizer = hvd.PartialDistributedOptimizer(keras.optimizers.SGD(), local_layers=own)
    hvd.elastic.KerasState(model_with(optimizer, own)).sync()
    assert own.kernel.numpy() == hvd.rank()


def test_a_folder_gives_each_rank_its_generators_and_statistics_back(shared_path):
    options = {} if KERAS_3 else {"force_generator": True, "rng_type": "stateful"}

    def draw_after_the_commit(commits):
        dropout = keras.layers.Dropout(0.5, **options)
        norm = keras.layers.BatchNormalization()
        state = hvd.elastic.KerasState(model_with(keras.optimizers.SGD(), dropout, norm))
        state.use_folder(shared_path)

        @hvd.elastic.run
        def draw(state):
            if commits:
                norm.moving_mean.assign([hvd.rank()])
                state.commit()
            assert norm.moving_mean.numpy() == hvd.rank()
            masked = dropout(tf.ones([1, 64]), training=True)
            return [masked.numpy().tolist(), tf.random.get_global_generator().normal([]).numpy()]

        return draw(state)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rondel.elastic._commits.Job.call", 0)
        tf.random.get_global_generator()
        first = draw_after_the_commit(commits=True)
        patch.setattr("rondel.elastic._commits.Job.call", 0)
        assert draw_after_the_commit(commits=False) == first


class Recorder(keras.Model):
    """Notes the number in each batch, and has a loss that never improves."""

    def __init__(self, **options):
        super().__init__()
        self.weight = self.add_weight(shape=[], initializer="zeros")
        vars(self)["seen"] = []
        self.built = True
        self.compile(hvd.DistributedOptimizer(keras.optimizers.SGD(), **options), run_eagerly=True)

    def call(self, inputs):
        return inputs

    def train_step(self, data):
        self.seen.append(int(data[0]))
        self.optimizer.apply_gradients([(tf.constant(1.0), self.weight)])
        return {"loss": tf.constant(1.0)}


def callbacks_for(state, commits, stop_at=None):
    def commit():
        state.save()
        commits.append((state.epoch, state.batch))
        if commits[-1] == stop_at and commits.count(stop_at) == 1:
            raise HostsUpdatedInterrupt

    state.commit = commit
    kinds = ("CommitStateCallback", "UpdateBatchStateCallback", "UpdateEpochStateCallback")
    return [getattr(hvd.elastic, kind)(state) for kind in kinds]


NUMBERS = tf.data.Dataset.range(4).batch(1)


@pytest.mark.parametrize(
    ("data", "steps", "rest"),
    [
        (NUMBERS, (None, None), [2, 3, 0, 1, 2, 3]),
        (NUMBERS.repeat(2), (4, 4), [2, 3, 0, 1, 2, 3]),
        (NUMBERS.repeat(), (4, 4), [0, 1, 2, 3, 0, 1]),
        (NUMBERS.repeat(), (4, 6), [0, 1, 2, 3, 0, 1, 2, 3, 0]),
        (NUMBERS.filter(lambda _: True), (None, None), [1, 2, 3, 0, 1, 2, 3][KERAS_3:]),
    ],
    ids=["finite", "repeated", "endless", "more steps", "unknown length"],
)
def test_fit_resumes_within_an_epoch(data, steps, rest):
    model = Recorder()
    state = hvd.elastic.KerasState(model, batch=0, epoch=5)
    options = {"epochs": 7, "verbose": 0, "callbacks": callbacks_for(state, [], stop_at=(5, 2))}
    with pytest.raises(HostsUpdatedInterrupt):
        model.fit(data, initial_epoch=state.epoch, steps_per_epoch=steps[0], **options)
    model.fit(data, initial_epoch=state.epoch, steps_per_epoch=steps[1], **options)
    assert (model.seen, state.epoch, state.batch) == ([0, 1, *rest], 7, 0)


def test_commits_wait_for_whole_steps_and_keep_the_patience():
    model, commits = Recorder(backward_passes_per_step=3), []
    state = hvd.elastic.KerasState(model, batch=0, epoch=0)

    def fit():
        stopping = keras.callbacks.EarlyStopping("loss", patience=3, mode="min")
        callbacks = [*callbacks_for(state, commits, stop_at=(2, 1)), stopping]
        model.fit(NUMBERS, initial_epoch=state.epoch, epochs=9, verbose=0, callbacks=callbacks)

    with pytest.raises(HostsUpdatedInterrupt):
        fit()
    state.restore()
    fit()
    assert (commits, state.epoch) == ([(0, 3), (1, 2), (2, 1), (3, 0), (3, 3)], 4)


def test_mistakes():
    with pytest.raises(ValueError, match="must be built first"):
        hvd.elastic.KerasState(keras.Sequential([keras.layers.Dense(1)]))
    state = hvd.elastic.KerasState(model_with(keras.optimizers.SGD()))
    with pytest.raises(ValueError, match="a state that was given batch=0"):
        hvd.elastic.UpdateBatchStateCallback(state)
    with pytest.raises(ValueError, match="at least 1"):
        hvd.elastic.CommitStateCallback(state, 0)
    state.model = model_with(keras.optimizers.SGD(), keras.layers.Dense(1))
    with pytest.raises(ValueError, match="the saved model has 2 variables, but this one has 4"):
        state.restore()
