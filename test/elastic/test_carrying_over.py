"""What the engine takes from one generation to the next, under the real supervisor."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from elastic_jobs import ElasticJob
from pytest_traces import text_of

import rondel

TOP = Path(__file__).parents[2]

# Worker 3 replaces the first victim, once the test lets it.
SCRIPT = """
import os
from pathlib import Path
import numpy as np
from elastic_jobs import report
from events import wait_until
import rondel
from rondel import elastic

if os.environ["_RONDEL_SUPERVISOR"].startswith("3:"):
    wait_until(Path("replace").exists)
ends = rondel.ProcessSet([0, 2])
rondel.init(process_sets=[ends])
last = rondel.add_process_set([2])

def members_of(process_set):
    if process_set.included():
        return rondel.allgather(np.array([rondel.rank()]), process_set=process_set).tolist()

@elastic.run
def train(state):
    rondel.start_timeline("trace.json")
    front = rondel.add_process_set([0, 1])
    sets = ends, last, front
    report(
        "sets", size=rondel.size(), rank=rondel.rank(), ids=[x.process_set_id for x in sets],
        ranks=[x.ranks for x in sets], members=[members_of(x) for x in sets],
    )
    while not rondel.broadcast_object(Path("finish").exists()):
        state.commit()
    rondel.start_timeline("last.json")
    rondel.stop_timeline()
    rondel.stop_timeline()

train(elastic.ObjectState())
"""


def check_sets(job, ranks, after=0):
    size = max(map(max, filter(None, ranks))) + 1
    events = job.wait_for("sets", count=size, size=size, after=after)
    for event in events:
        assert (event.ids, event.ranks) == ([1, 2, 3], ranks)
        assert event.members == [each if event.rank in each else None for each in ranks]
    return sorted(events, key=lambda event: event.rank)


def changes_in(path):
    events = json.loads(path.read_text())["traceEvents"]
    marks = (event for event in events if event.get("cat") == "generation" and event["pid"] == 1)
    return [(event["args"]["generation"], event["name"]) for event in marks]


def test_process_sets_and_the_timeline_go_on(tmp_path):
    all_there = [[0, 2], [2], [0, 1]]
    with ElasticJob(["-n", 3, "--min-np", 2], [sys.executable, "-c", SCRIPT], tmp_path) as job:
        job.signal(check_sets(job, all_there)[0].pid, signal.SIGKILL)
        check_sets(job, [[0], [], [0, 1]])
        mark = job.mark()
        (tmp_path / "replace").touch()
        assert check_sets(job, all_there, mark)[0].worker == 3
        (tmp_path / "finish").touch()
        assert job.wait() == 0

    shrunk, grown = job.lines()
    assert shrunk.startswith("generation 2 has 2 ranks: rank 0 on localhost (worker 0) died of")
    assert [event.text for event in job.found("stderr")] == [f"rondel: {x}" for x in job.lines()]
    [(failed, cause)] = changes_in(tmp_path / "trace.rank1.json")
    assert (failed, cause.startswith("rank ")) == (1, True)
    assert changes_in(tmp_path / "trace.generation2.json") == [(2, shrunk)]
    assert changes_in(tmp_path / "trace.generation3.json") == [(3, grown)]
    assert f"Elastic job: {grown}." in text_of(tmp_path / "trace.generation3.json")
    assert changes_in(tmp_path / "last.json") == []
    assert len({path.name.split("-")[1] for path in tmp_path.glob("job-*.json")}) == 1


def test_the_c_example_shrinks_and_grows(tmp_path):
    library = Path(rondel.__file__).parent / "_lib/librondel-python.so"
    sources = [f"-I{TOP / 'core'}", TOP / "examples/elastic.c", library]
    compiler = [os.environ.get("CC", "cc"), f"-Wl,-rpath,{library.parent}", "-o", "elastic"]
    subprocess.run([*compiler, *sources], check=True, cwd=tmp_path)

    with ElasticJob(["-n", 3, "--min-np", 2], ["./elastic", 10**15], tmp_path) as job:
        victim = job.wait_for_line(r"process (\d+) is rank 0 of 3 from step 0")[1]
        survivor = job.wait_for_line(r"process (\d+) is rank 1 of 3 from step 0")[1]
        os.kill(int(victim), signal.SIGKILL)
        step = job.wait_for_line(rf"process (?!{victim} )\d+ is rank 0 of 3 from step (\d+)")[1]
        job.wait_for_line(f"process {survivor} is rank 1 of 3 from step {step}$")
        job.process.terminate()
        assert job.wait() == 128 + signal.SIGTERM
