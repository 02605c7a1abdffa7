"""Tests counters, flight records and the watchdog from Python."""

import json
import time

import numpy as np
import pytest
from events import delay_rank

import rondel


@pytest.mark.ranks(3)
def test_counters_name_the_slow_rank(rank, shared_path):
    start = time.monotonic()
    rondel.barrier()
    before = rondel.counters()
    for _ in range(4):
        delay_rank(1, shared_path, seconds=0.25)
        rondel.allreduce(np.ones(10, np.float32))
    after = rondel.counters()
    elapsed = time.monotonic() - start
    late = [
        new.total_seconds - old.total_seconds
        for new, old in zip(after.came_last, before.came_last, strict=True)
    ]
    assert late.index(max(late)) == 1 and 0.5 < late[1] < 2 * elapsed
    assert (after.calls - before.calls, after.bytes - before.bytes) == (4, 160)
    assert rank == 1 or 0.5 < after.blocked_seconds - before.blocked_seconds < 2 * elapsed


@pytest.mark.ranks(2)
def test_a_flight_record_keeps_names_as_text(rank, shared_path):
    name = '"}]\\\n<é>'
    path = shared_path / f"{rank}.json"
    rondel.allreduce(np.ones((2, 3), np.float32), name=name)
    handle = rondel.receive_async(np.ones(1), 1 - rank, tag=5)
    rondel.dump_flight_record(path)
    rondel.barrier()
    rondel.send(np.ones(1), 1 - rank, tag=5)
    handle.wait()

    record = json.loads(path.read_text("utf-8"))
    world = record["groups"][0]
    assert (record["version"], record["rank"]) == (1, rank)
    assert world["recent"][-1]["name"] == name
    assert world["recent"][-1]["call"] == "allreduce(average) of float32[2, 3]"
    assert [(call["from"], call["tag"]) for call in world["pending"]] == [(1 - rank, 5)]
    with pytest.raises(rondel.RondelError, match="missing"):
        rondel.dump_flight_record(shared_path / "missing" / "record.json")


def test_an_exception_leaves_a_record_in_the_default_folder(mpirun, tmp_path):
    script = """
        import rondel
        rondel.init()
        rondel.barrier()
        if rondel.rank() == 1:
            raise KeyError("layer")
        rondel.allreduce(1.0, name="loss")
    """
    job = mpirun(2, script, env={"RONDEL_DUMP_DIR": "", "TMPDIR": str(tmp_path)})
    [path] = tmp_path.glob("rondel-*/job-*-rank-1.json")
    assert json.loads(path.read_text())["reason"] == "rank 1 aborted: KeyError: 'layer'"
    assert job.returncode != 0 and job.stderr.count(f"flight records are in {path.parent}") == 1
