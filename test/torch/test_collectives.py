"""Tests Horovod's calls, their arguments in Horovod's order, and their gradients."""

import gc
import weakref

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

import rondel.torch as hvd

pytestmark = pytest.mark.ranks(2)


def own_values(*shape, **options):
    return torch.full(shape, hvd.rank() + 1.0, **options)


def test_reductions_and_scales():
    ops = {hvd.Average: 1.5, hvd.Sum: 3, hvd.Min: 1, hvd.Max: 2, hvd.Product: 2}
    assert {op: hvd.allreduce(own_values(), op=op).item() for op in ops} == ops
    assert hvd.allreduce(own_values(), False).item() == 3
    assert hvd.allreduce(own_values(), None, "x", hvd.Compression.none, hvd.Max, 2, 3).item() == 12
    assert hvd.reducescatter(own_values(2), "x", hvd.Compression.none, hvd.Sum).tolist() == [3]


@pytest.mark.parametrize(
    ("call", "arguments", "expected"),
    [
        ("allreduce", (), [1.5, 1.5]),
        ("allgather", (), [1, 1, 2, 2]),
        ("reducescatter", (), [1.5]),
        ("broadcast", (1,), [2, 2]),
    ],
)
def test_every_form(call, arguments, expected):
    groupings = [""] if call == "broadcast" else ["", "grouped_"]
    forms = ["", "_async"] + ["_", "_async_"] * (call in ("allreduce", "broadcast"))
    for grouped in groupings:
        for form in forms:
            given = [own_values(2), own_values(2).double()] if grouped else [own_values(2)]
            result = getattr(hvd, grouped + call + form)(given if grouped else given[0], *arguments)
            result = hvd.synchronize(result) if "async" in form else result
            for before, after in zip(given, result if grouped else [result], strict=True):
                assert (after.tolist(), after.dtype) == (expected, before.dtype)
                assert (after is before) == form.endswith("_")


def test_alltoall_gives_the_splits_received():
    sent = torch.arange(4) + 10 * hvd.rank()
    result, splits = hvd.alltoall(sent, tensor([1, 3], dtype=torch.int32))
    assert result.tolist() == [[0, 10], [1, 2, 3, 11, 12, 13]][hvd.rank()]
    assert (splits.tolist(), splits.dtype) == ([[1, 1], [3, 3]][hvd.rank()], torch.int32)
    assert hvd.synchronize(hvd.alltoall_async(sent))[1].tolist() == [2, 2]
    with pytest.raises(ValueError, match="3 rows do not divide" if hvd.rank() else "refused"):
        hvd.alltoall(own_values(2 + hvd.rank()))


def test_a_mismatch_names_the_tensor():
    with pytest.raises(hvd.HorovodInternalError, match=r'"bias".*shape'):
        hvd.allreduce(own_values(1 + hvd.rank()), name="bias")


class Doubling:
    @staticmethod
    def compress(tensor):
        return (2 * tensor).half(), tensor.dtype

    @staticmethod
    def decompress(tensor, dtype):
        return tensor.to(dtype) / 2


def test_compression():
    exact = tensor([1 + 2**-9 + 2**-20] * 2)
    rounded = {hvd.Compression.fp16: 1 + 2**-9, hvd.Compression.bf16: 1.0, Doubling: 1 + 2**-9}
    for compression, value in rounded.items():
        assert_close(hvd.allreduce(exact, compression=compression), tensor([value] * 2), **BITS)
        assert_close(hvd.reducescatter(exact, compression=compression), tensor([value]), **BITS)
    narrow, context = hvd.Compression.fp16.compress(exact)
    assert narrow.dtype == torch.float16
    assert hvd.Compression.fp16.decompress(narrow, context).dtype == torch.float32


BITS = {"rtol": 0, "atol": 0}


def test_sparse_tensors_stay_sparse():
    dense = torch.zeros(3, 2)
    dense[: hvd.rank() + 1] = 3
    result = hvd.sparse_allreduce_async(dense.to_sparse(1), "rows", hvd.Average)()
    assert result.is_sparse
    assert result.to_dense().tolist() == [[3, 3], [1.5, 1.5], [0, 0]]
    whole = hvd.sparse_allreduce_async(dense.long().to_sparse(), "rows", hvd.Average)()
    assert whole.to_dense().tolist() == [[3, 3], [1, 1], [0, 0]]
    with pytest.raises(NotImplementedError, match="Max needs a dense one"):
        hvd.sparse_allreduce_async(dense.to_sparse(), None, hvd.Max)
    with pytest.raises(hvd.HorovodInternalError, match="disagree"):
        hvd.sparse_allreduce_async(own_values(2 + hvd.rank()).to_sparse(), "size", hvd.Sum)()


