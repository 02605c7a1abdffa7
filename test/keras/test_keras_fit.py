"""Compares `fit` on several ranks with one process on the joined batch."""

from functools import partial

import numpy as np
import pytest
from keras_training import (
    FEATURES,
    KERAS_3,
    LossScale,
    assert_trained_alike,
    broadcast,
    compiled,
    distinct_across_ranks,
    fit,
    flat,
    joined_batches,
    keras,
    make_data,
    make_model,
    only_on,
    own_batches,
    train_both,
)

import rondel.keras as hvd

slow = pytest.mark.slow
optimizers = keras.optimizers
pytestmark = pytest.mark.ranks(2, 3)

GRAPH = pytest.param({}, id="graph")
XLA = pytest.param({"jit_compile": True}, id="xla")
SLOW_XLA = pytest.param({"jit_compile": True}, id="xla", marks=slow)
EAGER = pytest.param({"run_eagerly": True}, id="eager", marks=slow)
LOOPED = pytest.param({"steps_per_execution": 2}, id="looped", marks=slow)


def sgd(**options):
    return optimizers.SGD(0.1, momentum=0.9, **options)


def in_passes(passes, average=True):
    return partial(
        hvd.DistributedOptimizer,
        backward_passes_per_step=passes,
        average_aggregated_gradients=average,
    )


@pytest.mark.parametrize("mode", [GRAPH, XLA, EAGER, LOOPED])
def test_clipping_sees_the_average(mode):
    train_both(lambda: sgd(global_clipnorm=0.3), make_data(), **mode)


@slow
@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: sgd(clipnorm=0.2), id="clipnorm"),
        pytest.param(lambda: sgd(clipvalue=0.05), id="clipvalue"),
        pytest.param(lambda: optimizers.AdamW(0.01, weight_decay=0.5), id="adamw"),
        pytest.param(lambda: optimizers.RMSprop(0.01, use_ema=True, ema_momentum=0.5), id="ema"),
        *only_on(True, lambda: sgd(loss_scale_factor=64.0), id="fixed-scale"),
        *only_on(False, lambda: optimizers.legacy.Adam(0.01, clipnorm=0.2), id="legacy"),
    ],
)
def test_optimizers(make):
    train_both(make, make_data())


@pytest.mark.parametrize("mode", [GRAPH, SLOW_XLA, EAGER])
def test_embedding(mode):
    train_both(sgd, make_data(embedding=True), **mode)


# The code that TensorFlow 2.15's XLA makes for this runs for minutes.
@pytest.mark.parametrize(
    "mode", [pytest.param({}, id="graph", marks=slow), XLA if KERAS_3 else SLOW_XLA]
)
@pytest.mark.parametrize("clip", ["clipnorm", pytest.param("global_clipnorm", marks=slow)])
def test_embedding_with_adam_and_clipping(clip, mode):
    """Keras squares a sparse gradient's repeated rows one by one, and a dense one's as a sum."""
    make = partial(optimizers.Adam, 0.01, **{clip: 0.1})
    train_both(make, make_data(embedding=True), **mode)


@slow
@pytest.mark.parametrize("mode", [GRAPH, XLA])
def test_arrays_whose_last_batch_differs_between_ranks(mode):
    model = make_model(hvd.rank(), embedding=True)
    start = flat(model.weights)
    compiled(model, hvd.DistributedOptimizer(sgd()), **mode)
    x, y = (part[0, 0, hvd.rank(), : 5 + hvd.rank()] for part in make_data(embedding=True, batch=8))
    fit(model, x, broadcast(), y=y, batch_size=4)
    assert distinct_across_ranks(model.weights) == 1
    assert np.abs(flat(model.weights) - start).max() > 0.01


@pytest.mark.parametrize("legacy", [False, *only_on(False, True)])
def test_rows_that_repeat_leave_the_same_bits_on_all_ranks(legacy):
    """From about a thousand rows, TensorFlow scatters with several threads."""
    optimizer = hvd.DistributedOptimizer((optimizers.legacy if legacy else optimizers).SGD(1.0))
    model = compiled(make_model(hvd.rank(), embedding=True), optimizer)
    fit(model, own_batches(make_data(embedding=True, batch=4096)), broadcast())
    assert distinct_across_ranks(model.weights) == 1


@pytest.mark.parametrize("mode", [GRAPH, SLOW_XLA, EAGER, LOOPED])
def test_backward_passes_per_step(mode):
    make = partial(optimizers.Adam, 0.01, global_clipnorm=0.3)
    model = train_both(make, make_data(passes=3), in_passes(3), **mode)
    assert int(model.optimizer.iterations.numpy()) == 4


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: optimizers.Adam(0.01, clipnorm=0.1), id="adam"),
        *only_on(False, lambda: optimizers.legacy.SGD(0.1, 0.9), id="legacy"),
    ],
)
@pytest.mark.parametrize("mode", [GRAPH, SLOW_XLA])
def test_backward_passes_with_an_embedding(make, mode):
    data = make_data(passes=2, embedding=True)
    train_both(make, data, in_passes(2), **mode)


