"""Tests allreduce, reduce and reducescatter."""

import numpy as np
import pytest
from samples import COMPLEX, REAL, assert_same, sample, samples, total

import rondel

pytestmark = pytest.mark.ranks(1, 2, 3)

UFUNCS = {rondel.Sum: np.add, rondel.Min: np.minimum, rondel.Max: np.maximum}
UFUNCS[rondel.Product] = np.multiply


def test_each_op_on_each_real_dtype(rank, size):
    for dtype in REAL:
        for op, ufunc in UFUNCS.items():
            expected = ufunc.reduce(samples(size, (4, 3), np.int64)).astype(dtype)
            assert_same(rondel.allreduce(sample(rank, dtype=dtype), op=op), expected)


def test_average_is_the_default_and_truncates_integers(rank, size):
    for dtype in REAL:
        mean = total(size, (4, 3), np.float64) / size
        assert_same(rondel.allreduce(sample(rank, dtype=dtype)), mean.astype(dtype))


def test_complex_and_bool(rank, size):
    for dtype in COMPLEX:
        summed = rondel.allreduce(sample(rank, dtype=dtype), op=rondel.Sum)
        assert_same(summed, total(size, (4, 3), dtype))
    flags = np.array([rank == 0, True, False])
    assert_same(rondel.allreduce(flags, op=rondel.Max), np.array([True, True, False]))
    assert_same(rondel.allreduce(flags, op=rondel.Min), np.array([size == 1, True, False]))


def test_scalars_empty_arrays_and_large_ones(rank, size):
    for shape in (), (0,), (3, 0, 2), (1,) * 32:
        array = np.asarray(sample(rank, shape))
        assert_same(rondel.allreduce(array, op=rondel.Sum), total(size, shape))
    summed = rondel.allreduce(sample(rank, (3_000_001,)), op=rondel.Sum)
    assert np.array_equal(summed, total(size, (3_000_001,)))


def test_horovods_positional_arguments(rank, size):
    none, everyone = rondel.Compression.none, rondel.global_process_set
    result = rondel.allreduce(sample(rank), None, "x", none, rondel.Sum, 0.5, 8.0, everyone)
    assert_same(result, total(size) * 4)
    result = rondel.allreduce_(sample(rank), None, "x", rondel.Sum, 0.5, 8.0, everyone)
    assert_same(result, total(size) * 4)
    result = rondel.reducescatter(sample(rank), "x", none, rondel.Sum, everyone, 0.5, 8.0)
    assert_same(result, np.array_split(total(size) * 4, size)[rank])
    assert_same(rondel.allreduce(sample(rank), False), total(size))
    assert_same(rondel.allreduce(sample(rank), True), total(size) / size)


def test_only_the_underscore_forms_change_their_input(rank, size):
    array = sample(rank)
    assert_same(rondel.allreduce(array, op=rondel.Sum), total(size))
    assert_same(rondel.allreduce_async(array, op=rondel.Sum).wait(), total(size))
    assert_same(array, sample(rank))
    assert rondel.allreduce_(array, op=rondel.Sum) is array
    assert_same(array, total(size))
    assert rondel.allreduce_async_(array, op=rondel.Sum).wait() is array
    assert_same(array, total(size) * size)


def test_lists_of_mixed_arrays(rank, size):
    kinds = [((4, 3), np.float32), ((0,), np.int8), ((7,), np.int64), ((2, 2), np.float16)]
    calls = {
        rondel.grouped_allreduce: False,
        rondel.grouped_allreduce_async: False,
        rondel.grouped_allreduce_: True,
        rondel.grouped_allreduce_async_: True,
    }
    for call, in_place in calls.items():
        arrays = [sample(rank, *kind) for kind in kinds]
        results = call(iter(arrays), op=rondel.Sum)
        results = results.wait() if isinstance(results, rondel.Handle) else results
        for array, result, kind in zip(arrays, results, kinds, strict=True):
            assert_same(result, total(size, *kind))
            assert (result is array) == in_place
    assert rondel.grouped_allreduce([]) == []


def test_compression_rounds_each_contribution(size):
    array = np.array([1 + 2**-9 + 2**-20], np.float32)
    for name, kept in ("none", array[0]), ("fp16", 1 + 2**-9), ("bf16", 1):
        result = rondel.allreduce(array, op=rondel.Max, compression=rondel.Compression[name])
        assert result[0] == kept


def test_reduce_gives_the_root_alone_a_result(rank, size):
    root = size - 1
    out = np.zeros((4, 3), np.float32)
    first = rondel.reduce(sample(rank), root, op=rondel.Sum)
    second = rondel.reduce_async(sample(rank), root, out=out).wait()
    if rank == root:
        assert_same(first, total(size))
        assert second is out
        assert_same(out, total(size) / size)
    else:
        assert (first, second, out.any()) == (None, None, False)


def test_reducescatter_gives_the_first_ranks_a_row_more(rank, size):
    shapes = [(5, 2), (1,), (0, 3)]
    shares = [np.array_split(total(size, shape), size)[rank] for shape in shapes]
    arrays = [sample(rank, shape) for shape in shapes]
    for results in (
        [rondel.reducescatter(array, op=rondel.Sum) for array in arrays],
        [rondel.reducescatter_async(array, op=rondel.Sum).wait() for array in arrays],
        rondel.grouped_reducescatter(arrays, op=rondel.Sum),
        rondel.grouped_reducescatter_async(arrays, op=rondel.Sum).wait(),
    ):
        for result, share in zip(results, shares, strict=True):
            assert_same(result, share)
    out = np.empty_like(shares[0])
    assert rondel.reducescatter(arrays[0], out=out) is out
    assert_same(out, shares[0] / size)


def test_a_scale_of_0_multiplies_by_0():
    for scales in (0, 1), (1, 0), (0, 0):
        result = rondel.allreduce(1.0, prescale_factor=scales[0], postscale_factor=scales[1])
        assert result == 0
