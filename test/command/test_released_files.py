"""What a release has written must open whole in every later one. Never edit released/."""

import json
import os
import time
from pathlib import Path

import pytest
from pytest_traces import report_on, text_of

# Two ranks made 12 steps, each with an allreduce of 1000 floats. In the span "load", rank 0 slept
# for 2 ms and rank 1 for 30.
TRACE = Path(__file__).with_name("released") / "trace-v1.json"
FLIGHT_RECORD = TRACE.with_name("flight-record-v1.json")


def test_a_trace_of_version_1(tmp_path):
    report = report_on(TRACE, "--html", tmp_path / "page.html")
    assert (report["ranks"], report["steps"], report["step_call"]) == (2, 11, None)
    assert (report["damaged_lines"], report["missing_ranks"]) == (0, [])
    assert report["duration_ms"] == pytest.approx(374.147, abs=0.001)
    for rank, load_ms in zip(report["per_rank"], (2.28, 30.14), strict=True):
        assert (rank["host"], rank["last_step"], rank["last_call"]) == ("vm", 11, "rondel.timeline")
        assert (rank["cut_short"], rank["dropped_events"]) == (False, 0)
        assert rank["spans_ms"] == {"load": pytest.approx(load_ms, abs=0.01)}
        assert rank["times"]["total_ms"] == pytest.approx(30.87, abs=0.01)
    batches = [(x["dtype"], x["path"], x["batches"], x["bytes"]) for x in report["batches"]]
    assert batches == [("float32", "shm", 12, 48000), ("int32", "shm", 1, 8)]
    [slow] = report["slow_ranks"]
    assert (slow["rank"], slow["span"]) == (1, "load")
    assert slow["came_last"] == pytest.approx(12 / 13, abs=0.001)
    assert slow["delay_ms"] == pytest.approx(28, abs=0.1)
    wait = report["longest_waits"][0]
    assert (wait["call"], wait["wait_ms"], wait["last_rank"]) == ("layer1", 29.27129, 1)
    assert "Rank 1 on vm is 28 ms late" in text_of(TRACE)
    assert "layer1" in (tmp_path / "page.html").read_text()


def schema(value, path=""):
    """Give the path of every key, with the type of its value."""
    if isinstance(value, dict):
        inner = [schema(each, f"{path}.{key}") for key, each in value.items()]
    else:
        inner = [schema(each, f"{path}[]") for each in value] if isinstance(value, list) else []
    return {(path, type(value))}.union(*inner)


def check_flight_record(record):
    """Check rank 0's record of JOB, as any release must write it."""
    assert (record["format"], record["version"]) == ("rondel flight record", 1)
    assert (record["reason"], record["rank"], record["size"]) == ("on request", 0, 2)
    [world] = record["groups"]
    assert (world["group"], world["pending"], record["groups_being_made"]) == ("world", [], [])
    assert [call["name"] for call in world["recent"]].count("layer1") == 12
    for call in world["recent"]:
        assert call["state"] == "success" and call["made_ms_ago"] >= call["done_ms_ago"] >= 0
        assert call["name"] != "layer1" or call["call"] == "allreduce(average) of float32[1000]"
    ages = [call["made_ms_ago"] for call in world["recent"]]
    assert ages == sorted(ages, reverse=True) and ages[0] >= 200
    counters = record["counters"]
    assert counters["calls"] == counters["batches"] == world["completed"] == len(ages) == 14
    assert (counters["failed_calls"], counters["bytes"]) == (0, 12 * 4000 + 2 * 8)
    [late] = [each for each in record["came_last"] if each["rank"] == 1]
    assert late["calls"] * late["worst_ns"] >= late["total_ns"] >= late["worst_ns"] > 10**7
    assert counters["blocked_ns"] > 10**7


def test_a_flight_record_of_version_1():
    record = json.loads(FLIGHT_RECORD.read_text("utf-8"))
    check_flight_record(record)
    assert (record["host"], record["pid"], record["time"]) == ("vm", 7667, 1798691467)


JOB = """
    import os, numpy, rondel
    from events import delay_rank
    rondel.init()
    rondel.allreduce(numpy.ones(2, numpy.int32), name="first", op=rondel.Sum)
    for step in range(12):
        delay_rank(1, ".", seconds=0.05)
        rondel.allreduce(numpy.ones(1000, numpy.float32), name="layer1")
    rondel.allreduce(numpy.ones(2, numpy.int32), name="last", op=rondel.Sum)
    if rondel.rank() == 0:
        rondel.dump_flight_record("record.json")
        print(os.getpid())
    rondel.barrier()
"""


def test_todays_flight_record_has_all_of_version_1(mpirun, tmp_path):
    before = int(time.time())
    job = mpirun(2, JOB)
    record = json.loads((tmp_path / "record.json").read_text("utf-8"))
    assert schema(record) >= schema(json.loads(FLIGHT_RECORD.read_text("utf-8")))
    check_flight_record(record)
    assert (record["host"], record["pid"]) == (os.uname().nodename, int(job.stdout))
    assert before - 1 <= record["time"] <= time.time()
