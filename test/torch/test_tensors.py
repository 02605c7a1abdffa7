"""Every dtype and layout reaches the engine with its values, and comes back as it went."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_map

import rondel.torch as hvd
from rondel import _core
from rondel.torch import _tensors

pytestmark = pytest.mark.ranks(2)


def dtypes(names):
    return [getattr(torch, name) for name in names.split() if hasattr(torch, name)]


NUMBERS = "uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64"


@pytest.mark.parametrize("dtype", dtypes(f"{NUMBERS} complex64 complex128 bool"), ids=str)
def test_each_dtype_is_reduced(dtype):
    result = hvd.allreduce(torch.tensor([0, hvd.rank(), 3]).to(dtype), op=hvd.Sum)
    assert result.dtype == dtype
    assert result.tolist() == torch.tensor([0, 1, 6]).to(dtype).tolist()


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", dtypes("float8_e4m3fn float8_e5m2 complex32"), ids=str)
def test_other_dtypes_are_moved_but_not_reduced(dtype):
    own = torch.full([4], hvd.rank() + 1, dtype=torch.uint8).view(dtype)
    assert hvd.allgather(own).view(torch.uint8).tolist() == [1] * 4 + [2] * 4
    assert hvd.broadcast_(own, 1).view(torch.uint8).tolist() == [2] * 4
    with pytest.raises(ValueError, match="can be moved, but not reduced"):
        hvd.allreduce(own)


class Tagged(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    """This subclass has no memory of its own."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        self = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        result = function(*tree_map(unwrapped, args), **(kwargs or {}))
        return args[0] if function is torch.ops.aten.copy_.default else cls(result)


def unwrapped(value):
    return value.inner if isinstance(value, Wrapper) else value


def inferred(tensor):
    with torch.inference_mode():
        return tensor.clone().mT


LAYOUTS = {
    "transposed": lambda x: x.mT,
    "stepped": lambda x: x[:, ::2],
    "offset": lambda x: x[2:],
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "conjugate": lambda x: (x + 2j * x).conj(),
    "negative": lambda x: (x + 2j * x).conj().imag,
    "negative and dense": torch._neg_view,
    "empty": lambda x: x[:0],
    "parameter": lambda x: torch.nn.Parameter(x.mT),
    "inference": inferred,
    "subclass": lambda x: x.as_subclass(Tagged),
    "wrapper": Wrapper,
}


def block(scale):
    return torch.arange(96.0).view(4, 4, 3, 2) * scale


def values(tensor):
    return unwrapped(tensor).tolist()


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout_keeps_its_values(layout):
    own, first, second, total = (layout(block(x)) for x in (hvd.rank() + 1, 1, 2, 3))
    half = slice(hvd.rank() * len(own) // 2, (hvd.rank() + 1) * len(own) // 2)
    assert values(hvd.allreduce(own, op=hvd.Sum)) == values(total)
    assert values(hvd.broadcast(own, 1)) == values(second)
    assert values(hvd.allgather(own)) == values(first) + values(second)
    assert values(hvd.reducescatter(own, op=hvd.Sum)) == values(total)[half]
    assert values(hvd.alltoall(own)) == values(first)[half] + values(second)[half]
    assert hvd.synchronize(hvd.allreduce_async_(own, op=hvd.Sum)) is own
    assert values(own) == values(total)


def test_a_view_in_place_leaves_its_neighbours_alone():
    whole = torch.ones(4) * (hvd.rank() + 1)
    hvd.allreduce_(whole[::2], op=hvd.Sum)
    assert whole.tolist() == [3, hvd.rank() + 1] * 2


def test_ranks_may_differ_in_memory_format_and_each_keeps_its_own():
    own = LAYOUTS["channels_last"](block(1)) if hvd.rank() else block(3)
    result = hvd.allreduce(own)
    assert_close(result, block(2))
    assert result.stride() == own.stride()


@pytest.mark.parametrize("layout", ["subclass", "wrapper"])
def test_results_keep_their_class(layout):
    own = LAYOUTS[layout](block(1))
    assert type(hvd.allreduce(own)) is type(hvd.allgather(own)) is type(own)


def test_results_ignore_the_default_device():
    own = block(1).mT
    with torch.device("meta"):
        results = [hvd.allreduce(own), hvd.allgather(own), *hvd.alltoall(own, [1, 3])]
    assert all(result.is_cpu for result in results)


REFUSED = {
    "expected a torch.Tensor": lambda: [1.0, 2.0],
    "to_dense": lambda: torch.ones(2).to_sparse(),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
    "quantized": lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
    "meta": lambda: torch.ones(2, device="meta"),
    "expanded": lambda: torch.ones(1).expand(2),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cause", REFUSED)
def test_a_tensor_that_one_rank_refuses_fails_on_all(cause):
    tensor = REFUSED[cause]() if hvd.rank() else torch.ones(2)
    with pytest.raises((TypeError, ValueError), match=cause if hvd.rank() else "rank 1 refused"):
        hvd.allreduce_(tensor)
    assert hvd.allreduce(torch.ones(1).expand(2)).tolist() == [1, 1]


class OnCuda(torch.Tensor):
    is_cuda = True


@pytest.mark.parametrize(
    ("adapter", "built", "stream"),
    [("direct", True, 77), ("direct", False, None), ("staged", True, None)],
)
@pytest.mark.filterwarnings("ignore:GPU tensors are copied")
def test_cuda_is_described_with_its_stream_or_staged(monkeypatch, adapter, built, stream):
    monkeypatch.setattr(_core, "WITH_CUDA", built)
    monkeypatch.setattr(_tensors, "current_stream", lambda _: 77)
    describe = getattr(_tensors, adapter).adapter.describe
    owner, *_, found = describe(block(1).as_subclass(OnCuda), False)
    assert found == stream
    assert_close(owner, block(1))


@pytest.mark.parametrize(("built", "hip", "cause"), [(False, None, "NVCC=no"), (True, "7", "ROCm")])
def test_staging_cuda_warns_once_with_the_cause(monkeypatch, built, hip, cause):
    monkeypatch.setattr(_core, "WITH_CUDA", built)
    monkeypatch.setattr(torch.version, "hip", hip)
    _tensors.warn_of_staging.cache_clear()
    with pytest.warns(RuntimeWarning, match=f"copied to the host.*{cause}") as caught:
        for _ in range(2):
            _tensors.direct.adapter.describe(block(1).as_subclass(OnCuda), False)
    assert len(caught) == 1


def test_a_shared_tensor_is_reduced_where_it_lies():
    tensor = hvd.empty(300, 101, dtype=torch.bfloat16).fill_(hvd.rank())
    before = hvd.counters().zero_copy_bytes
    hvd.allreduce_(tensor)
    assert hvd.counters().zero_copy_bytes - before == 2 * tensor.numel()
    assert_close(tensor, torch.full((300, 101), 0.5, dtype=torch.bfloat16))


@pytest.mark.parametrize("shape", [(), (0, 2), torch.Size([2, 3])], ids=str)
def test_a_shared_tensor_can_be_a_leaf(shape):
    leaf = hvd.empty(shape, requires_grad=True)
    (2 * leaf).sum().backward()
    assert_close(leaf.grad, torch.full(shape, 2.0))


def test_a_shared_tensor_needs_one_of_torchs_dtypes():
    with pytest.raises(TypeError, match=r"must be a torch\.dtype, not 'float32'"):
        hvd.empty(3, dtype="float32")
