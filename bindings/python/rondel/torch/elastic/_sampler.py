"""A sampler that deals what is left of an epoch among whichever ranks the job has."""

import functools
import operator
import random
import zlib
from collections.abc import Callable, Iterator, Sized
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler

from rondel._placement import rank, size


class ElasticSampler(Sampler[int]):  # type: ignore[misc]
    """Put it in the TorchState, and call record_batch() after each step and before any commit.

    An epoch has one order for all ranks, which take its samples in turn. The last turn is padded
    with the first samples of that order, so that all ranks make as many steps.
    """

    def __init__(self, dataset: Sized, shuffle: bool = True, seed: int = 0) -> None:
        self.dataset = dataset
        self.shuffle = shuffle
        self.seed = seed
        self.epoch = 0
        self.processed_num = 0  # by all ranks
        self._start = 0  # An iteration begins at this position of the order.
        self._is_under_way = False  # A batch of this epoch has been recorded in this run().
        self._is_resumed = False  # It has been loaded in mid-epoch, and not iterated since.
        self._cached: tuple[object, np.ndarray] = (None, np.arange(0))
        patch_data_loader()

    @property
    def num_replicas(self) -> int:
        return size()

    @property
    def rank(self) -> int:
        return rank()

    @property
    def num_samples(self) -> int:
        return -(-max(len(self.dataset) - self._start, 0) // size())

    @property
    def total_size(self) -> int:
        return self.num_samples * size()

    @property
    def remaining_indices(self) -> list[int]:
        indices: list[int] = self._order()[self._start :].tolist()
        return indices

    def set_epoch(self, epoch: int) -> None:
        """Begin an epoch, unless a recovery has just gone back to the middle of this one."""
        if not (self._is_resumed and epoch == self.epoch):
            self.epoch, self.processed_num = operator.index(epoch), 0
            self._is_under_way = self._is_resumed = False
            self.reset()

    def record_batch(self, batch_idx: int, batch_size: int) -> None:
        """Note that each rank has trained on its next `batch_size` samples."""
        if operator.index(batch_size) < 0:
            raise ValueError(f"batch_size is {batch_size}, but must not be negative")
        self.processed_num += operator.index(batch_size) * size()
        self._is_under_way = True

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "processed_num": self.processed_num}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.epoch, self.processed_num = state_dict["epoch"], state_dict["processed_num"]
        self._is_under_way = self._is_resumed = True
        self.reset()

    def reset(self) -> None:
        """Leave the samples that have been recorded out of the next iterations."""
        self._start = self.processed_num

    def __iter__(self) -> Iterator[int]:
        self._is_resumed = False
        positions = self._start + rank() + size() * np.arange(self.num_samples)
        indices: list[int] = self._order().take(positions, mode="wrap").tolist()
        return iter(indices)

    def __len__(self) -> int:
        return self.num_samples

    def _order(self) -> np.ndarray:
        """This is Horovod's order. It is kept, since a recovery has no time to shuffle again."""
        key = len(self.dataset), self.shuffle, self.seed + self.epoch
        if self._cached[0] != key:
            indices = list(range(len(self.dataset)))
            if self.shuffle:
                random.Random(int(self.seed + self.epoch)).shuffle(indices)
            self._cached = key, np.array(indices, np.int64)
        return self._cached[1]


def with_own_generator(get_iterator: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Each new iterator draws a seed. A recovery makes one more, which must not shift dropout."""

    @functools.wraps(get_iterator)
    def wrapped(loader: Any) -> Any:
        sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
        if not isinstance(sampler, ElasticSampler) or loader.generator is not None:
            return get_iterator(loader)
        place = torch.initial_seed(), rank(), sampler.epoch, sampler.processed_num
        loader.generator = torch.Generator().manual_seed(zlib.crc32(repr(place).encode()))
        try:
            return get_iterator(loader)
        finally:
            loader.generator = None

    return wrapped


@functools.cache
def patch_data_loader() -> None:
    DataLoader._get_iterator = with_own_generator(DataLoader._get_iterator)
