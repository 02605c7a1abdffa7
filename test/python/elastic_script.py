"""Workers for test_elastic_run.py. Each brings its faults on itself, at fixed points."""

import os
import random
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
from elastic_jobs import is_first_time, report
from events import wait_until

import rondel
from rondel import elastic
from rondel._lifecycle import generations
from rondel.elastic import _run


def die_once(name, rank):
    if rondel.rank() == rank and is_first_time(name):
        os.kill(os.getpid(), signal.SIGKILL)


class Sums(elastic.State):
    """This is written as for Horovod, where rank 0 is never a newcomer."""

    def __init__(self):
        super().__init__(rondel.broadcast_object, rondel.rank)
        self.step, self.total, self.resets = 0, np.zeros(2), 0

    def save(self):
        if self.step == 3:
            die_once("in a commit", 1)
        self.saved = self.step, self.total.copy()

    def restore(self):
        self.step, self.total[:] = self.saved

    def sync(self):
        self.step = self._bcast_object(self.step)
        if self.step == 1:  # A newcomer has half of the state, and the other survivor dies.
            die_once("in a sync", 1)
        rondel.broadcast_(self.total, 0)


def faults():
    state, ones, sums = Sums(), np.ones(2), np.zeros(2)
    plan = rondel.Plan()
    plan.allreduce(ones, sums, op=rondel.Sum)

    @elastic.run
    def count(state, steps):
        while state.step < steps:
            plan.run()
            state.total += sums
            state.step += 1
            if state.step == 2:
                die_once("in a step", 0)
            state.commit()
        if steps == 6:
            die_once("at the end", 0)
        return state.total.tolist()

    rondel.check_replicas(np.ones(1))
    report("results", results=[count(state, steps) for steps in (2, 4, 6)])


def uneven_end():
    """Rank 0 has left the first call when rank 2 dies, but on rank 1 its barrier fails."""
    barrier = _run.barrier

    def failing_barrier(name):
        _run.barrier = barrier
        barrier(name=name)
        Path("passed 1").touch()
        wait_until(generations.has_failed)
        barrier(name=name)

    @elastic.run
    def advance(state):
        state.step += 1
        return state.step, rondel.rank()

    if rondel.rank() == 1:
        _run.barrier = failing_barrier
    state = elastic.ObjectState(step=0)
    first = advance(state)
    Path(f"passed {rondel.rank()}").touch()
    wait_until(lambda: len(list(Path().glob("passed *"))) == 3)
    die_once("killed", 2)
    report("results", results=[first, advance(state)])


def phases():
    """The last state includes what the first has learnt, which the new rank 0 has never had."""

    @elastic.run
    def learn(state, is_fatal=False):
        state.value += 1
        if is_fatal:
            die_once("killed", 0)
        return state

    first = elastic.ObjectState(value=0)
    learn(first)
    learn(elastic.ObjectState(value=0), is_fatal=True)
    report("results", value=learn(elastic.ObjectState(value=first.value)).value)


def draws():
    random.seed(rondel.rank())
    state = elastic.ObjectState(draws=[])

    @elastic.run
    def draw(state):
        while len(state.draws) < 3:
            state.draws.append(rondel.allgather_object(random.random()))
            if len(state.draws) == 2:
                die_once("killed", 0)
            state.commit()

    draw(state)
    report("results", draws=state.draws)


def early_call():
    state = elastic.ObjectState()
    rondel.allreduce(np.ones(1), name="early")
    elastic.run(lambda state: (rondel.barrier(), die_once("killed", 1)))(state)


def killed_at_one_step():
    """Checks for a change are no progress."""

    @elastic.run
    def advance(state):
        for _ in range(9):
            state.check_host_updates()
        if rondel.rank() == 1:
            rondel.shutdown()  # This sends the count of commits at once.
            os.kill(os.getpid(), signal.SIGKILL)

    advance(elastic.ObjectState())


def all_lost():
    state = elastic.ObjectState(steps=[])
    state.use_folder("commits", every=2)

    @elastic.run
    def count(state):
        report("start", steps=state.steps)
        while len(state.steps) < 5:
            state.steps.append(len(state.steps))
            state.commit()
            if len(state.steps) == 3:
                rondel.barrier()
                die_once("killed", 0)
        if is_first_time("moved"):  # The next worker is as if on a host with another disk.
            shutil.rmtree("commits")
            die_once("killed again", 0)

    count(state)


# The Horovod package sets its translated variables in this way. All ranks must have the same.
os.environ["RONDEL_FUSION_BYTES"] = "1M"
rondel.init()
del os.environ["RONDEL_FUSION_BYTES"]
globals()[sys.argv[1]]()
