"""Workers for test_elastic_run.py. Each brings its faults on itself, at fixed points."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
from elastic_jobs import report

import rondel
from rondel import elastic


def is_first_time(name):
    try:
        Path(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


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


def early_call():
    state = elastic.ObjectState()
    rondel.allreduce(np.ones(1), name="early")
    elastic.run(lambda state: (rondel.barrier(), die_once("killed", 1)))(state)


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

    count(state)


rondel.init()
globals()[sys.argv[1]]()
