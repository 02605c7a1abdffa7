"""Tests real elastic jobs against one process. The workers run elastic_job.py."""

import os
import sys

import elastic_job
import pytest
from elastic_job import ARRIVAL, BATCHES, LAST_COMMIT, STEPS
from elastic_jobs import ElasticJob
from horovod_jobs import PACKAGE
from pytest_jobs import SCRIPT_PATH


def agreed(events, size):
    assert len(events) == size
    assert all(event.weights == events[0].weights for event in events)
    return pytest.approx(events[0].weights, abs=1e-5)


@pytest.mark.parametrize("size", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_a_loop_and_fit_shrink_and_grow(size, tmp_path):
    command = [sys.executable, elastic_job.__file__, size]
    env = {"PYTHONPATH": os.pathsep.join([str(PACKAGE), *SCRIPT_PATH])}
    with ElasticJob(["-n", size, "--min-np", size - 1], command, tmp_path, env) as job:
        looped = elastic_job.loop_alone(size)
        fitted, values = elastic_job.fit_alone(first_worker=size)
        job.wait_for("looped", size)
        assert job.wait() == 0

    starts = [(event.step, event.size) for event in job.found("loop", worker=1)]
    assert starts == [(0, size), (LAST_COMMIT, size - 1), (ARRIVAL, size)]
    assert looped == agreed(job.found("looped", seen=STEPS), size)
    [stale] = job.found("stale", worker=1)
    assert f"with {size} for size, which is {size - 1} now" in stale.message

    batches = [(*event.position, event.size) for event in job.found("batch", worker=size)]
    assert batches == [
        *((0, number, size) for number in range(3)),
        *((0, number, size - 1) for number in range(2, BATCHES)),
        *((1, number, size - 1) for number in range(3)),
        *((1, number, size) for number in range(3, BATCHES)),
        *((2, number, size) for number in range(BATCHES)),
    ]
    assert fitted == agreed(job.found("fitted", values=values), size)
