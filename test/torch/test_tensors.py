"""Every dtype and layout reaches the engine with its values, and comes back as it went."""

import pytest
import torch

import rondel.torch as hvd
from rondel.torch._tensors import direct_reducers, staged_movers

pytestmark = pytest.mark.ranks(2)


def test_a_strided_view_is_reduced_in_place():
    whole = torch.arange(6.0) * (hvd.rank() + 1)
    direct_reducers.allreduce_(whole[::2], op=hvd.Sum)
    assert whole[::2].tolist() == [0, 6, 12]
    assert staged_movers.allgather(whole[1:2].view(1, 1)).tolist() == [[1], [2]]
