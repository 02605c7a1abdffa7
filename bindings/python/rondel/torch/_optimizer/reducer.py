"""Decide when an optimizer's gradients are reduced, and carry that reduction out."""

import itertools
import weakref
from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor

from rondel._core import RondelError
from rondel._placement import is_initialized, rank
from rondel._reductions import Average, AverageActive
from rondel.torch._optimizer.agreement import Decision, Phase, RegistryEntry, run_reductions
from rondel.torch._optimizer.bucket_plan import BucketPlan
from rondel.torch._optimizer.clipping import Measurement, measurements_of
from rondel.torch._optimizer.exchange import Exchange, Summary, check_summaries
from rondel.torch._optimizer.history import History, is_zero, stamp_of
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

    settings: Settings  # These two are set by start().
    exchange: Exchange

    def __init__(self, optimizer: Any, options: Options) -> None:
        self.optimizer = weakref.ref(optimizer)
        self.options = options
        self.averages = options.op in (Average, AverageActive)
        self.entry = RegistryEntry(options.passes)
        self.serial = -1
        self.has_started = False
        self.is_alias = False  # A shallow copy leaves the work to the original.
        self.is_member = True  # Whether this rank is in the process set.
        self.table = ParameterTable(options)
        self.parameters = self.table.parameters
        self.owns_all = True  # This spares a look-up in `owners` for each parameter.
        self.history = History(self.parameters)
        self.plan = BucketPlan(self.parameters, self.table.names)
        self.weight_check = WeightCheck(options.check_replicas)
        self.final_gradients: FinalGradients | None = None  # for the last reduction's late ranks
        self.measurements: list[Measurement] = []  # of the last reduction, until they are used
        self.reductions = 0  # since the gradients were last used or cleared
        # The serials that have used the last reduction, if valid.
        self.users: set[int] | None = None
        self.unapplied_passes = 0  # since the gradients were last applied or cleared
        self.restored_passes = 0  # These passes come from a checkpoint, and are not counted yet.
        self.by_hand = False  # No rank had made a backward pass for the last reduction.
        self.has_graph = False  # A pass since the last reduction has used create_graph.
        self.adds_to_result = False  # The next gradient will be added to a reduced one.
        self.is_reduced_twice = False  # This is harmless if it is cleared before the update.
        self.synchronized = False  # The user has called synchronize() since the last gradient.
        # The callback makes the cycle collector clear this reference before __del__() runs.
        self.entry.reducer = weakref.ref(self, lambda _: None)
        self.instances.add(self)

    def start(self) -> None:
        if self.has_started:
            return
        options, process_set = self.options, self.options.process_set()
        self.entry.register(process_set)
        self.serial, self.has_started, self.owns_all = next(serials), True, True
        self.settings = Settings(
            f"optimizer{self.entry.number}", options.compression, options.op, options.scales,
            options.sparse_as_dense, process_set, options.max_grad_norm is not None,
        )  # fmt: skip
        self.exchange = Exchange(self.settings, self.history, self.plan)
        if not process_set.included():
            self.is_member = False
            self.entry.stop()
            self.parameters.clear()
            self.table.indices.clear()
            self.history.forget_passes()
        self.claim(self.table.indices.values())

    def __del__(self) -> None:
        """Unregister, but not from the cycle collector, whose timing differs between ranks."""
        self.entry.unmatched_calls = self.exchange.names_sent() if self.has_started else []
        if not self.has_started or (
            self.entry.reducer() is self and not self.entry.unmatched_calls
        ):
            self.entry.unregister()

    def drop(self) -> None:
        """Stop reducing, since another rank has dropped its optimizer."""
        self.entry.unmatched_calls = self.exchange.names_sent()
        self.plan = BucketPlan(self.parameters, self.table.names)
        self.exchange = Exchange(self.settings, self.history, self.plan)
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
            if not torch.nn.parameter.is_lazy(parameter):
                self.settings.adapter.expect(parameter)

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
            if set(self.table.indices).difference(*running):
                self.start()
        return self.has_started and self.is_member

    # ---- Backward passes ----

    def before_gradient(self, index: int) -> None:
        history = self.history
        history.was_edited |= history.is_edited(index)
        if not self.averages:
            gradient = self.parameters[index].grad
            self.adds_to_result = history.is_as_reduced(index) and not is_zero(gradient)

    def on_gradient(self, index: int) -> None:
        self.synchronized = False
        self.history.accumulated.pop(index, None)
        creates_graph = torch.is_grad_enabled()
        self.has_graph |= creates_graph
        if self.final_gradients:
            self.final_gradients.close()
        if not self.has_started or self.owner_of(self.parameters[index]) is not self:
            return
        if not self.averages:
            self.is_reduced_twice |= self.adds_to_result
            if self.reductions:
                raise AssertionError(
                    "backward() ran more than backward_passes_per_step times, which only an "
                    "average allows: raise that, or call the optimizer's zero_grad() in between"
                )
        if self.entry.passes + 1 < self.entry.passes_per_step:
            return
        if creates_graph:
            with torch.no_grad():
                self.exchange.send_if_ready(self.table.bucket_at[index], index)
        else:
            self.exchange.send_if_ready(self.table.bucket_at[index], index)

    def on_pass_end(self) -> bool:
        """Return whether a reduction is due. After create_graph it is, as `.grad` will be read."""
        entry = self.entry
        if not self.start_if_needed():
            entry.passes = 0
            return False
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

    def summary(self, decision: Decision) -> Summary:
        history, passes = self.history, self.entry.passes
        reductions = 0 if decision.has_failed else self.reductions
        shrinks = reductions > 0 and self.options.op == Average
        return Summary(
            reductions,
            passes,
            self.weight_check.updates,
            self.weight_check.urgency(self.parameters),
            *self.weight_check.progress(),
            self.has_graph if passes else any(has_graph(x.grad) for x in self.parameters),
            history.was_edited or (decision.phase == Phase.LATE and history.is_any_edited()),
            shrinks and passes > 0 and any(map(history.is_reduced_tensor, history.reduced)),
            history.origin(),
        )

    def reduce(self, decision: Decision) -> list[LocalGradient]:
        """Return this rank's own gradients if the reduced ones are to have a graph."""
        self.close_final_gradients()
        self.refresh()
        exchange, own, indices = self.exchange, self.summary(decision), self.owned_indices()
        self.exchange = Exchange(self.settings, self.history, self.plan)
        self.entry.passes, self.has_graph, self.users = 0, False, None
        earlier, self.reductions = self.reductions, 0
        buckets = {index: self.table.bucket_at[index] for index in indices}
        highest, lowest = exchange.compare(buckets, own) if indices else (own, own)
        results = exchange.finish(buckets)
        if self.final_gradients and self.final_gradients.handle:
            self.final_gradients.handle.wait()  # This frees the call's name.
        self.final_gradients = None
        if decision.has_failed:
            return []
        if indices:
            check_summaries(highest, lowest, self.settings.name, self.settings.process_set)
        self.reductions, self.users, self.by_hand = earlier + 1, set(), not highest.passes
        reduced = [*results, *sorted(exchange.in_buckets)] if highest.has_graph else []
        differentiable = list(map(self.local_gradient, reduced))
        exchange.store(results)
        self.history.note_reduced(is_applied=False)
        # A late rank will get another rank's gradients, which no measurement describes.
        norms = exchange.norms if decision.sender is None else []
        self.measurements = measurements_of(norms, self.history.reduced)
        if indices and self.weight_check.take_part(highest, lowest):
            weights = [(self.table.names[index], self.parameters[index]) for index in indices]
            self.weight_check.compare_checksums(weights, highest, lowest, self.settings)
        if indices and decision.sender is not None:
            parameters = [self.parameters[index] for index in indices]
            roles = decision.sender == rank(), decision.phase == Phase.LATE
            self.final_gradients = FinalGradients(self.settings, parameters, *roles)
        return differentiable

    def local_gradient(self, index: int) -> LocalGradient:
        name, parameter = f"{self.settings.name}/{self.table.names[index]}", self.parameters[index]
        return LocalGradient(name, parameter, parameter.grad, self.averages)

    def close_final_gradients(self) -> None:
        if self.final_gradients:
            self.final_gradients.close()

    def needs_reduction(self, user: "GradientReducer") -> bool:
        if self.entry.passes or self.exchange.has_begun() or self.users is None:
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
                with torch.no_grad():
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
        if unfinished := [x.entry for x in sources if x.exchange.has_begun()]:
            run_reductions(unfinished, Phase.FAILED)  # The peers wait for the rest.
        for source in sources:
            source.note_use(self)
            if source is self or source.table.indices.keys() <= self.table.indices.keys():
                source.close_final_gradients()
                source.history.forget_passes()
                source.entry.passes = source.unapplied_passes = source.restored_passes = 0
                source.users, source.has_graph, source.is_reduced_twice = None, False, False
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
        self.history.reduced.update((x, stamp_of(self.parameters[x].grad)) for x in indices)
        if has_reduced and self.users is not None:
            self.users.add(CLIPPING)
