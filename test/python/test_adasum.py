"""op=Adasum against its formula. test/mpi/test_adasum.c checks the bits."""

import numpy as np
import pytest
from adasum import adasum

import rondel

ADASUM = {"op": rondel.Adasum}


def values_of(rank, count, dtype=np.float64):
    own = np.random.default_rng([rank, count]).normal(size=count)
    return (own + np.linspace(0, 2, count)).astype(dtype) * (rank + 1)


def check(result, count, ranks=None, scale=1):
    expected = adasum([values_of(x, count, result.dtype) for x in ranks or range(rondel.size())])
    tolerance = 100 * float(np.finfo(result.dtype).eps) * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(result, scale * expected, rtol=0, atol=tolerance)


def check_each_form(rank):
    counts = [3, 0, 1000, 600_000]
    own = [values_of(rank, x, np.float32 if i % 2 else np.float64) for i, x in enumerate(counts)]
    results = rondel.grouped_allreduce(own, **ADASUM)
    for result, count in zip(results, counts, strict=True):
        check(result, count)
    handles = [rondel.allreduce_async_(x.copy(), **ADASUM) for x in own]
    for result, handle in zip(results, handles, strict=True):
        assert handle.wait().tobytes() == result.tobytes()
    check(
        rondel.allreduce(own[2], prescale_factor=3, postscale_factor=-2, **ADASUM), 1000, scale=-6
    )


@pytest.mark.ranks(3)
def test_each_form_of_the_call(rank):
    check_each_form(rank)


@pytest.mark.slow
@pytest.mark.ranks(1, 2, 4, 5, 6, 7)
def test_other_sizes(rank):
    check_each_form(rank)


@pytest.mark.ranks(3)
def test_orthogonal_tensors_add_and_equal_ones_average(rank):
    assert rondel.allreduce(np.eye(3)[rank] * (rank + 1), **ADASUM).tolist() == [1, 2, 3]
    assert rondel.allreduce([4.0, 5.0], **ADASUM).tolist() == [4, 5]
    assert rondel.allreduce([4.0 * (rank == 1), 0], **ADASUM).tolist() == [4, 0]
    assert np.isnan(rondel.allreduce([1.0, np.inf if rank == 2 else 1], **ADASUM)).all()


@pytest.mark.ranks(3)
def test_a_plan_of_shared_tensors(rank):
    counts = [7, 50_000]
    tensors = [rondel.empty(count, np.float64) for count in counts]
    plan = rondel.Plan("adasum")
    for tensor in tensors:
        plan.allreduce_(tensor, **ADASUM)
    for run in plan.run, plan.run, lambda: [rondel.allreduce_(x, **ADASUM) for x in tensors]:
        for tensor in tensors:
            tensor[:] = values_of(rank, len(tensor))
        run()
        for tensor in tensors:
            check(tensor, len(tensor))


@pytest.mark.ranks(3)
def test_a_rank_that_has_joined_is_left_out(rank):
    if rank != 0:
        check(rondel.allreduce(values_of(rank, 9), **ADASUM), 9, ranks=[1, 2])
    rondel.join()
