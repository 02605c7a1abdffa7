"""A bad call raises on every rank, names the cause, and leaves the engine usable."""

import numpy as np
import pytest

import rondel
from rondel import HorovodInternalError

pytestmark = pytest.mark.ranks(3)


def ones(*shape, dtype=np.float32):
    return np.ones(shape or 3, dtype)


@pytest.fixture(autouse=True)
def still_in_step(rank):
    yield
    assert rondel.allreduce(np.array([rank]), op=rondel.Sum) == 3


def test_a_mismatch_names_the_tensor_and_the_ranks(rank):
    array = ones(3 if rank == 1 else 2)
    with pytest.raises(HorovodInternalError) as caught:
        rondel.allreduce_(array, name="layer1", op=rondel.Sum)
    assert str(caught.value) == (
        '"layer1": ranks disagree on the shape: ranks 0, 2 passed allreduce(sum) of float32[2]; '
        "rank 1 passed allreduce(sum) of float32[3]"
    )
    assert isinstance(caught.value, RuntimeError)
    assert (array == 1).all()


MISMATCHES = {
    "dtype": lambda odd: rondel.allreduce(ones(dtype="f8" if odd else "f4"), name="x"),
    "op": lambda odd: rondel.allreduce(ones(), name="x", op=rondel.Max if odd else rondel.Sum),
    "root": lambda odd: rondel.broadcast(ones(), int(odd), "x"),
    "columns": lambda odd: rondel.allgather(ones(2, 2 + odd), "x"),
    "list": lambda odd: rondel.grouped_allreduce([ones()] * (1 + odd), name="x"),
    "collective": lambda odd: (rondel.allgather if odd else rondel.allreduce)(ones(), name="x"),
}


@pytest.mark.parametrize("what", MISMATCHES)
def test_other_mismatches(rank, what):
    with pytest.raises(HorovodInternalError, match=r'"x": ranks disagree.*rank 2 passed'):
        MISMATCHES[what](rank == 2)


REFUSALS = {
    "objects": (
        lambda: rondel.allreduce(np.array([None])),
        "dtype object is not supported; these are: float32, float64, float16, bfloat16, int8",
    ),
    "strings": (
        lambda: rondel.allreduce(np.array(["ab"])),
        r"dtype <U2 can be moved, but not reduced; these can be: float32, .*uint64, bool",
    ),
    "read-only": (lambda: rondel.allreduce_(np.frombuffer(bytes(8))), "read-only"),
    "list in place": (lambda: rondel.allreduce_([1.0]), "a list cannot take a result", TypeError),
    "masked": (lambda: rondel.allreduce(np.ma.ones(3)), "lose its mask", TypeError),
    "no list": (lambda: rondel.grouped_allreduce(5), "not iterable", TypeError),
    "op": (lambda: rondel.allreduce(ones(), op=9), "op is 9, but must be Average, Sum"),
    "op and average": (lambda: rondel.allreduce(ones(), True, op=rondel.Sum), "not both"),
    "adasum": (lambda: rondel.allreduce(np.ones(3, int), op=rondel.Adasum), "int64 has no Adasum"),
    "scale": (lambda: rondel.allreduce(ones(), prescale_factor="2"), "prescale_factor", TypeError),
    "infinity": (lambda: rondel.allreduce(ones(), postscale_factor=np.inf), "must be finite"),
    "compression": (lambda: rondel.allreduce(ones(), compression="z"), "Compression", TypeError),
    "root": (lambda: rondel.broadcast(ones(), 3), r"root_rank is 3, which is no rank of"),
    "huge root": (lambda: rondel.broadcast(ones(), 2**32), "root_rank is 4294967296"),
    "scalar": (lambda: rondel.reducescatter(1.0), "a scalar has no rows"),
    "splits count": (lambda: rondel.alltoall(ones(), [1, 2]), "2 entries, but there are 3 ranks"),
    "splits sum": (lambda: rondel.alltoall(ones(), [1, 1, 2]), "splits"),
    "splits type": (lambda: rondel.alltoall(ones(), [1.0] * 3), "an integer", TypeError),
    "uneven": (lambda: rondel.alltoall(ones(4)), "4 rows"),
    "out size": (
        lambda: rondel.reducescatter(ones(), out=ones(2)),
        "8 bytes, but the result has 4",
    ),
    "out dtype": (lambda: rondel.allgather(ones(), out=ones(9, dtype="i4")), "dtype of the input"),
    "memory": (
        lambda: rondel.allreduce(np.broadcast_to(1.0, 2**50)),
        "Unable to allocate",
        MemoryError,
    ),
}


