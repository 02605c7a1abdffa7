"""Agree among the ranks on which optimizers reduce their gradients now.

A backward pass may reach different optimizers on each rank, and Python may have collected one on
only some ranks. So the ranks first exchange proposals, and then all reduce for each optimizer that
any has asked for, in the order in which the optimizers were made.
"""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from enum import IntEnum
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np
import torch

from rondel import _arrays
from rondel._collectives import barrier_async
from rondel._core import RondelError
from rondel._objects import allgather_object
from rondel._placement import is_initialized, rank
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Max
from rondel.torch._optimizer.backward_hooks import BackwardWatcher
from rondel.torch._optimizer.second_order import LocalGradient, keep_graph

CALL_NAME = "the optimizers' agreement"


class Phase(IntEnum):
    """The point of the training step at which a rank takes part."""

    IN_TIME = 0  # in backward() or synchronize(), so it has yet to clip
    LATE = 1  # in step()
    FAILED = 2  # in zero_grad(), after a pass that raised


class Proposal(NamedTuple):
    """One rank's view. Optimizers are given by their numbers, and `made` counts them."""

    phase: int
    made: int
    registered: tuple[int, ...]
    alive: tuple[int, ...]
    wanted: tuple[int, ...]


class Decision(NamedTuple):
    phase: Phase  # This rank's phase.
    sender: int | None  # If some ranks are late, this one sends them its final gradients.
    has_failed: bool  # The backward pass has failed on some rank.


class Reducer(Protocol):
    def on_pass_end(self) -> bool: ...
    def reduce(self, decision: Decision) -> list[LocalGradient]: ...
    def drop(self) -> None: ...


class RegistryEntry(BackwardWatcher):
    """An optimizer's entry in the registry of its process set. It can outlive the optimizer."""

    reducer: Callable[[], Reducer | None]
    serials: ClassVar = itertools.count()

    def __init__(self, passes_per_step: int) -> None:
        super().__init__()
        self.serial = next(self.serials)
        self.process_set = global_process_set
        self.registry: Registry | None = None  # It is None until the optimizer registers.
        self.number = -1
        self.passes_per_step = passes_per_step
        self.passes = 0  # since the last reduction
        self.unmatched_calls: list[str] = []  # A dropped reducer had started these.

    def register(self, process_set: ProcessSet) -> None:
        self.process_set = process_set
        self.registry = registries[tuple(process_set.ranks or ())]
        self.number = self.registry.register(self)

    @classmethod
    def on_pass_end(cls, reached: list[Self]) -> None:
        # The order matters, since a copy registers here if nothing has used it before.
        due = [x for x in sorted(reached, key=lambda x: x.serial) if x.count_pass()]
        run_reductions([x for x in due if x.is_registered()], Phase.IN_TIME)

    def count_pass(self) -> bool:
        """Count a backward pass, and return whether a reduction is due."""
        self.passes += 1
        if reducer := self.reducer():
            return reducer.on_pass_end()
        if not (self.registry and is_initialized() and self.process_set.included()):
            self.unregister()
        return self.passes >= self.passes_per_step

    def is_registered(self) -> bool:
        return self.registry is not None and self.number in self.registry.entries

    def unregister(self) -> None:
        self.stop()
        if self.registry:
            self.registry.entries.pop(self.number, None)


class Registry:
    def __init__(self) -> None:
        self.entries: weakref.WeakValueDictionary[int, RegistryEntry] = (
            weakref.WeakValueDictionary()
        )
        self.made = 0

    def register(self, entry: RegistryEntry) -> int:
        self.entries[self.made] = entry
        self.made += 1
        return self.made - 1

    def run_reductions(self, due: list[RegistryEntry], phase: Phase) -> None:
        members, entries = due[0].process_set, dict(self.entries)
        reducers = {number: x for number, entry in entries.items() if (x := entry.reducer())}
        numbers = tuple(sorted(entry.number for entry in due))
        own = Proposal(int(phase), self.made, tuple(entries), tuple(reducers), numbers)
        proposals = exchange_proposals(own, members)
        wanted = {number for proposal in proposals.values() for number in proposal.wanted}
        if gone := dropped(proposals.values(), wanted):
            drop([entries[number] for number in gone if number in entries], members)
        at = {Phase(proposal.phase): who for who, proposal in proposals.items()}
        sender = at.get(Phase.IN_TIME) if Phase.LATE in at else None
        decision = Decision(phase, sender, Phase.FAILED in at)
        reduce_all([reducers[number] for number in sorted(wanted - gone)], decision, members)
        if decision.has_failed and phase != Phase.FAILED:
            raise RondelError(
                f"backward() failed on rank {at[Phase.FAILED]}, which has dropped this step: "
                "all ranks must drop it, or their weights would differ"
            )


# The key is a set's ranks. Its members match optimizers by the order in which they make them.
registries: defaultdict[tuple[int, ...], Registry] = defaultdict(Registry)


def exchange_proposals(own: Proposal, members: ProcessSet) -> dict[int, Proposal]:
    """Return the proposals by rank. Usually all are equal, which a small allreduce shows."""
    extremes = np.array([hash(own), ~hash(own)], np.int64)
    _arrays.collectives.allreduce_(extremes, None, CALL_NAME, Max, process_set=members)
    if extremes[0] == ~extremes[1]:
        return {rank(): own}
    return dict(allgather_object((rank(), own), f"{CALL_NAME} in full", members))


def dropped(proposals: Collection[Proposal], wanted: set[int]) -> set[int]:
    """Return the optimizers that some rank lacks, except those that it may be about to make."""
    made = min(proposal.made for proposal in proposals)
    known = wanted.union(x for proposal in proposals for x in proposal.registered if x < made)
    return {x for x in known if any(x not in proposal.alive for proposal in proposals)}


def drop(entries: list[RegistryEntry], members: ProcessSet) -> None:
    for entry in entries:
        if reducer := entry.reducer():
            reducer.drop()
        entry.unregister()
    match_calls({name for entry in entries for name in entry.unmatched_calls}, members)


def match_calls(own: set[str], members: ProcessSet) -> None:
    """End the calls that only some ranks have started, by a barrier of the same name."""
    sent = set().union(*allgather_object(own, "the optimizers' unmatched calls", members))
    for handle in [barrier_async(members, name=name) for name in sent - own]:
        with suppress(RondelError):
            handle.wait()


def reduce_all(reducers: list[Reducer], decision: Decision, members: ProcessSet) -> None:
    """Go on after an error, since some ranks may have sent gradients of the later optimizers."""
    errors, differentiable = [], []
    for reducer in reducers:
        try:
            with torch.no_grad():
                differentiable += reducer.reduce(decision)
        except RondelError as error:
            errors.append(error)
    if differentiable:
        keep_graph(differentiable, members)
    if errors:
        raise errors[0]


def run_reductions(due: Collection[RegistryEntry], phase: Phase) -> None:
    """Reduce set by set, larger ones first, since a rank may have missed a smaller set's pass."""
    for ranks in sorted(registries, key=lambda ranks: (-len(ranks), ranks)):
        if entries := [entry for entry in due if entry.registry is registries[ranks]]:
            registries[ranks].run_reductions(entries, phase)
