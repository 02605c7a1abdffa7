"""PyTorch training in jobs of `rondel run --min-np` that lose and gain workers."""

import pytest
from elastic_torch import check_same_bits, check_shrinking_and_growing


def test_training_shrinks_and_grows_as_one_process_would_train(tmp_path):
    steps = check_shrinking_and_growing(tmp_path, "cpu")
    assert steps[-1].zero_copy_bytes > 0


@pytest.mark.parametrize(
    "deaths", [{4: 0}, pytest.param({0: 1, 5: 0, 6: 1, 8: 1, 11: 0}, marks=pytest.mark.slow)]
)
def test_a_run_whose_ranks_are_replaced_ends_with_the_same_bits(tmp_path, deaths):
    check_same_bits(tmp_path, "cpu", deaths)
