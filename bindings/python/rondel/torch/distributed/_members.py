"""A group's ranks, as torch and as the engine number them."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeVar

import rondel
from rondel import ProcessSet

T = TypeVar("T")


class Members:
    """The engine numbers a group's ranks in ascending order, and torch in any order."""

    def __init__(self, process_set: ProcessSet, ranks: list[int], timeout: timedelta) -> None:
        self.process_set = process_set
        self.ranks = ranks  # The world's ranks, in torch's order.
        self.rank = ranks.index(rondel.rank())
        self.size = len(ranks)
        self.timeout = timeout
        self.is_ascending = ranks == sorted(ranks)

    def timeout_of(self, options: Any) -> timedelta:
        """Return a call's own timeout, or else the group's. An unset one is negative."""
        own: timedelta = options.timeout if options else timedelta()
        return own if own > timedelta() else self.timeout

    def world_rank(self, rank: int) -> int:
        if not 0 <= rank < self.size:
            raise ValueError(f"a group of {self.size} ranks has no rank {rank}")
        return self.ranks[rank]

    def ascending(self, items: Sequence[T]) -> Sequence[T]:
        """Put a list that has an item for each rank in the engine's order."""
        if len(items) != self.size:
            raise ValueError(f"the list has {len(items)} tensors for {self.size} ranks")
        if self.is_ascending:
            return items
        return [items[index] for index in sorted(range(self.size), key=self.ranks.__getitem__)]