@pytest.mark.parametrize("what", REFUSALS)
def test_a_call_that_one_rank_refuses_fails_on_all(rank, what):
    call, text, kind, *_ = *REFUSALS[what], ValueError
    if rank == 1:
        with pytest.raises(kind, match=text):
            call()
    else:
        with pytest.raises(ValueError, match=f"rank 1.*{text}"):
            rondel.allreduce(ones())


def test_a_refused_name_can_be_used_again_at_once():
    for _ in range(50):
        with pytest.raises(ValueError, match="dtype object"):
            rondel.allreduce([None], name="again")
        assert rondel.allreduce(1, name="again") == 1


def test_an_asynchronous_call_is_refused_at_once(rank):
    if rank == 1:
        with pytest.raises(ValueError, match="dtype object"):
            rondel.allreduce_async([None])
    rondel.barrier(name="refused")
    if rank != 1:
        handle = rondel.allreduce_async(ones())
        for _ in range(2):
            with pytest.raises(ValueError, match="rank 1"):
                handle.wait()
        assert handle.done()


def test_an_out_too_small_for_what_is_gathered(rank):
    out = np.zeros(8 if rank == 1 else 9, np.float32)
    with pytest.raises(
        ValueError, match="32 bytes, but the result has 36" if rank == 1 else "rank 1"
    ):
        rondel.allgather(ones(), out=out)
    assert not out.any()


def test_an_out_that_overlaps_the_input(rank, size):
    rows = np.full(2 * size, rank)
    with pytest.raises((ValueError, rondel.RondelError), match="rank 0's output overlaps its"):
        rondel.alltoall(rows, out=rows)
    with pytest.raises((ValueError, rondel.RondelError), match="rank 1's output overlaps its"):
        rondel.allgather(rows[:2], out=rows)
    assert (rows == rank).all()
    rondel.allgather(rows[2 * rank : 2 * rank + 2], out=rows)
    assert (rows == np.arange(size).repeat(2)).all()


def test_a_refused_send_fails_its_receive(rank):
    if rank == 0:
        with pytest.raises(ValueError, match="dtype object"):
            rondel.send([None], 1)
    elif rank == 1:
        with pytest.raises(ValueError, match=r"rank 0.*dtype object"):
            rondel.receive(ones(), 0)


def test_what_peers_cannot_match_fails_here_alone(rank):
    if rank != 1:
        return
    with pytest.raises(TypeError, match="name is 5, but must be a str"):
        rondel.allreduce(ones(), name=5)
    with pytest.raises(ValueError, match="null character"):
        rondel.allreduce(ones(), name="a\0b")
    with pytest.raises(TypeError, match=r"process_set is \[0\], but must be a ProcessSet"):
        rondel.allreduce(ones(), process_set=[0])
    with pytest.raises(ValueError, match="has not been added"):
        rondel.allreduce(ones(), process_set=rondel.ProcessSet([1]))
    with pytest.raises(ValueError, match="peer is 7"):
        rondel.send(ones(), 7)
    with pytest.raises(ValueError, match="not the handle"):
        rondel.synchronize(3)


def test_a_name_in_flight(rank):
    if rank == 0:
        first = rondel.allreduce_async(ones(), name="twice")
        with pytest.raises(ValueError, match=r"twice.*in flight"):
            rondel.allreduce_async(ones(), name="twice")
    rondel.barrier()
    assert (first.wait() if rank == 0 else rondel.allreduce(ones(), name="twice")).all()
