"""Tests what outlives an engine, the step of a newcomer, and TensorFlowState."""

from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_modes import assert_same, every_mode, graph, xla

import rondel.tensorflow as hvd
from rondel import _newcomers

pytestmark = pytest.mark.ranks(2)
v1 = tf.compat.v1


@contextmanager
def alone():
    """Give each rank an engine of its own for a while."""
    rank = hvd.rank()
    hvd.shutdown()
    hvd.init(comm=[rank])
    try:
        yield
    finally:
        hvd.shutdown()
        hvd.init()


@pytest.mark.mpi
@pytest.mark.parametrize("mode", [graph, xla])
def test_functions_follow_the_ranks_of_a_later_engine(mode):
    traces = []

    @mode
    def inner(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            shared = hvd.broadcast(x, 0)
        places = [hvd.size(), hvd.size_op(), hvd.rank(), hvd.rank_op()]
        return tf.stack(places), hvd.allgather(x), tape.gradient(shared, x)

    @graph
    def outer(x):
        traces.append(hvd.size())
        return inner(x)

    def check():
        places, gathered, gradient = outer(tf.constant([hvd.rank() + 1.0]))
        assert places.numpy().tolist() == [hvd.size()] * 2 + [hvd.rank()] * 2
        assert gathered.numpy().tolist() == [1, 2][: hvd.size()]
        assert gradient.numpy() == (hvd.rank() == 0)

    for _ in range(3):
        check()
        with alone():
            check()
    assert traces == [2, 1]


@pytest.mark.mpi
def test_batch_normalization_that_was_traced_alone_spans_later_ranks():
    layer = tf.keras.layers.BatchNormalization(momentum=0.0, synchronized=True)
    layer.build([None, 1])
    step, inputs = graph(lambda x: layer(x, training=True)), tf.fill([2, 1], 4.0 * hvd.rank())
    with alone():
        step(inputs)
    step(inputs)
    assert layer.moving_mean.numpy() == 2


def test_passes_of_an_earlier_engine_do_not_count():
    weight = tf.Variable(0.0)
    optimizer = hvd.DistributedOptimizer(tf.keras.optimizers.SGD(1.0), backward_passes_per_step=2)
    step = graph(lambda x: optimizer.apply_gradients([(x, weight)]))
    step(tf.constant(100.0))
    hvd.shutdown()
    hvd.init()
    for gradient in (1.0, 2.0):
        step(tf.constant(gradient))
    assert weight.numpy() == -3


@every_mode
def test_a_newcomer_takes_a_step_alone_and_then_with_the_others(mode):
    dense, table = tf.Variable([1.0]), tf.Variable(tf.ones([2, 1]))

    @mode
    def step(factor):
        hvd.broadcast_variables([dense], 0)
        with hvd.DistributedGradientTape(tf.GradientTape()) as tape:
            loss = factor * (dense + tf.gather(table, [1]))
        return tf.concat([tf.reshape(x, [-1]) for x in tape.gradient(loss, [dense, table])], 0)

    if hvd.rank() == 1:
        _newcomers.set_waiting(True)
        try:
            assert step(tf.constant(3.0)).numpy().tolist() == [3, 0, 3]
            with pytest.raises(tf.errors.FailedPreconditionError, match="move the call into"):
                hvd.allreduce(dense)
        finally:
            _newcomers.set_waiting(False)
    assert step(tf.constant(hvd.rank() + 1.0)).numpy().tolist() == [1.5, 0, 1.5]


def test_a_state_copies_restores_and_syncs_its_variables():
    weight, text = tf.Variable([1.0 + hvd.rank()]), tf.Variable(f"of {hvd.rank()}")
    module = tf.Module()
    module.bias = tf.Variable(hvd.rank(), dtype=tf.bfloat16)
    state = hvd.elastic.TensorFlowState([weight, text], modules={"a": module}, steps=[hvd.rank()])
    state.sync()
    for _ in range(2):
        weight.assign_add([5.0])
        module.bias.assign_add(5)
        state.steps.append(5)
        state.restore()
        assert (weight.numpy(), text.numpy(), module.bias.numpy()) == (1, b"of 0", 0)
        assert state.steps == [0]
    with _newcomers.broadcasts_from(1):
        assert hvd.broadcast(hvd.rank(), 0) == 1

    with pytest.raises(ValueError, match="has no variables"):
        hvd.elastic.TensorFlowState()
    with pytest.raises(ValueError, match="both mixes variables with other values"):
        hvd.elastic.TensorFlowState(both=[weight, 1])
    with pytest.raises(TypeError, match="expected variables, but got a ndarray"):
        hvd.elastic.TensorFlowState([weight.numpy()])
    state.variables = [tf.Variable([1.0, 2.0]), text]
    with pytest.raises(ValueError, match=r"has the shape \(2,\), but was saved with \(1,\)"):
        state.restore()


def test_a_state_in_a_session():
    with tf.Graph().as_default() as default, v1.Session() as session:
        weight = v1.Variable([1.0 + hvd.rank()])
        grow = weight.assign_add([5.0])
        session.run(v1.global_variables_initializer())
        default.finalize()
        state = hvd.elastic.TensorFlowState()
        state.sync()
        session.run(grow)
        state.restore()
        assert_same(session.run(weight), np.float32([1]))
