"""Tests check_replicas, and when the optimizers make the same check."""

import ml_dtypes
import numpy as np
import pytest

import rondel
from rondel import _replicas

on_ranks = pytest.mark.ranks(3)
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.complex64]


def weights(dtype=np.float32):
    return np.random.default_rng(0).uniform(1, 2, (50, 40)).astype(dtype)


def on_rank_1(odd, usual):
    return odd if rondel.rank() == 1 else usual


@on_ranks
def test_equal_tensors_pass_in_any_layout():
    odd = np.array([np.nan, np.inf, on_rank_1(-0.0, 0.0)])
    turned = on_rank_1(np.asfortranarray(weights()).astype(">f4"), weights())
    words = np.array([b"red", b"hen"], object)
    rondel.check_replicas([odd, turned, words, np.ones((0, 3)), 7, np.array(True)])


@on_ranks
@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_passes_and_more_does_not(dtype):
    values = weights(dtype)
    epsilon = float(ml_dtypes.finfo(dtype).eps)
    rondel.check_replicas(on_rank_1((values * (1 + epsilon)).astype(dtype), values))
    values[3, 7] += on_rank_1(0.5, 0)
    with pytest.raises(
        rondel.RondelError, match=r"element \[3, 7\] is .* on ranks 0, 2; .* rank 1"
    ):
        rondel.check_replicas(values)


@on_ranks
def test_the_message_names_the_first_tensor_that_differs():
    state = {"same": weights(), "bias": [1, on_rank_1(2.5, 2.0)], "later": rondel.rank()}
    with pytest.raises(rondel.RondelError) as caught:
        rondel.check_replicas(state)
    assert str(caught.value) == (
        '"bias" differs between ranks: element [1] is 2.0 on ranks 0, 2; 2.5 on rank 1'
    )
    rondel.check_replicas([("same", weights())])


@on_ranks
@pytest.mark.parametrize(
    ("odd", "usual", "message"),
    [
        ([[1.0, 2.0]], [[2.0, 1.0]], "element"),
        ([[1e9, 2.0]], [[1e9, 1.0]], r"element \[1\]"),
        ([np.nan], [np.inf], "it is inf on ranks 0, 2; nan on rank 1"),
        ([2**60 + 1], [2**60], "it is"),
        ([True], [False], "it is False on ranks 0, 2; True on rank 1"),
        ([1 + 2j], [1 + 1j], "it is"),
        ([np.array(["hen"])], [np.array(["fox"])], "fox on ranks 0, 2; hen on rank 1"),
        ([np.ones(2)], [np.ones(3)], r"float64\[3\] on ranks 0, 2; float64\[2\] on rank 1"),
        ([1, 2], [1], "the number of tensors is 1 on ranks 0, 2; 2 on rank 1"),
    ],
)
def test_each_kind_of_difference(odd, usual, message):
    with pytest.raises(rondel.RondelError, match=message):
        rondel.check_replicas(on_rank_1(odd, usual))


@on_ranks
def test_ranks_outside_the_set_or_joined_are_left_alone():
    pair = rondel.add_process_set([0, 2])
    rondel.check_replicas(on_rank_1(5.0, 1.0), process_set=pair)
    rondel.remove_process_set(pair)
    if rondel.rank() != 0:
        rondel.check_replicas(weights())
        with pytest.raises(rondel.RondelError, match=r"1\.0 on rank 1; 2\.0 on rank 2$"):
            rondel.check_replicas(float(rondel.rank()))
    rondel.join()


def test_checks_come_early_and_then_rarely():
    due = [updates for updates in range(1100) if _replicas.is_due(updates)]
    assert due == [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 768, 1024]
    assert _replicas.period_for(1000, 1000) == 256
    assert _replicas.period_for(1000, 99) == 11 * 256
