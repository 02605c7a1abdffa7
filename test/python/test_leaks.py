"""Tests that memory use stays flat over many calls of every kind."""

import gc
import resource
import sys
from contextlib import suppress

import numpy as np
import pytest
from samples import sample

import rondel


def one_step(number, name, dense, strided):
    rondel.allreduce(dense, name=name)
    rondel.allgather_async(dense).wait()
    match number % 8:
        case 0:
            rondel.grouped_allreduce_([dense, strided])
        case 1:
            rondel.alltoall(strided, [1, 3])
        case 2:
            rondel.broadcast_async(dense.copy(), 0)
        case 3:
            rondel.broadcast_object(rondel.allgather_object(number))
        case 4:
            with suppress(ValueError):
                rondel.allreduce([None])
        case 5:
            with suppress(rondel.RondelError):
                rondel.allreduce(dense[rondel.rank() :])
        case 6:
            rondel.reducescatter(dense, out=strided[:2])
        case 7:
            arrival = rondel.receive_async(strided)
            rondel.send(dense, 1 - rondel.rank())
            arrival.wait()


def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * resource.getpagesize()


def check_flat_memory(name_of):
    arrays = sample(0), np.asfortranarray(sample(0))

    def use_after(steps):
        for number in steps:
            one_step(number, name_of(number), *arrays)
        gc.collect()
        return np.array([resident_bytes(), sys.getallocatedblocks(), sys.getrefcount(None)])

    before = use_after(range(20_000))
    resident, objects, nones = use_after(range(20_000, 120_000)) - before
    # The smallest leak, of 32 bytes in one step of eight, would be 400 kB.
    assert resident < 300_000
    assert objects < 1000
    assert abs(nones) < 1000


@pytest.mark.ranks(2, seconds=600)
def test_memory_stays_flat_over_100_000_steps():
    check_flat_memory(lambda step: f"layer {step % 500}")


# As names come and go the heap fragments, by an amount that follows the size of the registry.
@pytest.mark.slow
@pytest.mark.ranks(2, seconds=600, env={"RONDEL_REGISTRY_SLOTS": "256"})
def test_memory_stays_flat_under_ever_new_names():
    check_flat_memory(lambda step: f"step {step}")
