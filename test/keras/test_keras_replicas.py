"""Tests the optimizers' check that ranks hold the same weights."""

import numpy as np
import pytest
import tensorflow as tf
from keras_training import (
    broadcast,
    compiled,
    distinct_across_ranks,
    fit,
    keras,
    make_data,
    make_model,
    own_batches,
)

import rondel.tensorflow as hvd

pytestmark = pytest.mark.ranks(2)
SGD = keras.optimizers.SGD

MODES = {"eager": lambda step: step, "graph": tf.function, "xla": tf.function(jit_compile=True)}
modes = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def training(mode, optimizer, wrap=lambda tape: tape):
    """Gives the weights, and a function that makes some steps."""
    weights = [tf.Variable(np.arange(1, 5, dtype="float32"), name=name) for name in ("a", "b", "c")]

    @mode
    def step():
        with wrap(tf.GradientTape()) as tape:
            loss = tf.add_n(weights) * (hvd.rank() + 1)
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    return weights, lambda count: [step() for _ in range(count)]


@modes
@pytest.mark.parametrize("by_tape", [False, True])
def test_weights_that_move_apart_stop_all_ranks(mode, by_tape):
    if by_tape:
        weights, steps = training(mode, SGD(0.25), hvd.DistributedGradientTape)
    else:
        weights, steps = training(mode, hvd.DistributedOptimizer(SGD(0.25)))
    steps(5)
    for weight in weights[1:]:
        weight.assign_add([0, 0, 0, 0.5 * hvd.rank()])
    steps(3)
    with pytest.raises(tf.errors.OpError) as caught:
        steps(1)
    assert (
        '"b:0" differs between ranks after step 8: its norm is 2.4494898 on rank 0; '
        "2.6925824 on rank 1. "
        "The likely cause is that some ranks changed"
    ) in caught.value.message


@pytest.mark.parametrize("compression", [hvd.Compression.none, hvd.Compression.int8])
def test_a_function_may_first_reduce_in_its_second_trace(compression):
    """Horovod's elastic example makes the slots with a step that is not reduced."""
    weight, optimizer = tf.Variable([1.0]), SGD(0.25)

    @tf.function
    def step(scale, reduces):
        with tf.GradientTape() as tape:
            loss = weight * scale
        if reduces:
            tape = hvd.DistributedGradientTape(tape, compression=compression)
        optimizer.apply_gradients([(tape.gradient(loss, [weight])[0], weight)])

    step(0.0, reduces=False)
    step(4.0 * hvd.rank(), reduces=True)
    assert weight.numpy() == pytest.approx([0.5], abs=0.01)


def test_a_fit_without_a_broadcast_stops_after_its_second_step():
    model = compiled(make_model(hvd.rank()), hvd.DistributedOptimizer(SGD()))
    with pytest.raises(hvd.RondelError, match=r"kernel.* after step 2: .* started from different"):
        fit(model, own_batches(make_data()))


def test_a_fit_with_different_learning_rates_stops():
    model = compiled(make_model(0), hvd.DistributedOptimizer(SGD(0.1)))
    own_rate = keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 + 0.1 * epoch * hvd.rank())
    with pytest.raises(hvd.RondelError, match=r"after step 4: .* changed the learning rate"):
        fit(model, own_batches(make_data(steps=3)), broadcast(), own_rate, epochs=2)


def test_weights_with_the_same_values_in_other_places_stop_all_ranks():
    weights, steps = training(tf.function, hvd.DistributedOptimizer(SGD(0.0)))
    weights[2].assign(np.roll(weights[2], hvd.rank()))
    with pytest.raises(tf.errors.OpError, match=r'"c:0" differs .* a weighted sum of it is'):
        steps(2)


