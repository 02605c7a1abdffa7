"""Decide which optimizers reduce their gradients now.

A backward pass may reach different optimizers on each rank, and Python may have collected one on
only some ranks. So an optimizer's calls are optional ones, which the engine reconciles. All ranks
then reduce for each optimizer that any has asked for, in the order in which they were made.
"""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection
from enum import Enum, auto
from typing import TYPE_CHECKING, ClassVar, Protocol

import torch

from rondel._core import RondelError, reconcile
from rondel._placement import is_initialized
from rondel._process_set import ProcessSet, global_process_set
from rondel._set_registry import intended_ranks
from rondel.torch._optimizer.backward_hooks import BackwardWatcher
from rondel.torch._optimizer.exchange import Exchange
from rondel.torch._optimizer.second_order import LocalGradient, keep_graph

if TYPE_CHECKING:
    from typing_extensions import Self

CALL_NAME = "the optimizers' agreement"
COUNT_NAME = "the number of optimizers"  # This is never a call, and has that number as its variant.
COLLECTED = 2**64 - 1  # This is the variant of a collected optimizer's calls.


class Phase(Enum):
    """The point of the training step at which a rank takes part."""

    IN_TIME = auto()  # in backward() or synchronize(), so it has yet to clip
    LATE = auto()  # in step()
    FAILED = auto()  # in zero_grad(), after a pass that raised


class Reducer(Protocol):
    exchange: Exchange

    def on_pass_end(self) -> bool: ...
    def propose(self, phase: Phase) -> None: ...
    def reduce(self, phase: Phase) -> list[LocalGradient]: ...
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
        self.unmatched_calls: list[str] = []  # A collected reducer had started these.

    def register(self, process_set: ProcessSet) -> None:
        """Take the next number, unless it has one from an earlier engine."""
        self.process_set = process_set
        registry = registries[tuple(intended_ranks(process_set) or ())]
        if self.registry is not registry:
            if self.registry:
                self.registry.entries.pop(self.number, None)
            self.take_number(registry, registry.made)
            registry.made += 1

    def take_number(self, registry: "Registry", number: int) -> None:
        self.registry, self.number, self.name = registry, number, f"optimizer{number}"
        registry.entries[number] = self

    @classmethod
    def on_pass_end(cls, reached: list["Self"]) -> None:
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
        self.forget_gradients()
        if self.registry:
            self.registry.entries.pop(self.number, None)


class Registry:
    def __init__(self) -> None:
        self.entries: weakref.WeakValueDictionary[int, RegistryEntry] = (
            weakref.WeakValueDictionary()
        )
        self.made = 0

    def run_reductions(self, due: list[RegistryEntry], phase: Phase) -> None:
        members, entries = due[0].process_set, list(self.entries.values())
        reducers = {entry: x for entry in entries if (x := entry.reducer())}
        for entry in filter(reducers.__contains__, due):
            reducers[entry].propose(phase)
        needed, uncommon = self._reconcile(entries, reducers, members)
        for entry in entries:
            # Where ranks have made different numbers of them, some may be about to make this one.
            is_certain = entry.name in needed or COUNT_NAME not in uncommon
            if is_certain and (entry.name in uncommon or entry not in reducers):
                if reducer := reducers.pop(entry, None):
                    reducer.drop()
                entry.unregister()
        for entry, reducer in reducers.items():
            if entry.name in needed and entry not in due:
                reducer.propose(phase)
            with torch.no_grad():
                reducer.exchange.catch_up(needed, uncommon)
        reduce_all([x for entry, x in reducers.items() if entry.name in needed], phase, members)

    def _reconcile(
        self,
        entries: list[RegistryEntry],
        reducers: dict[RegistryEntry, Reducer],
        members: ProcessSet,
    ) -> tuple[set[str], set[str]]:
        calls = {COUNT_NAME: (self.made, False)}
        for entry in entries:
            if entry in reducers:
                calls |= reducers[entry].exchange.optional_calls()
            else:
                calls |= dict.fromkeys(entry.unmatched_calls, (COLLECTED, True))
                calls[entry.name], entry.unmatched_calls = (COLLECTED, False), []
        set_id = members.process_set_id
        return reconcile(-1 if set_id is None else set_id, CALL_NAME, calls)


SetKey = tuple[int, ...]  # This has a set's ranks. The job's may change, so its key is empty.

# The members of a set match optimizers by the order in which they make them.
registries: defaultdict[SetKey, Registry] = defaultdict(Registry)


def reduce_all(reducers: list[Reducer], phase: Phase, members: ProcessSet) -> None:
    """Go on after an error, since some ranks may have sent gradients of the later optimizers."""
    errors, differentiable = [], []
    for reducer in reducers:
        try:
            with torch.no_grad():
                differentiable += reducer.reduce(phase)
        except RondelError as error:
            errors.append(error)
    if differentiable:
        keep_graph(differentiable, members)
    if errors:
        raise errors[0]


def run_reductions(due: Collection[RegistryEntry], phase: Phase) -> None:
    """Reduce set by set, larger ones first, since a rank may have missed a smaller set's pass."""
    if torch.is_inference_mode_enabled():  # The new gradients must have versions.
        with torch.inference_mode(False), torch.no_grad():
            run_reductions(due, phase)
        return
    for ranks in sorted(registries, key=lambda ranks: (bool(ranks), -len(ranks), ranks)):
        if entries := [entry for entry in due if entry.registry is registries[ranks]]:
            registries[ranks].run_reductions(entries, phase)
