"""Decide when an optimizer's gradients are reduced, and carry that reduction out."""

import itertools
import weakref
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rondel._core import RondelError, Slot, adopt_tiny
from rondel._placement import is_initialized, rank
from rondel._reductions import Average, AverageActive
from rondel.torch._optimizer.agreement import Phase, RegistryEntry, run_reductions
from rondel.torch._optimizer.bucket_plan import BucketPlan
from rondel.torch._optimizer.clipping import Measurement, measurements_of
from rondel.torch._optimizer.exchange import (
    Exchange,
    Summary,
    check_no_pass_has_failed,
    check_summaries,
)
from rondel.torch._optimizer.history import History
from rondel.torch._optimizer.late_ranks import FinalGradients
from rondel.torch._optimizer.options import Options
from rondel.torch._optimizer.parameters import ParameterTable, parameters_of
from rondel.torch._optimizer.second_order import LocalGradient, has_graph
from rondel.torch._optimizer.settings import Settings
from rondel.torch._optimizer.weight_check import WeightCheck

serials = itertools.count()

CLIPPING = -1  # This stands for clipping in `users`, in place of an optimizer's serial.


class GradientReducer:
    """Reduces after every `passes_per_step` backward passes, or when asked to.

    It takes part in reductions only once it has started. The reducer of a copied optimizer starts
    on its first use, so that one rank alone may keep a copy or read a checkpoint.
    """

    instances: ClassVar[weakref.WeakSet["GradientReducer"]] = weakref.WeakSet()
    # The key is a parameter's id. Of the optimizers that share it, the newest reduces its gradient.
    owners: ClassVar[weakref.WeakValueDictionary[int, "GradientReducer"]] = (
        weakref.WeakValueDictionary()
    )

    settings: Settings  # These three are set by start().
    plan: BucketPlan
    exchange: Exchange

    def __init__(self, optimizer: Any, options: Options) -> None:
        self.optimizer = weakref.ref(optimizer)
        self.options = options
        self.averages = options.op in (Average, AverageActive)
        self.entry = RegistryEntry(options.passes)
        self.is_alias = False  # A shallow copy leaves the work to the original.
        self.clear()
        # The callback makes the cycle collector clear this reference before __del__() runs.
        self.entry.reducer = weakref.ref(self, lambda _: None)
        self.instances.add(self)

    def clear(self) -> None:
        self.serial = -1
        self.has_started = False
        self.is_member = True  # Whether this rank is in the process set.
        self.table = ParameterTable(self.options)
        self.parameters = self.table.parameters
        self.owns_all = True  # This spares a look-up in `owners` for each parameter.
        self.history = History(self.parameters)
        self.weight_check = WeightCheck(self.options.check_replicas)
        self.final_gradients: FinalGradients | None = None  # for the last reduction's late ranks
        self.measurements: list[Measurement] = []  # of the last reduction, until they are used
        self.reductions = 0  # since the gradients were last used or cleared
        # The serials that have used the last reduction, if valid.
        self.users: set[int] | None = None
        self.unapplied_passes = 0  # since the gradients were last applied or cleared
        self.restored_passes = 0  # These passes come from a checkpoint, and are not counted yet.
        self.by_hand = False  # No rank had made a backward pass for the last reduction.
        self.has_graph = False  # A pass since the last reduction has used create_graph.
        self.leftovers: list[int] = []  # A sum must not add to these gradients, which are reduced.
        self.is_reduced_twice = False  # This is harmless if it is cleared before the update.
        self.synchronized = False  # The user has called synchronize() since the last gradient.

    def start(self) -> None:
        """Start, after those that have numbers from the last engine: a peer may ask for any."""
        if self.has_started:
            return
        numbered = [x for x in self.instances if x.entry.is_registered() and not x.has_started]
        for reducer in sorted(numbered, key=lambda x: x.entry.number):
            if reducer.options.find_process_set():
                reducer.start_alone()
        if not self.has_started:
            self.start_alone()

    def start_alone(self) -> None:
        options, process_set = self.options, self.options.process_set()
        self.entry.register(process_set)
        self.serial, self.has_started, self.owns_all = next(serials), True, True
        self.settings = Settings(
            self.entry.name, options.compression, options.op, options.scales,
            options.sparse_as_dense, process_set, options.max_grad_norm is not None,
        )  # fmt: skip
        self.plan = BucketPlan(self.settings, self.table)
        self.exchange = Exchange(self.plan, self.history, self.entry)
        if not process_set.included():
            self.is_member = False
            self.entry.stop()
            self.parameters.clear()
            self.table.indices.clear()
            self.history.forget_passes()
        self.claim(self.table.indices.values())

    def __del__(self) -> None:
        """Unregister, but not from the cycle collector, whose timing differs between ranks."""
        buckets = self.plan.overlapping if self.has_started else []
        self.entry.unmatched_calls = [bucket.name for bucket in buckets if bucket.call]
        self.entry.forget_gradients()
        if not self.has_started or (
            self.entry.reducer() is self and not self.entry.unmatched_calls
        ):
            self.entry.unregister()

    def drop(self) -> None:
        """Stop reducing, since another rank has dropped its optimizer."""
        self.exchange.end()
        self.plan.clear()
        self.instances.discard(self)
        for parameter in self.parameters:
            self.release(parameter)

    # ---- Parameters ----

    def refresh(self) -> range:
        """Notice changes to param_groups, and return the indices of the new parameters."""
        if not self.is_member or (self.has_started and not self.entry.is_registered()):
            return range(0)
        added = self.table.update(parameters_of(self.optimizer()))
        if added:
            self.watch(added)
            self.weight_check.is_requested = True
        if added and self.has_started:
            self.claim(added)
            self.users, self.synchronized = None, False  # They may have gradients already.
        return added

    def watch(self, indices: Iterable[int]) -> None:
        if self.has_started and not self.entry.is_registered():
            return
        with_pre_hook = self.entry.passes_per_step > 1 or not self.averages
        for index in indices:
            self.entry.watch(self.parameters[index], index, with_pre_hook)

    def set_passes_per_step(self, passes: int) -> None:
        before, self.entry.passes_per_step = self.entry.passes_per_step, passes
        if before == 1 and passes > 1:
            self.watch(self.table.indices.values())

    def claim(self, indices: Iterable[int]) -> None:
        others = [x for x in self.instances if x is not self]
        for parameter in (self.parameters[index] for index in indices):
            for other in others:
                other.owns_all &= id(parameter) not in other.table.indices
            self.owners[id(parameter)] = self

    def release(self, parameter: Tensor) -> None:
        if self.owners.get(id(parameter)) is self:
            del self.owners[id(parameter)]

    def owner_of(self, parameter: Tensor) -> "GradientReducer":
        if self.owns_all:
            return self
        if (owner := self.owners.get(id(parameter))) is None:
            sharers = [
                x for x in self.instances if x.has_started and id(parameter) in x.table.indices
            ]
            owner = self.owners[id(parameter)] = max(sharers, key=lambda x: x.serial, default=self)
        return owner

    def owned_indices(self) -> list[int]:
        indices = self.table.indices.values()
        if self.owns_all:
            return list(indices)
        return [index for index in indices if self.owner_of(self.parameters[index]) is self]

    def sources(self) -> list["GradientReducer"]:
        """List the reducers that own this optimizer's parameters, which may be shared."""
        self.start()
        if not self.entry.is_registered():
            raise RondelError(
                f"{self.settings.name} cannot be used, since another rank has dropped its own or "
                "never made it: ranks must make and keep their DistributedOptimizers alike"
            )
        if self.owns_all:
            return [self] if self.table.indices else []
        owners = {self.owner_of(self.parameters[index]) for index in self.table.indices.values()}
        return sorted(owners, key=lambda x: x.serial)

    def start_if_needed(self) -> bool:
        """Start, unless newer optimizers have all its parameters. Return whether it reduces."""
        if not self.has_started and is_initialized():
            # Older ones do not count: they may be garbage that only some ranks have collected.
            newer = [
                x for x in self.instances if self.is_alias or x.entry.serial > self.entry.serial
            ]
            running = [x.table.indices for x in newer if x.has_started]
            is_numbered = self.entry.is_registered() and self.options.find_process_set()
            if is_numbered or set(self.table.indices).difference(*running):
                self.start()
        return self.has_started and self.is_member

    # ---- Backward passes ----

    def before_pass(self) -> None:
        self.history.was_edited |= self.history.has_new_stamps()
        if not self.averages:
            self.leftovers = self.history.leftovers()

    def on_run(self) -> dict[int, Slot]:
        """Begin an autograd run, and return the slots that are to take its gradients."""
        self.synchronized = False
        self.history.note_new_pass()
        self.has_graph |= torch.is_grad_enabled()
        self.close_final_gradients()
        if not self.has_started or (self.reductions and not self.averages):
            return {}
        if self.entry.passes + 1 >= self.entry.passes_per_step:
            self.exchange.begin()
        # A gradient with a graph, or from a checkpoint, has to remain the tensor that it is.
        if self.has_graph or self.history.restored:
            return {}
        if self.owns_all:
            return self.plan.slots
        return {x: self.plan.slots[x] for x in self.owned_indices() if x in self.plan.slots}

    def check_pass_without_average(self) -> None:
        arrived = self.entry.arrived.keys() & self.owned_indices()
        self.is_reduced_twice |= not arrived.isdisjoint(self.leftovers)
        if self.reductions and arrived:
            raise AssertionError(
                "backward() ran more than backward_passes_per_step times, which only an "
                "average allows: raise that, or call the optimizer's zero_grad() in between"
            )

    def on_pass_end(self) -> bool:
        """Return whether a reduction is due. After create_graph it is, as `.grad` will be read."""
        entry = self.entry
        if not self.start_if_needed():
            entry.passes = 0
            return False
        adopt_tiny(self.parameters, entry.slots, entry.arrived)
        if not self.averages:
            self.check_pass_without_average()
        if self.restored_passes and self.history.has_restored():
            entry.passes += self.restored_passes
            self.unapplied_passes += self.restored_passes
        self.unapplied_passes += 1
        self.restored_passes = 0
        if entry.passes >= entry.passes_per_step or (self.has_graph and self.averages):
            return True
        self.history.note_accumulated()
        return False

    # ---- Reductions ----

    def summary(self, phase: Phase) -> Summary:
        history, passes = self.history, self.entry.passes
        shrinks = self.reductions > 0 and self.options.op == Average
        return Summary(
            rank() if phase == Phase.IN_TIME else -1,
            rank() if phase == Phase.FAILED else -1,
            phase == Phase.LATE,
            self.reductions,
            passes,
            self.weight_check.updates,
            self.weight_check.urgency(self.parameters),
            *self.weight_check.progress(),
            self.has_graph if passes else any(has_graph(x.grad) for x in self.parameters),
            history.was_edited or (phase == Phase.LATE and history.is_any_edited()),
            shrinks and passes > 0 and history.has_reduced_tensor(),
            history.origin(),
            self.plan.id,
            self.plan.has_idlers(),
        )

    def propose(self, phase: Phase) -> None:
        self.close_final_gradients()
        self.refresh()
        self.exchange.propose(self.summary(phase))

    def reduce(self, phase: Phase) -> list[LocalGradient]:
        """Return this rank's own gradients if the reduced ones are to have a graph."""
        self.entry.passes, self.has_graph, self.users = 0, False, None
        earlier, self.reductions = self.reductions, 0
        indices = self.owned_indices()
        try:
            highest, lowest = self.exchange.summaries()
            self.end_final_gradients()
            if phase == Phase.FAILED:
                return []
            check_no_pass_has_failed(highest)
            if indices:
                check_summaries(highest, lowest, self.settings.name, self.settings.process_set)
            chosen = self.exchange.choose(indices, highest, lowest)
            with_graph = np.flatnonzero(chosen).tolist() if highest.has_graph else []
            differentiable = list(map(self.local_gradient, with_graph))
            norms = self.exchange.reduce(chosen)
        finally:
            self.exchange.end()
        self.reductions, self.users, self.by_hand = earlier + 1, set(), not highest.passes
        self.history.note_reduced(is_applied=False)
        if indices and self.weight_check.take_part(highest, lowest):
            weights = [(self.table.names[index], self.parameters[index]) for index in indices]
            self.weight_check.compare_checksums(weights, highest, lowest, self.settings)
        if indices and highest.is_late and highest.rank_in_time >= 0:
            parameters = [self.parameters[index] for index in indices]
            roles = highest.rank_in_time == rank(), phase == Phase.LATE
            self.final_gradients = FinalGradients(self.settings, parameters, *roles)
            norms = []  # A late rank will get another's gradients, which these do not describe.
        self.measurements = measurements_of(norms, self.history.reduced)
        return differentiable

    def local_gradient(self, index: int) -> LocalGradient:
        name, parameter = f"{self.settings.name}/{self.table.names[index]}", self.parameters[index]
        return LocalGradient(name, parameter, parameter.grad, self.averages)

    def close_final_gradients(self) -> None:
        if self.final_gradients:
            self.final_gradients.close()

    def end_final_gradients(self) -> None:
        if self.final_gradients and self.final_gradients.handle:
            self.final_gradients.handle.wait()  # This frees the call's name.
        self.final_gradients = None

    def needs_reduction(self, user: "GradientReducer") -> bool:
        if self.entry.passes or self.exchange.has_begun or self.users is None:
            return True
        if user.serial in self.users:
            return True
        # After clipping or another optimizer's step, gradients may have been set by hand again.
        may_be_new = self.by_hand and bool(self.users)
        return may_be_new and not all(map(self.history.is_as_reduced, self.table.indices.values()))

    def note_use(self, user: "GradientReducer") -> None:
        self.reductions = 0
        if self.users is not None:
            self.users.add(user.serial)

    # ---- What the optimizer calls ----

    def reduce_if_needed(self, phase: Phase) -> None:
        """Reduce what is left, such as gradients set by hand, or on a rank that made no pass."""
        if due := [x.entry for x in self.sources() if x.needs_reduction(self)]:
            run_reductions(due, phase)

    def synchronize(self) -> None:
        self.refresh()
        self.reduce_if_needed(Phase.IN_TIME)
        for source in self.sources():
            source.note_use(self)
        self.synchronized = True

    def before_update(self, reduces: bool) -> bool:
        """Get ready for a step. Return False on a late rank if the others have skipped it."""
        for gradient in (self.parameters[index].grad for index in self.refresh()):
            # No hook has seen it arrive, so only its version tells of a change in place.
            self.history.was_edited |= gradient is not None and gradient._version > 0
        if any(x.is_reduced_twice for x in self.sources()):
            raise AssertionError(
                "backward() has added to the gradients of an earlier step, and so reduced them "
                "twice, which only an average allows: call the optimizer's zero_grad() in between"
            )
        if reduces and not self.synchronized:
            self.reduce_if_needed(Phase.LATE)
        self.synchronized = False
        steps, sources = True, self.sources()
        for source in sources:
            source.note_use(self)
            if source.final_gradients:
                with torch.inference_mode(False), torch.no_grad():
                    steps &= source.final_gradients.before_update()
        for source in sources:
            if steps and self.options.check_replicas and source.weight_check.mismatched:
                source.weight_check.before_update(source.settings.name, source.settings.process_set)
        return steps

    def after_update(self) -> None:
        for source in self.sources():
            source.weight_check.updates += 1
            source.measurements = []
            source.unapplied_passes = source.restored_passes = 0
            if not source.entry.passes:  # skip_synchronize() may have left some passes.
                source.history.note_reduced(is_applied=True)
        # Only here have all ranks seen the removal, and none is still sending these gradients.
        while self.table.unlisted:
            index = self.table.unlisted.pop()
            self.entry.unwatch(index)
            self.release(self.parameters[index])
            self.table.remove(index)

    def before_clearing(self) -> None:
        self.refresh()
        sources = self.sources()
        if unfinished := [x.entry for x in sources if x.exchange.has_begun]:
            run_reductions(unfinished, Phase.FAILED)  # The peers wait for the rest.
        for source in sources:
            source.note_use(self)
            if source is self or source.table.indices.keys() <= self.table.indices.keys():
                source.close_final_gradients()
                source.history.forget_passes()
                source.entry.passes = source.unapplied_passes = source.restored_passes = 0
                source.users, source.has_graph, source.is_reduced_twice = None, False, False
                source.leftovers = []
        self.synchronized = False

    # ---- Clipping ----

    def is_ready_to_clip(self) -> bool:
        """Detect the usual case, in which the gradients are known to be reduced."""
        return self.synchronized or (self.users == set() and not self.entry.passes)

    def has_local_gradients(self, indices: list[int]) -> bool:
        present = [index for index in indices if self.parameters[index].grad is not None]
        if not (present and self.start_if_needed()):
            return False
        owned = [index for index in present if self.owner_of(self.parameters[index]) is self]
        return not all(map(self.history.is_as_reduced, owned))

    def after_clipping(self, indices: list[int], has_reduced: bool) -> None:
        if indices:
            self.measurements = []
            self.history.note_clipped(indices)
        if has_reduced and self.users is not None:
            self.users.add(CLIPPING)
