"""Starting and stopping, and what a rank can ask about the job."""

import os

import pytest

import rondel


@pytest.mark.ranks(2, 3)
def test_rank_and_size_are_the_launchers(job_size):
    assert rondel.rank() == int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
    assert rondel.size() == job_size
