import sys

import pytest
from pytest_jobs import SCRIPT_SETTINGS, run_job
from standin_jobs import HERE, StandIn


@pytest.fixture(scope="session")
def on_standin():
    """Give a function that runs Python with these arguments on each rank of a job."""
    standin = StandIn()
    path = {"PYTHONPATH": f"{SCRIPT_SETTINGS['PYTHONPATH']}:{HERE}"}

    def run(ranks, *arguments, env=None, **limits):
        command = [*standin.python(ranks), *arguments]
        job = run_job(ranks, command, SCRIPT_SETTINGS | path | (env or {}), **limits)
        print(job.stdout, job.stderr, sep="\n", file=sys.stderr)
        assert not job.timed_out, "the job hung"
        return job

    return run