def test_a_rank_that_has_made_its_model_anew_checks_with_the_others():
    weights, steps = training(tf.function, hvd.DistributedOptimizer(SGD(0.25)))
    steps(3)
    if hvd.rank() == 0:
        values = [weight.numpy() for weight in weights]
        weights, steps = training(tf.function, hvd.DistributedOptimizer(SGD(0.25)))
        for weight, value in zip(weights, values, strict=True):
            weight.assign(value)
    steps(5)
    assert weights[0][0] == 1 - 8 * 0.375


def test_ranks_that_train_outside_a_process_set_are_left_alone():
    first = hvd.add_process_set([0])
    model = compiled(make_model(hvd.rank()), hvd.DistributedOptimizer(SGD(), process_set=first))
    fit(model, own_batches(make_data()), broadcast())
    assert distinct_across_ranks(model.weights) == 2
    hvd.remove_process_set(first)


def test_train_on_batch_checks_after_a_fit():
    model, data = compiled(make_model(0), hvd.DistributedOptimizer(SGD())), own_batches(make_data())
    fit(model, data.take(3))
    model.weights[1].assign_add([hvd.rank()] * 5)
    with pytest.raises(hvd.RondelError, match=r"bias.* differs between ranks after step 4"):
        model.train_on_batch(*next(iter(data)))


def test_rounding_passes():
    weights, steps = training(tf.function, hvd.DistributedOptimizer(SGD(0.01)))
    weights[0].assign(weights[0] * (1 + 2**-23 * hvd.rank()))
    steps(3)
    assert len({*hvd.allgather_object(weights[0].numpy().tobytes())}) == 2


def test_a_broadcast_after_the_first_step_is_in_time():
    weights, steps = training(tf.function, SGD(0.25), hvd.DistributedGradientTape)
    weights[0].assign_add([hvd.rank()] * 4)
    steps(1)
    hvd.broadcast_variables(weights, 0)
    steps(4)
    assert weights[0][0] == 1 - 5 * 0.375


@pytest.mark.parametrize("how", ["optimizer", "tape", "local"])
def test_weights_that_are_meant_to_differ(how):
    if how == "tape":
        wrap = lambda tape: hvd.DistributedGradientTape(tape, check_replicas=False)  # noqa: E731
        weights, steps = training(tf.function, SGD(0.0), wrap)
    else:
        optimizer = hvd.DistributedOptimizer(SGD(0.0), check_replicas=how == "local")
        weights, steps = training(tf.function, optimizer)
    if how == "local":
        optimizer.register_local_var(weights[0])
    weights[0].assign_add([hvd.rank()] * 4)
    steps(3)
    assert weights[0][0] == 1 + hvd.rank()


@modes
def test_ranks_that_joined_after_different_numbers_of_steps_check_together_again(mode):
    weights, steps = training(mode, hvd.DistributedOptimizer(SGD(0.25)))
    for _ in range(2):
        steps(3 + 2 * hvd.rank())
        hvd.broadcast_variables(weights, int(hvd.join()))
    assert weights[0][0] == 1 - 2 * 0.25 * (3 * 1.5 + 2 * 1)


def test_a_saved_step_still_checks(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(1.0 * hvd.rank(), name="weight")
    module.optimizer = hvd.DistributedOptimizer(SGD(1.0))
    module.optimizer.build([module.weight])
    module.state = [
        getattr(x, "_value", x)
        for x in [*module.optimizer.variables, module.optimizer.learning_rate]
    ]

    def step():
        module.optimizer.apply_gradients([(tf.constant(1.0), module.weight)])

    module.step = tf.function(step, [])
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    loaded.step()
    with pytest.raises(tf.errors.OpError, match='"weight:0" differs between ranks after step 1'):
        loaded.step()


def test_the_plain_call():
    model = make_model(0)
    hvd.check_replicas(model)
    hvd.check_replicas({"words": tf.constant(["red"]), "half": tf.ones(2, tf.bfloat16)})
    model.weights[3].assign([0, hvd.rank()])
    with pytest.raises(hvd.RondelError, match=r'bias(:0)?" differs between ranks: element \[1\]'):
        hvd.check_replicas(model)
