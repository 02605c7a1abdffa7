"""Tests the supervisor and the agents of elastic jobs, with real processes but no engine."""

import signal
import sys
from pathlib import Path

from background_jobs import assert_gone
from elastic_jobs import ElasticJob

WORKER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("elastic_worker.py"))]


def by_rank(events):
    return sorted(events, key=lambda event: event.rank)


def test_a_worker_is_lost_another_leaves_and_both_are_replaced(tmp_path):
    with ElasticJob(["-n", 3, "--min-np", 2], WORKER, tmp_path) as job:
        first = by_rank(job.wait_for("up", 3, generation=1))
        job.signal(first[0].pid, signal.SIGKILL)
        job.wait_for("up", 3, size=3, where=lambda event: event.generation > 1)
        job.signal(first[1].pid, signal.SIGTERM)
        [dismissal] = job.wait_for("dismissed")
        [newest] = job.wait_for("up", worker=4)
        last = by_rank(job.wait_for("up", 3, generation=newest.generation))
        for event in last:
            job.signal(event.pid, signal.SIGUSR1)
        assert job.wait() == 0
    assert [(event.worker, event.slot) for event in last] == [(3, 0), (4, 1), (2, 2)]
    assert (dismissal.worker, dismissal.why) == (1, "this worker leaves on SIGTERM")
    assert_gone([event.pid for event in first + last])
    changes = [line for line in job.lines() if line.startswith("generation")]
    assert newest.why == changes[-1]
    assert [clause for line in changes for clause in line.partition(": ")[2].split("; ")] == [
        "rank 0 on localhost (worker 0) died of signal 9 (Killed)",
        "rank 0 on localhost (worker 3) joined",
        "rank 1 on localhost (worker 1) left on SIGTERM",
        "rank 1 on localhost (worker 4) joined",
    ]
