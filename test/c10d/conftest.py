import pytest
import torch
import torch.distributed as dist

import rondel.torch.distributed  # noqa: F401


@pytest.fixture
def rank():
    """Start a default group that lasts for the test, and give this rank's number."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    dist.init_process_group("rondel")
    yield dist.get_rank()
    dist.destroy_process_group()
    torch.set_num_threads(threads)
