"""Compares MetricAverageCallback with one process on all the data."""

import numpy as np
import pytest
import tensorflow as tf
from keras_training import keras

import rondel.keras as hvd
from rondel.keras.callbacks import MetricAverageCallback

pytestmark = pytest.mark.ranks(2)
metrics = keras.metrics

# The data is sorted, so that the shards differ.
X = np.sort(np.random.default_rng(0).normal(size=(48, 1)).astype("float32"), axis=0)
Y = (X + np.random.default_rng(1).normal(size=X.shape) > 0).astype("float32")


class Above(metrics.Metric):
    """One variable counts, and one is a setting."""

    def __init__(self, name="above", **options):
        super().__init__(name=name, **options)
        self.count = self.add_weight(name="count", shape=(), initializer="zeros")
        self.limit = self.add_weight(name="limit", shape=(), initializer="ones")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.count.assign_add(tf.reduce_sum(tf.cast(y_pred > 0.5, tf.float32)))

    def result(self):
        return self.count / self.limit

    def reset_state(self):
        self.count.assign(0)


class Highest(Above):
    def __init__(self):
        super().__init__("top")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.count.assign(tf.maximum(self.count, tf.reduce_max(y_pred)))

    def merge_state(self, metrics):
        self.count.assign(max(each.count.numpy() for each in [self, *metrics]))


def classifier(distribute=hvd.DistributedOptimizer):
    layer = keras.layers.Dense(1, "sigmoid", kernel_initializer="ones")
    model = keras.Sequential([keras.Input((1,)), layer])
    kinds = [metrics.AUC(name="auc"), metrics.TruePositives(name="hits"), Above(), Highest()]
    kinds += [metrics.F1Score(threshold=0.5), metrics.RootMeanSquaredError()]
    optimizer = distribute(keras.optimizers.SGD(0.0))
    model.compile(optimizer, "binary_crossentropy", metrics=kinds, jit_compile=False)
    return model


def shard(cut, start=0):
    own = slice(start, cut) if hvd.rank() == 0 else slice(cut, None)
    return X[own], Y[own]


def alone(x=X, y=Y, prefix=""):
    figures = classifier(lambda plain: plain).evaluate(x, y, verbose=0, return_dict=True)
    return {prefix + key: value for key, value in figures.items()}


def assert_figures(logs, expected):
    assert logs.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(logs[key], value, rtol=1e-5, err_msg=key)


def test_evaluate_on_shards_of_different_sizes():
    model, options = classifier(), {"verbose": 0, "callbacks": [MetricAverageCallback()]}
    assert_figures(model.evaluate(*shard(41), return_dict=True, **options), alone())
    assert model.evaluate(*shard(41), **options)[0] == pytest.approx(alone()["loss"])


@pytest.mark.parametrize("validating", [(0, 1), (1,), ()], ids=["all", "one", "none"])
def test_callbacks_that_come_first_see_the_figures_of_all_ranks(validating):
    seen = []
    first = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: seen.append(dict(logs)))
    history = classifier().fit(
        *shard(24),
        epochs=2,
        verbose=0,
        validation_data=shard(17, 8) if hvd.rank() in validating else None,
        callbacks=[first, MetricAverageCallback()],
    )
    start = 8 if 0 in validating else 17
    expected = alone() | (alone(X[start:], Y[start:], "val_") if validating else {})
    for logs in [*seen, {key: values[1] for key, values in history.history.items()}]:
        assert_figures(logs, expected)


def test_numbers_that_are_no_metrics_get_their_mean():
    class Logging(keras.Sequential):
        def train_step(self, data):
            return super().train_step(data) | {"loss": 1.0 + hvd.rank(), "own": 1.0 * hvd.rank()}

    model = Logging([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(hvd.DistributedOptimizer(keras.optimizers.SGD(0.0)), "mse")
    adding = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, x: x.update(added=hvd.rank()))
    history = model.fit(*shard(24), verbose=0, callbacks=[adding, MetricAverageCallback()]).history
    assert history == {"loss": [1.5], "own": [0.5], "added": [0.5]}


def test_a_metric_that_a_step_logs_under_another_key():
    class Renaming(keras.Sequential):
        def test_step(self, data):
            return {f"my_{key}": value for key, value in super().test_step(data).items()}

    model = Renaming([keras.Input((1,)), keras.layers.Activation("sigmoid")])
    model.compile(loss="mse", metrics=[metrics.TruePositives(name="hits")])
    options = {"verbose": 0, "return_dict": True}
    logs = model.evaluate(*shard(41), callbacks=[MetricAverageCallback()], **options)
    assert_figures(logs, model.evaluate(X, Y, **options))


def test_two_outputs_with_metrics_of_one_name():
    x = keras.Input((1,))
    outputs = {
        name: keras.layers.Rescaling(0.2, at, name=name)(x)
        for name, at in [("a", 0.5), ("b", 0.45)]
    }
    model = keras.Model(x, outputs)
    hits = {name: [metrics.TruePositives(name="hits")] for name in outputs}
    model.compile(loss=dict.fromkeys(outputs, "mse"), metrics=hits)
    x, y = shard(41)
    # Keras 3 gives the loss of each output as a plain mean over the batches.
    options = {"verbose": 0, "return_dict": True, "batch_size": 1}
    logs = model.evaluate(
        x, dict.fromkeys(outputs, y), callbacks=[MetricAverageCallback()], **options
    )
    assert_figures(logs, model.evaluate(X, dict.fromkeys(outputs, Y), **options))
