"""Compares random training set-ups with one process on the joined batches."""

import copy
import os
import random
from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf
from keras_training import (
    KERAS_3,
    LossScale,
    assert_trained_alike,
    compiled,
    fit,
    flat,
    joined_batches,
    keras,
    make_data,
    make_model,
    own_batches,
)

import horovod.tensorflow.keras
import rondel.keras

SEEDS = range(60 if os.environ.get("TEST_SLOW") == "1" else 5)

# A large epsilon keeps the scale of the gradients visible, and their rounding small.
OPTIMIZERS = {
    "SGD": {"learning_rate": 0.1, "momentum": 0.9},
    "Adam": {"learning_rate": 0.02, "epsilon": 1e-2},
    "Adamax": {"learning_rate": 0.05, "epsilon": 1e-2},
    "Adagrad": {"learning_rate": 0.1},
    "RMSprop": {"learning_rate": 0.01, "epsilon": 1e-2},
}
CLIPPING = [{}, {"clipnorm": 0.1}, {"global_clipnorm": 0.2}, {"clipvalue": 0.02}]
TOLERANCES = {"float32": 1e-5, "float64": 1e-5, "mixed_float16": 3e-3}


def uninterrupted(setup, model, folder):
    return model


def by_hvd_on_the_root(setup, model, folder):
    if setup.hvd.rank() != 0:
        return setup.compiled(make_model(7, setup.embedding))
    model.save(f"{folder}/model.keras")
    return setup.hvd.load_model(f"{folder}/model.keras")


def by_keras(setup, model, folder):
    model.save(f"{folder}/model.keras")
    return keras.models.load_model(f"{folder}/model.keras")


def by_deepcopy(setup, model, folder):
    return copy.deepcopy(model)


def by_checkpoint(setup, model, folder):
    new = setup.compiled(make_model(7, setup.embedding))
    if setup.hvd.rank() == 0 and KERAS_3:
        model.save_weights(f"{folder}/model.weights.h5")
        new.optimizer.build(new.trainable_variables)
        new.load_weights(f"{folder}/model.weights.h5")
    elif setup.hvd.rank() == 0:
        tf.train.Checkpoint(new).restore(tf.train.Checkpoint(model).save(f"{folder}/checkpoint"))
    return new


def by_config(setup, model, folder):
    """Compile with a fresh optimizer of the same kind, as the reference does too."""
    optimizer = type(model.optimizer).from_config(model.optimizer.get_config())
    return compiled(model, optimizer, **setup.mode)


@dataclass
class Setup:
    hvd: object
    kind: str
    legacy: bool
    options: dict
    passes: int
    policy: str
    scaled: bool
    mode: dict
    embedding: bool
    route: object

    def optimizer(self):
        kinds = keras.optimizers.legacy if self.legacy else keras.optimizers
        optimizer = getattr(kinds, self.kind)(**OPTIMIZERS[self.kind], **self.options)
        return LossScale(optimizer, initial_scale=64.0) if self.scaled else optimizer

    def compiled(self, model):
        options = {"backward_passes_per_step": self.passes, "average_aggregated_gradients": True}
        return compiled(
            model, self.hvd.DistributedOptimizer(self.optimizer(), **options), **self.mode
        )


def draw(seed):
    choose = random.Random(seed).choice
    legacy = not KERAS_3 and choose([False, True])
    policy = choose(["float32", "float32", "mixed_float16", "float64"])
    scaled = policy == "mixed_float16" or (policy == "float32" and choose([False, False, True]))
    ema = {} if legacy else choose([{}, {"use_ema": True, "ema_momentum": 0.5}])
    routes = [uninterrupted, by_checkpoint, by_config]
    # Keras 2's own format leaves out the state of legacy optimizers and of loss scalers.
    if KERAS_3 or not (legacy or scaled):
        routes += [by_hvd_on_the_root, by_keras, by_deepcopy]
    return Setup(
        hvd=choose([rondel.keras, horovod.tensorflow.keras]),
        kind=choose(list(OPTIMIZERS)),
        legacy=legacy,
        options=choose(CLIPPING) | ema,
        passes=choose([1, 2, 3]),
        policy=policy,
        scaled=scaled,
        mode=choose([{}, {"jit_compile": True}, {"run_eagerly": True}, {"steps_per_execution": 2}]),
        embedding=choose([False, True]),
        route=choose(routes),
    )


@pytest.fixture
def restored_policy():
    yield
    keras.mixed_precision.set_global_policy("float32")


@pytest.mark.ranks(2)
@pytest.mark.usefixtures("restored_policy")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_setup_trains_as_one_process_does(seed, tmp_path):
    setup = draw(seed)
    print(setup)
    keras.mixed_precision.set_global_policy(setup.policy)
    data = make_data(steps=2, passes=setup.passes, embedding=setup.embedding)
    ours = setup.hvd.callbacks
    callbacks = [ours.BroadcastGlobalVariablesCallback(0), ours.MetricAverageCallback()]

    model = setup.compiled(make_model(setup.hvd.rank(), setup.embedding))
    fit(model, own_batches(data), *callbacks)
    model = setup.route(setup, model, tmp_path)
    loss = fit(model, own_batches(data), *callbacks)["loss"]

    reference = compiled(make_model(0, setup.embedding), setup.optimizer())
    start, tolerance = flat(reference.weights), TOLERANCES[setup.policy]
    fit(reference, joined_batches(data))
    if setup.route is by_config:
        compiled(reference, setup.optimizer())
    expected_loss = fit(reference, joined_batches(data))["loss"]

    assert np.abs(flat(reference.weights) - start).max() > tolerance
    assert_trained_alike(model, reference, tolerance)
    assert loss == pytest.approx(expected_loss, abs=5 * tolerance)
