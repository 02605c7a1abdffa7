"""Check that ranks hold the same tensors."""

import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rondel import _arrays, _replicas
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Max
from rondel.torch._compiler import uncompiled
from rondel.torch._streams import PLAIN
from rondel.torch._tensors import dense_copy

# Words this far apart are summed together. With a prime, moving a tensor's rows changes the sums.
COLUMNS = 1021


def dense_values(tensor: Tensor) -> Tensor:
    """Return the values in row-major order. They stay on their device, except for a subclass."""
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return torch.empty(0, device="cpu")
    tensor = tensor.detach()
    if tensor.is_quantized:
        return tensor.dequantize().contiguous()
    if tensor.layout is not torch.strided:
        return tensor.to_dense().contiguous()
    if type(tensor) not in PLAIN:
        return dense_copy(tensor, "cpu")
    return tensor.resolve_conj().resolve_neg().contiguous()


def word_sums(values: Tensor) -> Tensor:
    """Sum the bits of some dense_values() on their device, to a few kilobytes."""
    word = {1: torch.int8, 2: torch.int16}.get(values.element_size(), torch.int32)
    words = values.as_strided([values.numel()], [1]).view(word)
    whole = len(words) // COLUMNS * COLUMNS
    if whole > COLUMNS:
        words = torch.cat([words[:whole].view(-1, COLUMNS).sum(0, dtype=word), words[whole:]])
    return words


def checksum(tensor: Tensor) -> int:
    if tensor.layout is not torch.strided:
        entries = tensor.detach().to_sparse_coo().coalesce()
        return checksum(entries.indices()) ^ checksum(entries.values())
    values = dense_values(tensor)
    return zlib.crc32(word_sums(values).cpu().numpy()) if values.numel() else 0


def same_on_all_ranks(numbers: list[int], name: str, process_set: ProcessSet) -> list[bool]:
    own = np.array(numbers, np.int64)
    high, inverted_low = _arrays.collectives.allreduce(
        np.stack([own, ~own]), name=name, op=Max, process_set=process_set
    )
    return list(high == ~inverted_low)


def on_host(tensor: Tensor) -> np.ndarray:
    """Copy a tensor to NumPy, in a wider dtype if NumPy lacks its own."""
    values = dense_values(tensor).cpu()
    if values.is_complex():
        values = values if values.element_size() >= 8 else values.to(torch.complex64)
    elif values.is_floating_point() and values.element_size() < 4:
        values = values.float()
    return np.asarray(values.numpy())


def replica_of(name: str, value: object) -> _replicas.Replica:
    if not isinstance(value, Tensor):
        return _replicas.replica_of(name, value)
    dtype = str(value.dtype).removeprefix("torch.")
    shape = () if torch.nn.parameter.is_lazy(value) else tuple(value.shape)
    return _replicas.Replica(name, dtype, shape, checksum(value), lambda: on_host(value))


@uncompiled
def check_replicas(
    tensors: Any, name: str | None = None, process_set: ProcessSet = global_process_set
) -> None:
    """Raise RondelError on all ranks if any tensor differs between them by more than rounding.

    `tensors` is one tensor, several, a state_dict(), pairs of a name and a tensor, or a module. Of
    a module only the parameters count, since ranks keep their own statistics in buffers.
    """
    if isinstance(tensors, torch.nn.Module):
        tensors = tensors.named_parameters()
    pairs = _replicas.named(tensors, torch.is_tensor)
    if hasattr(tensors, "_metadata"):  # In a state_dict(), extra state may be any object.
        pairs = [pair for pair in pairs if torch.is_tensor(pair[1])]
    _replicas.compare([replica_of(*pair) for pair in pairs], name, process_set)
