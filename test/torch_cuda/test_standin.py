"""The tools of these tests must be able to show the faults that the others look for."""

import pytest
import torch
from gpu_job import held_stream
from setups import Setup, on


@on([Setup("ipc")])
def test_a_stream_that_does_not_wait_sees_old_values(rank):
    values = torch.zeros(4, device="cuda").add_(1)
    torch.cuda.synchronize()
    with held_stream():
        values.add_(1)
        with torch.cuda.stream(torch.cuda.Stream()):
            assert values.tolist() == [1] * 4
    assert values.tolist() == [2] * 4


@on([Setup("ipc")])
def test_a_host_that_waits_is_noticed(rank):
    values = torch.zeros(4, device="cuda")
    with pytest.raises(AssertionError, match="the host waited"), held_stream(seconds=0.1):
        values.tolist()
