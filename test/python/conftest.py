import pytest

import rondel


@pytest.fixture
def rank():
    return rondel.rank()


@pytest.fixture
def size(job_size):
    return job_size


@pytest.fixture
def first_and_last():
    """Add the process set of the first rank and the last, in a job of 3."""
    process_set = rondel.add_process_set([0, 2])
    yield process_set
    rondel.remove_process_set(process_set)
