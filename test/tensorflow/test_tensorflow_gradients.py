"""Tests the gradient of each collective. Each rank weights its result with values of its own."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_modes import all_values, assert_near, every_mode, own_values, values_of, without_xla

import rondel.tensorflow as hvd

pytestmark = pytest.mark.ranks(3)


def gradient_of(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x, output_gradients=own_values(*y.shape))


def assert_gradient(mode, function, x, expected):
    """Check the gradient with the tape inside the function, and with it outside."""
    shape = function(x).shape

    def shaped(x):
        return tf.ensure_shape(function(x), shape)

    assert_near(mode(lambda x: gradient_of(shaped, x))(x), expected)
    assert_near(gradient_of(mode(shaped), x), expected)


@every_mode
def test_allreduce_reduces_and_scales_the_gradient(mode):
    assert_gradient(mode, hvd.allreduce, own_values(4), all_values(4).mean(0))

    def scaled(x):
        return hvd.allreduce(x, op=hvd.Sum, prescale_factor=2, postscale_factor=3)

    assert_gradient(mode, scaled, own_values(4), all_values(4).sum(0) * 6)


@every_mode
def test_a_list_may_have_unused_and_integer_members(mode):
    def middle(x):
        return hvd.grouped_allreduce([tf.cast(x, tf.int32), x, x[:2]])[1]

    assert_gradient(mode, middle, own_values(4), all_values(4).mean(0))


@every_mode
def test_broadcast_gives_the_root_the_average(mode):
    expected = all_values(4).mean(0) * (hvd.rank() == 1)
    assert_gradient(mode, lambda x: hvd.broadcast(x, 1), own_values(4), expected)


@every_mode
def test_allgather_gives_each_rank_its_rows_of_the_average(mode):
    assert_gradient(
        mode, hvd.allgather, own_values(2, 2), np.split(all_values(6, 2).mean(0), 3)[hvd.rank()]
    )
    assert_gradient(mode, hvd.allgather, own_values(), all_values(3).mean(0)[hvd.rank()])


@without_xla
def test_allgather_of_different_numbers_of_rows(mode):
    expected = np.split(all_values(3, 2).mean(0), [0, 1])[hvd.rank()]
    assert_gradient(mode, hvd.allgather, own_values(hvd.rank(), 2), expected)


@every_mode
def test_alltoall_sends_the_gradient_back(mode):
    assert_gradient(mode, hvd.alltoall, own_values(3, 2), all_values(3, 2)[:, hvd.rank()])


@without_xla
def test_alltoall_with_splits(mode):
    """Rank r gets r + 1 rows from each rank."""
    parts = [np.split(values_of(rank, 3 * (rank + 1)), 3)[hvd.rank()] for rank in range(3)]
    assert_gradient(
        mode, lambda x: hvd.alltoall(x, [1, 2, 3])[0], own_values(6), np.concatenate(parts)
    )


@every_mode
@pytest.mark.parametrize(("op", "factor"), [(hvd.Average, 2), (hvd.Sum, 6)])
def test_reducescatter_gathers_the_gradient(mode, op, factor):
    expected = np.concatenate([values_of(rank, rows, 2) for rank, rows in enumerate([2, 2, 1])])

    def scatter(x):
        return hvd.reducescatter(x, op=op, prescale_factor=2)

    assert_gradient(mode, scatter, own_values(5, 2), expected * factor)


@without_xla
def test_rooted_collectives_have_exact_gradients(mode):
    rank = hvd.rank()
    assert_gradient(mode, lambda x: hvd.reduce(x, 1), own_values(2), values_of(1, 2) / 3)
    assert_gradient(mode, lambda x: hvd.reduce(x, 1, op=hvd.Sum), own_values(2), values_of(1, 2))
    expected = np.split(values_of(1, 3, 2), [0, 1])[rank]
    assert_gradient(mode, lambda x: hvd.gather(x, 1), own_values(rank, 2), expected)
    expected = np.concatenate([values_of(rank, rows) for rank, rows in enumerate([2, 1, 1])])
    assert_gradient(mode, lambda x: hvd.scatter(x, 1), own_values(4), expected * (rank == 1))


@without_xla
def test_gradients_keep_to_the_process_set(mode):
    first_and_last = hvd.add_process_set([0, 2])
    if first_and_last.included():
        expected = np.split(all_values(4)[::2].mean(0), 2)[first_and_last.rank()]
        assert_gradient(
            mode, lambda x: hvd.allgather(x, process_set=first_and_last), own_values(2), expected
        )
        expected = all_values(2)[::2].mean(0) * (hvd.rank() == 2)
        assert_gradient(
            mode, lambda x: hvd.broadcast(x, 2, process_set=first_and_last), own_values(2), expected
        )
    hvd.remove_process_set(first_and_last)


@every_mode
def test_second_derivatives(mode):
    def curvature(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = hvd.allreduce(x, op=hvd.Sum) ** 2
            slope = inner.gradient(y, x)
        return outer.gradient(slope, x)

    assert_near(mode(curvature)(own_values()), 2 * 3**2)


def test_a_promise_of_order_marks_a_compiled_call_and_its_gradient():
    @tf.function(jit_compile=True)
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            with hvd.assume_same_order():
                y = hvd.allreduce(x, op=hvd.Sum)
        return tape.gradient(y, x, output_gradients=x), hvd.allreduce(x)

    for result, expected in zip(step(own_values(2)), (np.sum, np.mean), strict=True):
        assert_near(result, expected(all_values(2), axis=0))
    program = step.experimental_get_compiler_ir(own_values(2))("hlo")
    assert (program.count('"rondel_collective"'), program.count('"ordered ')) == (3, 2)
