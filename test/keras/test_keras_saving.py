"""Compares training that is saved and resumed with training that never stopped."""

import numpy as np
import pytest
from keras_training import (
    KERAS_3,
    LossScale,
    assert_trained_alike,
    broadcast,
    compiled,
    fit,
    flat,
    keras,
    make_data,
    make_model,
    only_on,
    own_batches,
)

import rondel
import rondel.keras as hvd

slow = pytest.mark.slow
pytestmark = pytest.mark.ranks(2)


class Custom(keras.optimizers.Adam):
    pass


def adam():
    return keras.optimizers.Adam(0.01)


def scaled_adam():
    return LossScale(adam(), initial_scale=4.0, dynamic_growth_steps=3)


def train_and_save(optimizer, save, passes=1):
    """Returns the model an epoch after it was saved, and the data of that epoch."""
    data = own_batches(make_data(passes=passes))
    optimizer = hvd.DistributedOptimizer(optimizer, backward_passes_per_step=passes)
    model = compiled(make_model(hvd.rank()), optimizer)
    fit(model, data, broadcast())
    optimizer.learning_rate = 0.02
    if hvd.rank() == 0:
        save(model)
    rondel.barrier()
    fit(model, data)
    return model, data


@pytest.mark.parametrize(
    ("make", "file", "passes"),
    [
        pytest.param(lambda: Custom(0.01), "model.keras", 2, id="custom-passes"),
        pytest.param(adam, "model.keras", 1, id="adam", marks=slow),
        *only_on(True, scaled_adam, "model.keras", 1, id="scaled", marks=slow),
        *only_on(False, adam, "model.h5", 1, id="h5", marks=slow),
        *only_on(False, lambda: keras.optimizers.legacy.Adam(0.01), "m.h5", 1, id="legacy"),
    ],
)
def test_the_root_alone_loads_the_model(make, file, passes, shared_path):
    path = str(shared_path / file)
    uninterrupted, data = train_and_save(make(), lambda model: model.save(path), passes)
    if hvd.rank() == 0:
        model = hvd.load_model(path, custom_optimizers=[Custom], backward_passes_per_step=passes)
    else:
        optimizer = hvd.DistributedOptimizer(make(), backward_passes_per_step=passes)
        model = compiled(make_model(7, built=False), optimizer)
    fit(model, data, broadcast())
    assert_trained_alike(model, uninterrupted, tolerance=0)


@slow
@pytest.mark.parametrize(
    "make",
    [adam, scaled_adam, *only_on(False, lambda: keras.optimizers.legacy.Adam(0.01), id="legacy")],
)
def test_the_root_alone_loads_the_weights(make, shared_path):
    path = str(shared_path / ("model.weights.h5" if KERAS_3 else "checkpoint"))
    uninterrupted, data = train_and_save(make(), lambda model: model.save_weights(path))
    model = compiled(make_model(7 + hvd.rank()), hvd.DistributedOptimizer(make()))
    if hvd.rank() == 0:
        if KERAS_3:
            model.optimizer.build(model.trainable_variables)
        model.load_weights(path)
    fit(model, data, broadcast())
    assert_trained_alike(model, uninterrupted, tolerance=0)
    if make is scaled_adam:
        scales = [
            m.optimizer.dynamic_scale if KERAS_3 else m.optimizer.loss_scale
            for m in (model, uninterrupted)
        ]
        assert flat(scales).tolist() == [16, 16]


def test_keras_loads_a_saved_model_by_itself(tmp_path):
    path = str(tmp_path / "model.keras")
    model = compiled(make_model(hvd.rank()), hvd.DistributedOptimizer(adam()))
    model.optimizer.build(model.trainable_variables)
    model.save(path)
    loaded = keras.models.load_model(path)
    assert type(loaded.optimizer) is keras.optimizers.Adam
    np.testing.assert_array_equal(flat(loaded.weights), flat(model.weights))


def test_a_model_without_an_optimizer_loads(tmp_path):
    path = str(tmp_path / "model.keras")
    model = make_model(0)
    model.save(path)
    np.testing.assert_array_equal(flat(hvd.load_model(path).weights), flat(model.weights))