if KERAS_3:

    @pytest.mark.parametrize("mode", [GRAPH, SLOW_XLA])
    def test_accumulation_by_keras(mode):
        def distribute(_):
            return hvd.DistributedOptimizer(sgd(clipnorm=0.2, gradient_accumulation_steps=2))

        train_both(lambda: sgd(clipnorm=0.2), make_data(passes=2), distribute, **mode)


def overflowing(value, passes=1):
    """Make the first pass of the second step overflow on the last rank."""
    x, y = make_data(passes=passes)
    y[1, 0, -1, 0] = value
    return x, y


def loss_scale(optimizer):
    return float((optimizer.dynamic_scale if KERAS_3 else optimizer.loss_scale).numpy())


@pytest.fixture
def mixed_float16():
    keras.mixed_precision.set_global_policy("mixed_float16")
    yield
    keras.mixed_precision.set_global_policy("float32")


@pytest.mark.usefixtures("mixed_float16")
@pytest.mark.parametrize(
    ("passes", "mode"),
    [
        pytest.param(1, {}, id="graph"),
        pytest.param(2, {"jit_compile": True}, id="xla-passes"),
        pytest.param(1, {"jit_compile": True}, id="xla", marks=slow),
        pytest.param(2, {}, id="passes", marks=slow),
        pytest.param(1, {"run_eagerly": True}, id="eager", marks=slow),
    ],
)
def test_overflow_on_one_rank_in_mixed_precision(passes, mode):
    data = overflowing(3000, passes)
    model = train_both(sgd, data, in_passes(passes), 2e-3, loss_weights=[0.25], **mode)
    assert loss_scale(model.optimizer) == 2**14


@slow
@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("outside", [True, False], ids=["scaler-outside", "scaler-inside"])
@pytest.mark.parametrize(
    "make",
    [sgd, *only_on(False, partial(lambda **o: optimizers.legacy.SGD(0.1, **o)), id="legacy")],
)
def test_overflow_with_a_scaler_of_ones_own(make, outside, passes):
    def scaled(inner):
        return LossScale(inner, initial_scale=8.0, dynamic_growth_steps=2)

    def distribute(optimizer):
        if outside:
            return scaled(in_passes(passes)(make(clipnorm=0.2)))
        return in_passes(passes)(optimizer)

    model = train_both(lambda: scaled(make(clipnorm=0.2)), overflowing(np.inf, passes), distribute)
    assert loss_scale(model.optimizer) == 8 / 2 * 2


@slow
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"compression": hvd.Compression.fp16}, 1e-3),
        ({"gradient_predivide_factor": 4.0}, 2e-6),
        ({"sparse_as_dense": True}, 2e-6),
        ({"groups": 2}, 2e-6),
    ],
    ids=["compression", "predivide", "dense", "groups"],
)
def test_options_of_the_reduction(options, tolerance):
    distribute = partial(hvd.DistributedOptimizer, **options)
    train_both(sgd, make_data(embedding=True), distribute, tolerance)


@slow
def test_process_set_trains_apart():
    members = hvd.add_process_set(list(range(1, hvd.size())))
    model = make_model(hvd.rank())
    if members.included():
        start = flat(model.weights)
        compiled(model, hvd.DistributedOptimizer(sgd(), process_set=members))
        average = hvd.callbacks.MetricAverageCallback(process_set=members)
        fit(model, own_batches(make_data()), broadcast(1, process_set=members), average)
        assert np.abs(flat(model.weights) - start).max() > 0.01
    assert distinct_across_ranks(model.weights) == 2
    hvd.remove_process_set(members)


def normalizing_model():
    layers = [keras.layers.BatchNormalization(synchronized=True), *make_model(0).layers]
    return keras.Sequential(
        [
            keras.Input((FEATURES,)),
            keras.layers.Dense(FEATURES, kernel_initializer="identity"),
            *layers,
        ]
    )


@pytest.mark.parametrize("mode", [GRAPH, SLOW_XLA, EAGER])
def test_batch_normalization_that_keras_calls_synchronized(mode):
    model, reference = normalizing_model(), normalizing_model()
    reference.layers[1].synchronized = False
    fit(compiled(model, hvd.DistributedOptimizer(sgd()), **mode), own_batches(make_data()))
    fit(compiled(reference, sgd()), joined_batches(make_data()))
    assert_trained_alike(model, reference, 1e-5)


def test_synchronized_batch_normalization_keeps_to_the_optimizers_ranks():
    members = hvd.add_process_set(list(range(1, hvd.size())))
    model = compiled(normalizing_model(), hvd.DistributedOptimizer(sgd(), process_set=members))
    fit(model, own_batches(make_data(steps=2 + members.included())))
    assert distinct_across_ranks(model.weights) == 2
    hvd.remove_process_set(members)


def test_a_local_optimizer_keeps_batch_normalization_on_its_rank():
    model = compiled(normalizing_model(), hvd.LocalOptimizer(sgd()))
    fit(model, own_batches(make_data(steps=1 + hvd.rank())))
    assert distinct_across_ranks(model.weights) == hvd.size()
