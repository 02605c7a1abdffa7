"""An optimizer that is rebuilt, copied, reloaded or replaced is distributed, or stops the job."""

import copy
import itertools
import pickle
import warnings

import numpy as np
import pytest
import tensorflow as tf
from keras_training import (
    KERAS_3,
    LossScale,
    broadcast,
    compiled,
    distinct_across_ranks,
    fit,
    keras,
    make_data,
    make_model,
    only_on,
    own_batches,
)

import rondel.keras as hvd
import rondel.tensorflow

pytestmark = pytest.mark.ranks(2)
SGD = keras.optimizers.SGD
KINDS = [SGD] if KERAS_3 else [SGD, keras.optimizers.legacy.SGD]


def from_config(optimizer):
    return type(optimizer).from_config(optimizer.get_config())


def serialized(optimizer):
    if isinstance(optimizer, SGD):
        return keras.optimizers.deserialize(keras.optimizers.serialize(optimizer))
    return keras.optimizers.get(keras.optimizers.serialize(optimizer, use_legacy_format=True))


def pickled(optimizer):
    return pickle.loads(pickle.dumps(optimizer))


def move(optimizer, passes=1):
    """Give how far the gradients 1 and 2 of the two ranks move a weight."""
    weight = tf.Variable(0.0)
    for _ in range(passes):
        optimizer.apply_gradients([(tf.constant(hvd.rank() + 1.0), weight)])
    return -weight.numpy()


@pytest.mark.parametrize(
    ("kind", "route"),
    [
        *itertools.product(KINDS, [from_config, serialized]),
        # Keras 2 cannot copy or pickle other optimizers, distributed or not.
        (KINDS[-1], copy.deepcopy),
        *only_on(True, SGD, pickled),
    ],
)
def test_a_copy_has_the_same_arguments(kind, route):
    options = {"op": hvd.Sum, "backward_passes_per_step": 2, "compression": hvd.Compression.fp16}
    optimizer = route(route(hvd.DistributedOptimizer(kind(1.0, name="own"), "é", **options)))
    assert move(optimizer, 2) == 6
    assert (type(optimizer), getattr(optimizer, "name", None) or optimizer._name) == (kind, "own")


def test_a_copy_of_a_loss_scaler():
    assert (
        move(from_config(hvd.DistributedOptimizer(LossScale(SGD(1.0), initial_scale=1.0)))) == 1.5
    )


def test_the_arguments_of_a_copy_can_be_replaced():
    optimizer = hvd.DistributedOptimizer(SGD(1.0), op=hvd.Sum)
    assert move(hvd.DistributedOptimizer(from_config(optimizer))) == 1.5
    assert move(hvd.LocalOptimizer(from_config(optimizer))) == hvd.rank() + 1


def test_a_copy_keeps_its_process_set_while_that_exists():
    first = hvd.add_process_set([0])
    optimizer = hvd.DistributedOptimizer(SGD(1.0), process_set=first)
    config = optimizer.get_config()
    assert move(from_config(optimizer)) == hvd.rank() + 1
    hvd.remove_process_set(first)
    with pytest.raises(ValueError, match="whose process set a copy cannot hold"):
        move(SGD.from_config(config))


def test_a_copy_without_its_local_variables_stops():
    optimizer = hvd.DistributedOptimizer(SGD(1.0))
    optimizer.register_local_var(tf.Variable(0.0))
    with pytest.raises(ValueError, match="whose local variables a copy cannot hold"):
        move(from_config(optimizer))


def test_version_1_of_the_names_suffix_still_opens():
    summing = b'{"op":1,"backward_passes_per_step":2}'.hex()
    assert move(SGD(1.0, name="SGD.distributed1")) == 1.5
    assert move(SGD(1.0, name=f"SGD.distributed1.{summing}"), 2) == 6
    with pytest.raises(ValueError, match="a later version of Rondel"):
        move(SGD(1.0, name="SGD.distributed2"))


def trained(**options):
    model = compiled(
        make_model(0), hvd.DistributedOptimizer(keras.optimizers.Adam(0.01), **options)
    )
    fit(model, own_batches(make_data(steps=2)))
    return model