@pytest.mark.ranks(3)
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64], ids=str)
def test_a_sparse_integer_average_is_exact(dtype):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    rows = [[high, low, 1, high, low], [high, low, 1, high - 1, low + 1], [high, low, 1, 0, 2]]
    own = tensor(rows[hvd.rank()], dtype=dtype)
    result = hvd.sparse_allreduce_async(own.to_sparse())().to_dense()
    sums = map(sum, zip(*rows, strict=True))
    assert result.dtype == dtype
    assert result.tolist() == [x // 3 if x > 0 else -(-x // 3) for x in sums]


IN_PLACE = {
    "allreduce_": hvd.allreduce_,
    "allreduce_async_": lambda x: hvd.allreduce_async_(x).wait(),
    "grouped_allreduce_": lambda x: hvd.grouped_allreduce_([own_values(), x]),
    "grouped_allreduce_async_": lambda x: hvd.grouped_allreduce_async_([x]).wait(),
    "broadcast_": lambda x: hvd.broadcast_(x, 0),
    "broadcast_async_": lambda x: hvd.broadcast_async_(x[:1], 0).wait(),
    "broadcast_parameters": lambda x: hvd.broadcast_parameters({"x": x}, 0),
}


@pytest.mark.parametrize("call", IN_PLACE.values(), ids=IN_PLACE)
def test_autograd_notices_a_call_in_place(call):
    saved = own_values(2, requires_grad=True).exp()
    hvd.allreduce(saved.detach())
    saved.sum().backward(retain_graph=True)
    call(saved.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


def test_gathered_results_can_be_resized():
    results = [hvd.allgather(own_values(1)), hvd.allgather(own_values(1, requires_grad=True))]
    results += [*hvd.grouped_allgather_async([own_values(1)]).wait(), hvd.alltoall(own_values(2))]
    results += [
        hvd.allgather_async(own_values(1)).wait(),
        hvd.alltoall_async(own_values(2)).wait()[0],
    ]
    for result in results:
        result.untyped_storage().resize_(4000)
        assert result.tolist() == [1, 2]
    assert results[0].resize_(5000)[:2].tolist() == [1, 2]


def test_a_joined_rank_adds_zeros():
    if hvd.rank():
        assert hvd.allreduce(tensor(4.0)).item() == 2
        assert hvd.allgather(own_values(1)).tolist() == [2]
    assert hvd.join() == 1


def test_objects_hold_tensors():
    assert [x.item() for x in hvd.allgather_object(own_values())] == [1, 2]


def uneven_alltoall(x):
    return hvd.alltoall(x, [[1, 1], [3, 0]][hvd.rank()])[0]


# Each rank weights its result by rank + 1. The gradients on ranks 0 and 1 follow.
GRADIENTS = {
    "average": (hvd.allreduce, [1.5] * 2, [1.5] * 2),
    "scaled sum": (lambda x: hvd.allreduce(x, False, prescale_factor=2), [6] * 2, [6] * 2),
    "compressed": (lambda x: hvd.allreduce(x, compression=Doubling), [1.5] * 2, [1.5] * 2),
    "broadcast": (lambda x: hvd.broadcast(x, 1, "named"), [0] * 2, [1.5] * 2),
    "allgather": (lambda x: hvd.allgather(x) * torch.arange(5), [0, 1.5], [3, 4.5, 6]),
    "alltoall": (uneven_alltoall, [1, 2], [1, 1, 1]),
    "reducescatter": (hvd.reducescatter, [1, 1, 2], [1, 1, 2]),
    "reducescatter sum": (lambda x: hvd.reducescatter(x, op=hvd.Sum), [2, 4], [2, 4]),
}


@pytest.mark.parametrize("case", GRADIENTS.values(), ids=GRADIENTS)
def test_gradients_are_horovods(case):
    call, expected = case[0], case[1 + hvd.rank()]
    x = own_values(len(expected), requires_grad=True)
    call(x).mul_(hvd.rank() + 1).sum().backward()
    assert x.grad.tolist() == expected


def test_gradients_of_lists_with_scalars_and_integers():
    scalar, rows = own_values(requires_grad=True), own_values(1, requires_grad=True)
    first, counts, last = hvd.grouped_allgather([scalar, tensor([1]), rows])
    assert not counts.requires_grad
    (first @ tensor([3.0, 5.0]) + last.sum()).backward()
    assert (scalar.grad.item(), rows.grad.tolist()) == (3 + 2 * hvd.rank(), [1])


def test_second_derivatives():
    x = own_values(requires_grad=True)
    (slope,) = torch.autograd.grad(hvd.allreduce(x) ** 3, x, create_graph=True)
    assert slope.item() == 3 * 1.5**2
    assert torch.autograd.grad(slope, x)[0].item() == 6 * 1.5


def test_a_plan_follows_its_tensors_and_tells_autograd():
    weight, count = torch.nn.Parameter(torch.zeros(2, 3)), torch.zeros((), dtype=torch.int64)
    plan, size = hvd.Plan(), hvd.size()
    plan.allreduce_(weight, op=hvd.Sum)
    plan.allreduce_(count, op=hvd.Sum)
    changes = [
        lambda: None,
        lambda: None,
        lambda: setattr(weight, "data", torch.empty(2, 3)),
        lambda: count.resize_(5000),
        lambda: setattr(weight, "data", torch.empty(3, 2).t()),
        lambda: None,
    ]
    for step, change in enumerate(changes):
        change()
        weight.data.copy_(torch.arange(6).view(2, 3) + step)
        count.fill_(step)
        loss = (weight * weight).sum()
        plan.run()
        assert weight.tolist() == (size * (torch.arange(6).view(2, 3) + step)).tolist()
        assert (count == size * step).all()
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            loss.backward()


def test_a_plan_that_its_tensor_refers_to_is_collected_once_it_is_idle():
    x = own_values(2)
    x.plan = hvd.Plan()
    x.plan.allreduce_(x, op=hvd.Sum)
    handle, alive = x.plan.start(), weakref.ref(x)
    del x
    gc.collect()
    x = alive()
    handle.wait()
    assert x.tolist() == [3, 3]
    del x
    gc.collect()
    assert alive() is None


def test_a_plan_sees_that_a_tensor_has_been_conjugated():
    plan, x, out = hvd.Plan(), tensor([1j]), tensor([0j])
    plan.allreduce(x, out)
    plan.run()
    x.data = x.conj()
    plan.run()
    assert out.tolist() == [-1j]
