"""Defines a small model, its data, and the two ways to train it that must agree."""

import numpy as np
import pytest
import tensorflow as tf

import rondel
import rondel.keras as hvd

keras = tf.keras
KERAS_3 = hasattr(keras, "ops")
LossScale = keras.mixed_precision.LossScaleOptimizer
BATCH, FEATURES, WORDS = 4, 6, 11


def only_on(keras_3, *values, **options):
    """Give test parameters for a feature that only one major version of Keras has."""
    return [pytest.param(*values, **options)] if keras_3 == KERAS_3 else []


def make_model(seed, embedding=False, built=True):
    def start():
        return keras.initializers.GlorotUniform(seed + 1)

    layers = [
        keras.layers.Dense(5, "tanh", kernel_initializer=start()),
        keras.layers.Dense(2, kernel_initializer=start()),
    ]
    if embedding:
        layers = [
            keras.layers.Embedding(WORDS, 3, start()),
            keras.layers.Reshape([FEATURES * 3]),
            *layers,
        ]
    if built:
        layers = [keras.Input((FEATURES,), dtype="int32" if embedding else "float32"), *layers]
    return keras.Sequential(layers)


def make_data(steps=4, passes=1, embedding=False, batch=BATCH):
    """Give inputs and targets, indexed by step, pass, rank and sample."""
    random = np.random.default_rng(0)
    shape = (steps, passes, hvd.size(), batch)
    if embedding:
        x = random.integers(WORDS, size=(*shape, FEATURES), dtype="int32")
    else:
        x = random.standard_normal((*shape, FEATURES), dtype="float32")
    return x, random.standard_normal((*shape, 2), dtype="float32")


def own_batches(data):
    return batches(*(part[:, :, hvd.rank()].reshape(-1, *part.shape[3:]) for part in data))


def joined_batches(data):
    return batches(*(part.reshape(len(part), -1, part.shape[-1]) for part in data))


def batches(x, y):
    return tf.data.Dataset.from_tensor_slices((x, y))


def compiled(model, optimizer, **options):
    model.compile(optimizer, "mse", **({"jit_compile": False} | options))
    return model


def fit(model, data, *callbacks, **options):
    return model.fit(data, callbacks=list(callbacks), shuffle=False, verbose=0, **options).history


def broadcast(root=0, **options):
    return hvd.callbacks.BroadcastGlobalVariablesCallback(root, **options)


def flat(variables):
    return np.concatenate([np.ravel(variable.numpy()) for variable in variables])


def distinct_across_ranks(variables):
    return len(set(rondel.allgather_object(flat(variables).tobytes())))


def assert_trained_alike(model, reference, tolerance=2e-6):
    assert distinct_across_ranks(model.weights) == 1
    np.testing.assert_allclose(
        flat(model.weights), flat(reference.weights), rtol=0, atol=tolerance, equal_nan=False
    )


def train_both(
    make_optimizer,
    data,
    distribute=hvd.DistributedOptimizer,
    tolerance=2e-6,
    **options,
):
    """Ranks with different seeds must end where one process does on the joined batches."""
    embedding = data[0].dtype == "int32"
    model = compiled(make_model(hvd.rank(), embedding), distribute(make_optimizer()), **options)
    reference = compiled(make_model(0, embedding), make_optimizer(), **options)
    start = flat(reference.weights)
    assert distinct_across_ranks(model.weights) == hvd.size()

    fit(model, own_batches(data), broadcast())
    fit(reference, joined_batches(data))

    assert np.abs(flat(reference.weights) - start).max() > 20 * tolerance
    assert_trained_alike(model, reference, tolerance)
    return model
