"""Tests rondel.Plan against the calls that it stands for."""

import gc
import weakref

import numpy as np
import pytest

import rondel
from rondel import RondelError

pytestmark = pytest.mark.ranks(3)


def test_every_call_gives_the_bits_that_it_gives_alone(rank):
    x, random = np.empty((6, 5), np.float32), np.random.default_rng(rank)
    scaled = {"op": rondel.Sum, "prescale_factor": 0.3, "compression": rondel.Compression.bf16}
    calls = {
        "allreduce": (6, scaled),
        "reduce": (6 * (rank == 1), {"root_rank": 1, "op": rondel.Max}),
        "reducescatter": (2, {"postscale_factor": 7}),
        "allgather": (18, {}),
        "gather": (18 * (rank == 2), {"root_rank": 2}),
        "scatter": (2, {"root_rank": 1}),
        "alltoall": (6, {}),
    }
    outs = {
        name: np.empty((rows, 5), x.dtype) if rows else None for name, (rows, _) in calls.items()
    }
    plan = rondel.Plan()
    for name, (_, options) in calls.items():
        getattr(plan, name)(x, outs[name], **options)
    for step in range(3):
        x[:] = random.random(x.shape)
        before = rondel.counters().calls
        assert (plan.start().wait() if step % 2 else plan.run()) is None
        assert rondel.counters().calls == before + 1
        for name, (_, options) in calls.items():
            np.testing.assert_array_equal(outs[name], getattr(rondel, name)(x, **options))


def test_arrays_are_described_once_unless_they_are_copied(rank, monkeypatch):
    plan, dense, strided = rondel.Plan(), np.empty(4), np.empty(8)[::2]
    described, describe = [], plan._adapter.describe
    monkeypatch.setattr(plan._adapter, "describe", lambda *x: described.append(1) or describe(*x))
    plan.allreduce_(dense)
    for step in range(6):
        if step == 3:
            assert len(described) == 1
            plan.broadcast_(strided, root_rank=2)
        dense[:] = strided[:] = rank + step
        plan.run()
        assert dense.tolist() == [1 + step] * 4
        assert strided.tolist() == [(2 if step >= 3 else rank) + step] * 4


def test_a_change_on_one_rank_fails_on_all_until_it_is_undone(rank):
    plan, first, second = rondel.Plan("step"), np.ones(2), np.ones((2, 3))
    plan.allreduce_(first, op=rondel.Sum)
    plan.allreduce_(second, op=rondel.Sum)
    plan.run()
    second.resize((3, 2) if rank == 1 else (2, 3), refcheck=False)
    with pytest.raises(RondelError, match=r'"step".*rank 1 passed.*call 1 is.*\[3, 2\]'):
        plan.run()
    second.resize((2, 3), refcheck=False)
    plan.run()
    assert first.tolist() == [9, 9]


@pytest.mark.parametrize(
    ("out", "text"), [(None, "out is None"), (np.empty(3), "out has 24 bytes")]
)
def test_a_bad_argument_on_one_rank_fails_on_all(rank, out, text):
    plan, good = rondel.Plan("bad"), np.ones(2)
    plan.allreduce_(good, op=rondel.Sum)
    plan.allreduce(np.ones(2), out if rank == 2 else np.empty(2))
    with pytest.raises(ValueError, match=text):
        plan.run()
    assert good.tolist() == [1, 1]
    assert rondel.allreduce(rank) == 1


def test_a_plan_follows_its_process_set(rank):
    pair, x = rondel.ProcessSet([0, 2]), np.empty(1)
    plan = rondel.Plan(process_set=pair)
    plan.broadcast_(x, root_rank=2)
    for _ in range(2):
        rondel.add_process_set(pair)
        x[0] = rank
        if pair.included():
            plan.run()
        assert x[0] == (1 if rank == 1 else 2)
        rondel.barrier()
        rondel.remove_process_set(pair)
        with pytest.raises(ValueError, match="removed"):
            plan.run()


def test_a_handle_keeps_the_arrays_of_a_plan_that_is_gone(rank):
    plan, x = rondel.Plan(), np.full(100_000, float(rank))
    plan.allreduce_(x)
    handle, alive = plan.start(), weakref.ref(x)
    del plan, x
    gc.collect()
    x = alive()
    handle.wait()
    assert (x == 1).all()
    del x
    assert alive() is None
    rondel.Plan().run()


def test_an_array_that_has_become_read_only_is_not_written(rank):
    plan, x = rondel.Plan(), np.ones(2)
    plan.allreduce_(x, op=rondel.Sum)
    plan.run()
    x.flags.writeable = rank != 1
    with pytest.raises(ValueError, match="read-only"):
        plan.run()
    assert x.tolist() == [3, 3]
