import ctypes
import re
from pathlib import Path

import gpu_job
import pytest
import setups
import torch

import rondel


@pytest.fixture(scope="session")
def engine():
    engine = setups.Engine()
    yield engine
    engine.stop()
    # After a mismatch has broken a group, Rondel would leave this out and so fail the job.
    maps = Path("/proc/self/maps").read_text()
    ctypes.CDLL(re.search(r"/\S+/libmpi(ch|_abi)?\.so\S*", maps)[0]).MPI_Finalize()


@pytest.fixture
def variables():
    """A test that needs other environment variables than its setup's parametrizes this."""
    return {}


@pytest.fixture
def rank(engine, setup, variables):
    """Give this rank's number. The test runs on a side stream, and must use no other GPU."""
    engine.use(setup, variables)
    device = torch.cuda.current_device()
    with torch.cuda.stream(torch.cuda.Stream()):
        yield rondel.rank()
    torch.cuda.synchronize()
    assert gpu_job.gpus_with_context() == [device]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests of one setup together, as each change of setup restarts the engine."""

    def setup_of(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return str(parameters.get("variables", "")), parameters.get("setup", ())

    items.sort(key=setup_of)