@pytest.mark.parametrize("file", ["model.keras", *only_on(False, "model.h5"), *only_on(False, "m")])
def test_keras_loads_a_model_that_stays_distributed(file, tmp_path):
    trained().save(str(tmp_path / file))
    model = keras.models.load_model(str(tmp_path / file))
    fit(model, own_batches(make_data(steps=1)))
    assert distinct_across_ranks(model.weights) == 1


@pytest.mark.slow
def test_the_file_trains_without_rondel(mpirun, tmp_path):
    trained(backward_passes_per_step=2).save(str(tmp_path / "model.keras"))
    script = """
        import numpy, sys, tensorflow as tf
        model = tf.keras.models.load_model("model.keras")
        model.fit(numpy.ones((1, 6)), numpy.ones((1, 2)), verbose=0)
        assert int(model.optimizer.iterations) == 2 and "rondel" not in sys.modules
    """
    assert mpirun(None, script).returncode == 0


def test_compiling_again_with_a_plain_optimizer_stops():
    model = compiled(compiled(make_model(0), hvd.DistributedOptimizer(SGD())), SGD())
    with pytest.raises(ValueError, match=r"not distributed, but it has replaced .* in compile"):
        fit(model, own_batches(make_data()))


def test_a_plain_optimizer_on_trained_weights_stops_unless_it_is_meant():
    outer = keras.Sequential([trained()])
    with pytest.raises(ValueError, match=r'a distributed optimizer has trained ".*kernel'):
        fit(compiled(outer, SGD()), own_batches(make_data()))
    fit(compiled(outer, hvd.LocalOptimizer(SGD())), own_batches(make_data()), broadcast())
    assert distinct_across_ranks(outer.weights) == 2


def test_a_plain_optimizer_beside_the_broadcast_stops():
    with pytest.raises(hvd.RondelError, match=r"after step 1: .* optimizer is not distributed"):
        fit(compiled(make_model(0), SGD()), own_batches(make_data()), broadcast())


def test_a_plain_optimizer_may_apply_gradients_that_are_reduced():
    weight = tf.Variable(0.0)
    gradient = tf.constant(hvd.rank() + 1.0)
    hvd.DistributedOptimizer(SGD(1.0)).apply_gradients([(gradient, weight)])
    SGD(1.0).apply_gradients([(hvd.allreduce(gradient), weight)])
    with rondel.tensorflow.DistributedGradientTape(tf.GradientTape()) as tape:
        loss = weight * gradient
    SGD(1.0).apply_gradients([(tape.gradient(loss, weight) * 2, weight)])
    assert weight.numpy() == -6


def save_weights(model, folder):
    model.save_weights(f"{folder}/model.weights.h5")


def save_model(model, folder):
    model.save(f"{folder}/model.keras")


def save_checkpoint(model, folder):
    tf.train.Checkpoint(model=model, optimizer=model.optimizer).save(f"{folder}/checkpoint")


@pytest.mark.parametrize("save", [save_weights, save_model, save_checkpoint])
def test_saving_between_two_passes_says_what_is_left_out(save, tmp_path):
    model = trained(backward_passes_per_step=3)
    with pytest.warns(RuntimeWarning, match="2 of the 3 backward passes"):
        save(model, tmp_path)
    fit(model, own_batches(make_data(steps=1)))
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        save(model, tmp_path)


if not KERAS_3:

    @pytest.mark.slow
    def test_an_estimator(tmp_path):
        model = compiled(make_model(0), hvd.DistributedOptimizer(keras.optimizers.legacy.SGD(0.1)))
        estimator = keras.estimator.model_to_estimator(model, model_dir=str(tmp_path))
        estimator.train(lambda: own_batches(make_data()))
        name = next(x for x in estimator.get_variable_names() if "/kernel" in x)
        kernel = estimator.get_variable_value(name)
        rondel.check_replicas(kernel)
        assert np.abs(kernel - model.weights[0]).max() > 0.01
