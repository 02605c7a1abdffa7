"""Defines the three ways in which TensorFlow runs a function, and values to run it on."""

import numpy as np
import pytest
import tensorflow as tf

import rondel.tensorflow as hvd


def eager(function):
    return function


def graph(function):
    return tf.function(function, autograph=False)


def xla(function):
    return tf.function(function, autograph=False, jit_compile=True)


every_mode = pytest.mark.parametrize("mode", [eager, graph, xla])
without_xla = pytest.mark.parametrize("mode", [eager, graph])


def values_of(rank, *shape, dtype=np.float32):
    """Give small whole numbers that differ by rank, so that results are exact."""
    return np.asarray(np.random.default_rng([rank, *shape]).integers(1, 5, shape)).astype(dtype)


def all_values(*shape, dtype=np.float32):
    return np.stack([values_of(rank, *shape, dtype=dtype) for rank in range(hvd.size())])


def own_values(*shape, dtype=np.float32):
    return tf.constant(values_of(hvd.rank(), *shape, dtype=dtype))


def assert_same(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual, expected)


def assert_near(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-6)
