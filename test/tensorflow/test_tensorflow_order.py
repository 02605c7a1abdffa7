"""Tests calls that only program order separates, when TensorFlow could run them at once."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_modes import graph, xla

import rondel.tensorflow as hvd

pytestmark = pytest.mark.ranks(
    2, env={"TF_NUM_INTEROP_THREADS": "4", "TF_NUM_INTRAOP_THREADS": "4"}
)


def after_work(x, rounds):
    start = tf.eye(96) + 0 * x
    _, end = tf.while_loop(lambda i, _: i < rounds, lambda i, m: (i + 1, m @ m), (0, start))
    return x * end[0, 0]


def assert_paired_rightly(outer, total):
    """Each rank is late with another of the two inputs."""

    @outer
    def step(small, large, rounds):
        return total(after_work(small, rounds[0])), total(after_work(large, rounds[1]))

    rounds = tf.constant(np.roll([2000, 0], hvd.rank()), tf.int32)
    inputs = tf.constant(1.0), tf.constant(100.0), rounds
    for _ in range(3):
        hvd.barrier()
        assert [float(x) for x in step(*inputs)] == [2, 200]


def plain_total(x):
    return hvd.allreduce(x, op=hvd.Sum, name="total", ignore_name_scope=True)


def in_a_branch(x):
    return tf.cond(x > 0, lambda: plain_total(x), lambda: x)


def in_a_loop(x):
    limit = tf.cast(x > 0, tf.int32)
    return tf.while_loop(
        lambda i, _: i < limit, lambda i, y: (i + 1, plain_total(y)), (0, x), maximum_iterations=1
    )[1]


@pytest.mark.parametrize("outer", [graph, xla])
@pytest.mark.parametrize("inner", [graph, xla])
def test_two_calls_of_one_function(outer, inner):
    one = tf.Variable(1.0)
    assert_paired_rightly(outer, inner(lambda x: plain_total(x * one)))


@pytest.mark.parametrize("total", [in_a_branch, in_a_loop])
def test_branches_and_loops_under_xla(total):
    assert_paired_rightly(xla, total)


def test_two_calls_of_a_compiled_function_that_was_saved(tmp_path):
    module = tf.Module()
    module.total = tf.function(plain_total, [tf.TensorSpec([])], jit_compile=True)
    tf.saved_model.save(module, str(tmp_path), signatures=module.total.get_concrete_function())
    assert_paired_rightly(graph, tf.saved_model.load(str(tmp_path)).total)


def compiled_in_a_branch(x):
    return tf.cond(x > 0, lambda: xla(plain_total)(x), lambda: x)


@pytest.mark.parametrize("total", [plain_total, in_a_branch, in_a_loop, compiled_in_a_branch])
def test_gradients_through_a_compiled_function(total):
    x = tf.constant(1.0 + hvd.rank())
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = xla(lambda x: total(x) * 3 + total(x * x))(x)
    assert float(tape.gradient(y, x)) == 6 + 4 * float(x)


def test_a_tensorflow_1_graph_refuses_compiled_calls():
    with tf.Graph().as_default(), pytest.raises(NotImplementedError, match="keep it in order"):
        xla(plain_total)(tf.constant(1.0))
