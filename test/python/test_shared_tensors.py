"""Arrays from rondel.empty() are reduced where they lie, and own their memory."""

import numpy as np
import pytest

import rondel

pytestmark = pytest.mark.ranks(2)


def zero_copy_bytes_of(call):
    before = rondel.counters().zero_copy_bytes
    call()
    return rondel.counters().zero_copy_bytes - before


def test_views_and_dlpack_need_no_copy_and_keep_the_memory():
    values = np.random.default_rng(rondel.rank()).random((300, 101), np.float32)
    expected = rondel.allreduce(values[1:])
    array = np.from_dlpack(rondel.empty(values.shape, np.float32))
    rondel.empty(values.shape, np.float32).fill(-1)
    array[:] = values
    assert zero_copy_bytes_of(lambda: rondel.allreduce_(array[1:])) == expected.nbytes
    assert array.tobytes() == values[0].tobytes() + expected.tobytes()


def test_a_rank_may_pass_an_ordinary_array():
    array = (rondel.empty if rondel.rank() else np.empty)(50_000)
    array.fill(rondel.rank())
    assert zero_copy_bytes_of(lambda: rondel.allreduce_(array)) == 0
    assert (array == 0.5).all()


@pytest.mark.parametrize("shape", [(), 0, 3, np.int64(3), [2, 0], np.array([2, 3])], ids=repr)
@pytest.mark.parametrize("dtype", [float, "S3", "S0", "(2,)i2"])
def test_the_arguments_are_those_of_numpy(shape, dtype):
    array, like = rondel.empty(shape, dtype), np.empty(shape, dtype)
    assert (array.shape, array.dtype) == (like.shape, like.dtype)
    assert array.flags.writeable


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="negative"):
        rondel.empty((-2, -3))
    with pytest.raises(ValueError, match="Python objects"):
        rondel.empty(3, object)
    with pytest.raises(TypeError, match="integer"):
        rondel.empty(2.5)
    for shape in (2**58, (2**40, 2**40)):
        with pytest.raises(MemoryError, match="bytes"):
            rondel.empty(shape)
