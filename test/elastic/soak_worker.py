"""A worker of soak.py. Its sums are exact, so it knows the right weights at every step.

The file order-PID tells it to send itself a signal, or to run a command, at a point of its work.
"""

import json
import os
import subprocess
import zlib
from pathlib import Path

import numpy as np
from elastic_jobs import report

import rondel
from rondel import elastic
from rondel._lifecycle import generations

BATCH = 6
COMMITS_TO_RUN = 5
PATTERN = np.arange(1 << 18, dtype=np.int64) % 251 + 1


def reach(point):
    path = Path(f"order-{os.getpid()}")
    if path.exists() and (order := json.loads(path.read_text()))["point"] == point:
        path.unlink()
        report("struck", point=point)
        if order["command"]:
            subprocess.run(order["command"], check=True)
        else:
            os.kill(os.getpid(), order["signal"])


class State(elastic.ObjectState):
    def save(self):
        reach("commit")
        super().save()

    def sync(self):
        reach("recovery")
        super().sync()


def require(condition, what):
    """An exception could pass for the result of a fault."""
    if not condition:
        report("wrong", what=what)
        os._exit(1)


def total_of(samples):
    """Sample number i has the gradient PATTERN * (i + 1)."""
    return PATTERN * (samples * (samples + 1) // 2)


def usage():
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return {
        "kib": int(status["RssAnon"].split()[0]),
        "threads": int(status["Threads"]),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "mappings": len(Path("/proc/self/maps").read_text().splitlines()),
    }


def take_step(state, gradient):
    first = state.step * BATCH
    own = range(first + rondel.rank(), first + BATCH, rondel.size())
    np.multiply(PATTERN, sum(own) + len(own), out=gradient)
    handle = rondel.allreduce_async_(gradient, op=rondel.Sum)
    reach("transfer")
    state.weights += rondel.synchronize(handle)
    state.step += 1
    require(np.array_equal(state.weights, total_of(state.step * BATCH)), "a sum")
    if pair.included():
        members = rondel.allreduce(np.ones(1), op=rondel.Sum, process_set=pair)
        require(members[0] == min(rondel.size(), 2), "the process set")


@elastic.run
def train(state):
    place = {"generation": generations.number(), "rank": rondel.rank(), "size": rondel.size()}
    report("synced", step=state.step, weights=zlib.crc32(state.weights), **place)
    require(np.array_equal(state.weights, total_of(state.step * BATCH)), "the synced weights")
    gradients = [np.empty_like(PATTERN), rondel.empty(PATTERN.shape, PATTERN.dtype)]
    first_step = state.step
    while not rondel.allreduce(np.array(int(Path("finish").exists())), op=rondel.Sum):
        take_step(state, gradients[state.step % 2])
        state.commit()
        if state.step == first_step + COMMITS_TO_RUN:
            report("running", step=state.step, agent=os.getppid(), **place, **usage())


def fork_loader():
    """Like a data loader's worker, it has copies of all descriptors and ends with its parent."""
    ours, theirs = os.pipe()
    if os.fork() == 0:
        os.close(theirs)
        os._exit(len(os.read(ours, 1)))


pair = rondel.ProcessSet([0, 1])
rondel.init(process_sets=[pair])
fork_loader()
train(State(weights=np.zeros_like(PATTERN), step=0))
