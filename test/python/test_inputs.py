"""Tests what can be passed as a tensor."""

import array
import ctypes
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from samples import LAYOUTS, assert_same, sample, samples, total

import rondel
from rondel._arrays import ArrayAdapter
from rondel._collectives import Collectives

pytestmark = pytest.mark.ranks(2)

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exporter:
    """This has DLPack and no other protocol."""

    def __init__(self, data):
        self.data = data

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)


class OldExporter(Exporter):
    """This has DLPack from before version 1, and can report a wrong device or type."""

    device, type_code = 1, None

    def __dlpack__(self, stream=None):
        capsule = self.data.__dlpack__()
        tensor = capsule_pointer(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + 8).value = self.device
        if self.type_code is not None:
            ctypes.c_uint8.from_address(tensor + 20).value = self.type_code
        return capsule


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ranks_may_differ_in_layout(rank, layout):
    tensor = LAYOUTS[layout](sample(rank)) if rank == 0 else sample(rank)
    assert_same(rondel.allreduce(tensor, op=rondel.Sum), total(2))
    assert_same(rondel.allgather(tensor), np.concatenate(samples(2)))
    assert rondel.allreduce_(tensor, op=rondel.Sum) is tensor
    assert tensor.tolist() == total(2).tolist()


def test_a_view_in_place_leaves_the_gaps_alone(rank):
    whole = np.full(6, rank + 1)
    rondel.grouped_allreduce_([whole[::3], whole[1::3]], op=rondel.Sum)
    assert whole.tolist() == [3, 3, rank + 1] * 2


def test_read_only_and_broadcast_inputs(rank):
    stretched = np.broadcast_to(np.float32(rank + 1), (2, 3))
    assert_same(rondel.allreduce(stretched), np.full((2, 3), 1.5, np.float32))
    assert_same(rondel.allgather(bytes([rank])), np.array([0, 1], np.uint8))


def test_numbers_and_lists_are_converted(rank):
    assert_same(rondel.allreduce(float(rank)), np.array(0.5))
    assert_same(rondel.allreduce([[rank, 2]], op=rondel.Sum), np.array([[1, 4]]))
    half = rondel.allreduce(ml_dtypes.bfloat16(rank))
    assert_same(half, np.array(0.5, ml_dtypes.bfloat16))


def test_buffers_work_in_place(rank):
    values = [rank + 1, 10]
    for buffer in (
        bytearray(values),
        array.array("d", values),
        (ctypes.c_int16 * 2)(*values),
        memoryview(array.array("i", [rank + 1, 0, 10]))[::2],
    ):
        assert rondel.allreduce_(buffer, op=rondel.Sum) is buffer
        assert list(buffer) == [3, 20]


def test_a_buffer_cannot_be_resized_under_a_call(rank):
    buffer = bytearray(8)
    handle = rondel.allreduce_async_(buffer)
    with pytest.raises(BufferError):
        buffer.extend(bytes(4096))
    handle.wait()
    buffer.extend(bytes(4096))


@pytest.mark.parametrize("kind", [Exporter, OldExporter])
def test_dlpack(rank, kind):
    for data in sample(rank), sample(rank).T.copy().T, sample(rank)[::-1].copy()[::-1]:
        tensor = kind(data)
        references = sys.getrefcount(data)
        assert_same(rondel.allreduce(tensor, op=rondel.Sum), total(2))
        assert rondel.allreduce_(tensor, op=rondel.Sum) is tensor
        assert_same(data, total(2))
        assert sys.getrefcount(data) == references
    assert_same(rondel.allreduce(kind(np.array(2.0 * rank))), np.array(1.0))
    assert_same(rondel.allgather(kind(np.empty((0, 2)))), np.empty((0, 2)))


def test_dlpack_bfloat16(rank):
    tensor = OldExporter(sample(rank, dtype=ml_dtypes.bfloat16).view(np.uint16))
    tensor.type_code = 4
    assert_same(rondel.allreduce(tensor, op=rondel.Sum), total(2, (4, 3), ml_dtypes.bfloat16))


def test_dlpack_that_cannot_be_used():
    tensor = OldExporter(np.zeros(2, np.uint8))
    tensor.type_code = 10
    with pytest.raises(ValueError, match=r"code 10, 8 bits.*these are: float32"):
        rondel.allreduce(tensor)
    tensor.device = 2
    with pytest.raises(ValueError, match="on a device"):
        rondel.allreduce(tensor)
    with pytest.raises(ValueError, match="read-only"):
        rondel.allreduce_(Exporter(np.frombuffer(bytes(8))))


class ByAddress(ArrayAdapter):
    """This describes tensors as the adapter of a framework would."""

    stream = None

    def describe(self, tensor, writes):
        owner, _, dtype, _, _ = super().describe(tensor, writes)
        return owner, owner.ctypes.data, dtype, owner.shape, self.stream

    def empty(self, like, shape):
        made, _ = super().empty(like, shape)
        return made, made.ctypes.data

    def restore(self, result, tensor):
        return "restored", result


def test_an_adapter_that_gives_addresses(rank):
    collectives = Collectives(ByAddress())
    assert_same(collectives.allreduce(sample(rank), op=rondel.Sum), total(2))
    assert_same(collectives.reducescatter(sample(rank), op=rondel.Sum), np.split(total(2), 2)[rank])
    word, result = collectives.allgather(np.asfortranarray(sample(rank)))
    assert word == "restored"
    assert_same(result, np.concatenate(samples(2)))


def test_a_stream_says_that_the_memory_is_cudas(rank):
    adapter = ByAddress()
    adapter.stream, adapter.ordered = 0, False
    adapter.streams = lambda like, stream: SimpleNamespace(gpu=0)
    for call in (Collectives(adapter).allreduce, Collectives(adapter).allgather):
        with pytest.raises((ValueError, rondel.RondelError), match=r"CUDA|device"):
            call(sample(rank))
