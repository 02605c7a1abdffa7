"""Compression.int8 and its residuals, on two pretended hosts."""

import numpy as np
import pytest

import rondel

pytestmark = pytest.mark.ranks(3)

INT8 = {"compression": rondel.Compression.int8, "op": rondel.Sum}
SCALE = 2**-5  # of a block whose largest value is 3


@pytest.fixture(autouse=True)
def two_hosts(rank, monkeypatch):
    rondel.shutdown()
    monkeypatch.setenv("RONDEL_HOST_ID", str(rank % 2))
    rondel.init()
    yield
    rondel.shutdown()
    monkeypatch.undo()
    rondel.init()


def gradient():
    values = np.full(100, 1e-3, np.float32)
    values[::32] = 1
    return values


def by_plan(residual):
    tensor, out, plan = gradient(), np.empty(100, np.float32), rondel.Plan()
    plan.allreduce(tensor, out, residual=residual, **INT8)
    return lambda: plan.run() or out


def test_a_residual_delivers_what_was_rounded_away():
    assert rondel.allreduce(gradient(), **INT8)[:2].tolist() == [3, 0]
    residuals = np.zeros((4, 100), np.float32)
    ways = [
        lambda: rondel.allreduce(gradient(), residual=residuals[0], **INT8),
        lambda: rondel.allreduce_async_(gradient(), residual=residuals[1], **INT8).wait(),
        lambda: rondel.grouped_allreduce(
            [np.ones(2), gradient()], residual=[None, residuals[2]], **INT8
        )[1],
        by_plan(residuals[3]),
    ]
    for way in ways:
        total = sum(way().astype(np.float64) for _ in range(50))
        assert np.abs(total - 150 * gradient()).max() <= 1.5 * SCALE


def test_other_dtypes_and_calls_are_exact():
    assert rondel.allreduce(np.array([1, 2**-20]), **INT8)[1] == 3 * 2**-20
    assert rondel.reducescatter(np.tile(gradient(), 3), **INT8)[1] > 0
    host = rondel.add_process_set([0, 2])
    if host.included():
        assert rondel.allreduce(gradient(), process_set=host, **INT8)[1] == np.float32(2e-3)


def test_a_bad_residual_is_refused():
    tensor = gradient()
    for residual, message in [
        (np.zeros(99, np.float32), "as many elements"),
        (np.zeros(100), "contiguous float32"),
        (np.zeros(200, np.float32)[::2], "contiguous float32"),
        (tensor, "the residual overlaps"),
    ]:
        with pytest.raises((ValueError, rondel.RondelError), match=message):
            rondel.allreduce(tensor, residual=residual, **INT8)
    with pytest.raises(ValueError, match="one entry for each tensor"):
        rondel.grouped_allreduce([tensor], residual=[], **INT8)
