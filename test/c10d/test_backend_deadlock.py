"""Ranks that all wait in torch.distributed fail long before torch's own timeout."""

import pytest


@pytest.mark.slow
def test_waits_and_futures_count_as_blocked(mpirun):
    script = """
        import torch, torch.distributed as dist, rondel.torch.distributed
        dist.init_process_group("rondel")
        other = dist.new_group([0, 1])
        if dist.get_rank() == 0:
            dist.all_reduce(torch.ones(2))
        else:
            dist.all_reduce(torch.ones(2), group=other, async_op=True).get_future().wait()
    """
    job = mpirun(2, script, env={"RONDEL_STALL_SECONDS": "1"})
    assert job.returncode != 0 and "every rank is blocked, and nothing matches" in job.stderr
