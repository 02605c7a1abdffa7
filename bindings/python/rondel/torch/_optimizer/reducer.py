"""When an optimizer's gradients are reduced."""

import itertools
import weakref
from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor

from rondel._core import RondelError
from rondel._placement import is_initialized, rank
from rondel._reductions import Average, AverageActive
from rondel.torch._optimizer.agreement import Moment, Round, Seat, finish_rounds
from rondel.torch._optimizer.exchange import Exchange, Settings, Summary, check_summaries, deliver
from rondel.torch._optimizer.history import History, is_zero, stamp_of
from rondel.torch._optimizer.late_ranks import Outcome
from rondel.torch._optimizer.options import Options
from rondel.torch._optimizer.parameters import ParameterTable, parameters_of
from rondel.torch._optimizer.second_order import LocalGradient, has_graph
from rondel.torch._replicas import WeightCheck

serials = itertools.count()

CLIPPING = -1  # in place of a serial, among the users of a round


class GradientReducer:
    """A round ends with every `passes_per_round`-th backward pass, or when it is asked for.

    It takes part in rounds only once it has started. That of a copy starts with its first use, so
    that one rank alone may keep a copy or read a checkpoint.
    """

    everyone: ClassVar[weakref.WeakSet["GradientReducer"]] = weakref.WeakSet()
    # By a parameter's id. Of the optimizers that share one, the newest reduces its gradient.
    owners: ClassVar[weakref.WeakValueDictionary[int, "GradientReducer"]] = (
        weakref.WeakValueDictionary()
    )

    settings: Settings  # once it has started
    exchange: Exchange

    def __init__(self, optimizer: Any, options: Options) -> None:
        self.optimizer = weakref.ref(optimizer)
        self.options = options
        self.averages = options.op in (Average, AverageActive)
        self.seat = Seat(options.passes)
        self.serial = -1
        self.has_started = False
        self.is_alias = False  # of a shallow copy, which leaves the work to the original
        self.is_member = True  # of the process set
        self.table = ParameterTable(options)
        self.parameters = self.table.parameters
        self.owns_all = True  # spares a look at `owners` for each parameter, several times a step
        self.history = History(self.parameters)
        self.weight_check = WeightCheck(options.check_replicas)
        self.outcome: Outcome | None = None  # of the last round, if it had late ranks
        self.rounds = 0  # since the gradients were last used or cleared
        self.users: set[int] | None = None  # the serials that have used the last round, if valid
        self.unapplied_passes = 0  # since the gradients were last applied or cleared
        self.restored_passes = 0  # from a checkpoint, and not yet counted by the seat
        self.by_hand = False  # no rank had made a pass for the last round
        self.has_graph = False  # a pass since the last round has run with create_graph
        self.adds_to_result = False  # the gradient about to arrive joins one that was reduced
        self.is_reduced_twice = False  # which is harmless if it is cleared before the update
        self.synchronized = False  # by the user, and no gradient has arrived since
        # With a callback, the cycle collector is sure to clear it before __del__() runs.
        self.seat.holder = weakref.ref(self, lambda _: None)
        self.everyone.add(self)

    def start(self) -> None:
        if self.has_started:
            return
        options, process_set = self.options, self.options.process_set()
        self.seat.enrol(process_set)
        self.serial, self.has_started, self.owns_all = next(serials), True, True
        self.settings = Settings(
            f"optimizer{self.seat.number}", options.compression, options.op, options.scales,
            options.sparse_as_dense, process_set,
        )  # fmt: skip
        self.exchange = Exchange(self.settings, self.history, self.table.names)
        if not process_set.included():
            self.is_member = False
            self.seat.stop()
            self.parameters.clear()
            self.table.places.clear()
            self.history.forget_passes()
        self.take_over(self.table.places.values())

    def __del__(self) -> None:
        """The cycle collector runs at other times on other ranks, so there the seat must stay."""
        self.seat.unanswered = self.exchange.names_sent() if self.has_started else []
        if not self.has_started or (self.seat.holder() is self and not self.seat.unanswered):
            self.seat.leave()

    def retire(self) -> None:
        """Another rank has dropped its optimizer."""
        self.seat.unanswered = self.exchange.names_sent()
        self.exchange = Exchange(self.settings, self.history, self.table.names)
        self.everyone.discard(self)
        for parameter in self.parameters:
            self.disown(parameter)

    # ---- Parameters ----

    def refresh(self) -> range:
        """Notice changes to param_groups, and give the places that are new."""
        if not self.is_member or (self.has_started and not self.seat.is_seated()):
            return range(0)
        added = self.table.update(parameters_of(self.optimizer()))
        if added:
            self.watch(added)
            self.weight_check.is_requested = True
        if added and self.has_started:
            self.take_over(added)
            self.users, self.synchronized = None, False  # they may have gradients already
        return added

    def watch(self, places: Iterable[int]) -> None:
        if self.has_started and not self.seat.is_seated():
            return
        before_too = self.seat.passes_per_round > 1 or not self.averages
        for place in places:
            self.seat.watch(self.parameters[place], place, before_too)

    def set_passes_per_round(self, passes: int) -> None:
        before, self.seat.passes_per_round = self.seat.passes_per_round, passes
        if before == 1 and passes > 1:
            self.watch(self.table.places.values())

    def take_over(self, places: Iterable[int]) -> None:
        others = [x for x in self.everyone if x is not self]
        for parameter in (self.parameters[place] for place in places):
            for other in others:
                other.owns_all &= id(parameter) not in other.table.places
            self.owners[id(parameter)] = self
            if not torch.nn.parameter.is_lazy(parameter):
                self.settings.adapter.expect(parameter)

    def disown(self, parameter: Tensor) -> None:
        if self.owners.get(id(parameter)) is self:
            del self.owners[id(parameter)]

    def owner_of(self, parameter: Tensor) -> "GradientReducer":
        if self.owns_all:
            return self
        if (owner := self.owners.get(id(parameter))) is None:
            heirs = [x for x in self.everyone if x.has_started and id(parameter) in x.table.places]
            owner = self.owners[id(parameter)] = max(heirs, key=lambda x: x.serial, default=self)
        return owner

    def owned_places(self) -> list[int]:
        places = self.table.places.values()
        if self.owns_all:
            return list(places)
        return [place for place in places if self.owner_of(self.parameters[place]) is self]

    def sources(self) -> list["GradientReducer"]:
        """Those whose rounds give this optimizer its gradients."""
        self.start()
        if not self.seat.is_seated():
            raise RondelError(
                f"{self.settings.name} cannot be used, since another rank has dropped its own or "
                "never made it: ranks must make and keep their DistributedOptimizers alike"
            )
        if self.owns_all:
            return [self] if self.table.places else []
        owners = {self.owner_of(self.parameters[place]) for place in self.table.places.values()}
        return sorted(owners, key=lambda x: x.serial)

    def start_if_needed(self) -> bool:
        """Its parameters have gradients, which a rival may reduce. Gives whether it reduces."""
        if not self.has_started and is_initialized():
            # An older one may be garbage, which only some ranks have collected.
            rivals = [x for x in self.everyone if self.is_alias or x.seat.serial > self.seat.serial]
            running = [x.table.places for x in rivals if x.has_started]
            if set(self.table.places).difference(*running):
                self.start()
        return self.has_started and self.is_member

    # ---- Backward passes ----

    def before_gradient(self, place: int) -> None:
        history = self.history
        history.was_edited |= history.is_edited(place)
        if not self.averages:
            gradient = self.parameters[place].grad
            self.adds_to_result = history.is_as_reduced(place) and not is_zero(gradient)

    def on_gradient(self, place: int) -> None:
        self.synchronized = False
        self.history.accumulated.pop(place, None)
        creates_graph = torch.is_grad_enabled()
        self.has_graph |= creates_graph
        if self.outcome:
            self.outcome.close()
        if not self.has_started or self.owner_of(self.parameters[place]) is not self:
            return
        if not self.averages:
            self.is_reduced_twice |= self.adds_to_result
            if self.rounds:
                raise AssertionError(
                    "backward() ran more than backward_passes_per_step times, which only an "
                    "average allows: raise that, or call the optimizer's zero_grad() in between"
                )
        if self.seat.passes + 1 < self.seat.passes_per_round:
            return
        if creates_graph:
            with torch.no_grad():
                self.exchange.offer(self.table.bucket_at[place], place)
        else:
            self.exchange.offer(self.table.bucket_at[place], place)

    def on_pass_end(self) -> bool:
        """Gives whether a round is due. With a graph it is, since the gradients will be read."""
        seat = self.seat
        if not self.start_if_needed():
            seat.passes = 0
            return False
        if self.restored_passes and self.history.has_restored():
            seat.passes += self.restored_passes
            self.unapplied_passes += self.restored_passes
        self.unapplied_passes += 1
        self.restored_passes = 0
        if seat.passes >= seat.passes_per_round or (self.has_graph and self.averages):
            return True
        self.history.note_accumulated()
        return False

    # ---- Rounds ----

    def summary(self, agreed: Round) -> Summary:
        history, passes = self.history, self.seat.passes
        rounds = 0 if agreed.has_failed else self.rounds
        shrinks = rounds > 0 and self.options.op == Average
        return Summary(
            rounds,
            passes,
            self.weight_check.updates,
            self.weight_check.is_due(),
            self.has_graph if passes else any(has_graph(x.grad) for x in self.parameters),
            history.was_edited or (agreed.moment == Moment.LATE and history.is_any_edited()),
            shrinks and passes > 0 and any(map(history.is_reduced_tensor, history.reduced)),
            history.origin(),
        )

    def finish_round(self, agreed: Round) -> list[LocalGradient]:
        """Gives this rank's own gradients, if the reduced ones are to have a graph."""
        self.close_outcome()
        self.refresh()
        exchange, own, places = self.exchange, self.summary(agreed), self.owned_places()
        self.exchange = Exchange(self.settings, self.history, self.table.names)
        self.seat.passes, self.has_graph, self.users = 0, False, None
        earlier_rounds, self.rounds = self.rounds, 0
        highest, lowest = exchange.compare(places, own) if places else (own, own)
        results = exchange.finish({place: self.table.bucket_at[place] for place in places})
        if self.outcome and self.outcome.handle:
            self.outcome.handle.wait()  # which frees its name
        self.outcome = None
        if agreed.has_failed:
            return []
        if places:
            check_summaries(highest, lowest, self.settings.name, self.settings.process_set)
        self.rounds, self.users, self.by_hand = earlier_rounds + 1, set(), not highest.passes
        differentiable = list(map(self.local_gradient, results)) if highest.has_graph else []
        for place, result in results.items():
            deliver(self.parameters[place], result)
        self.history.note_reduced(is_applied=False)
        if places:
            self.check_weights(places, highest, lowest)
        if places and agreed.leader is not None:
            parameters = [self.parameters[place] for place in places]
            roles = agreed.leader == rank(), agreed.moment == Moment.LATE
            self.outcome = Outcome(self.settings, parameters, *roles)
        return differentiable

    def local_gradient(self, place: int) -> LocalGradient:
        name, parameter = f"{self.settings.name}/{self.table.names[place]}", self.parameters[place]
        return LocalGradient(name, parameter, parameter.grad, self.averages)

    def check_weights(self, places: list[int], highest: Summary, lowest: Summary) -> None:
        """Also when some rank has missed a step, as after a join."""
        check = self.weight_check
        check.updates = highest.updates
        if highest.checks_replicas or highest.updates != lowest.updates:
            weights = [(self.table.names[place], self.parameters[place]) for place in places]
            check.compare_checksums(weights, self.settings.name, self.settings.process_set)

    def close_outcome(self) -> None:
        if self.outcome:
            self.outcome.close()

    def owes_round(self, user: "GradientReducer") -> bool:
        if self.seat.passes or self.exchange.calls or self.users is None:
            return True
        if user.serial in self.users:
            return True
        # After clipping or another optimizer's step, gradients may have been set by hand again.
        may_be_new = self.by_hand and bool(self.users)
        return may_be_new and not all(map(self.history.is_as_reduced, self.table.places.values()))

    def note_use(self, user: "GradientReducer") -> None:
        self.rounds = 0
        if self.users is not None:
            self.users.add(user.serial)

    # ---- What the optimizer calls ----

    def catch_up(self, moment: Moment) -> None:
        """This also serves gradients that were set by hand, and a rank that made no pass."""
        if owing := [x.seat for x in self.sources() if x.owes_round(self)]:
            finish_rounds(owing, moment)

    def synchronize(self) -> None:
        self.refresh()
        self.catch_up(Moment.IN_TIME)
        for source in self.sources():
            source.note_use(self)
        self.synchronized = True

    def before_update(self, reduces: bool) -> bool:
        """Gives False on a late rank, if the others have skipped this step."""
        for gradient in (self.parameters[place].grad for place in self.refresh()):
            # No hook has seen it arrive, so only its version tells of a change in place.
            self.history.was_edited |= gradient is not None and gradient._version > 0
        if any(x.is_reduced_twice for x in self.sources()):
            raise AssertionError(
                "backward() has added to the gradients of an earlier step, and so reduced them "
                "twice, which only an average allows: call the optimizer's zero_grad() in between"
            )
        if reduces and not self.synchronized:
            self.catch_up(Moment.LATE)
        self.synchronized = False
        steps, sources = True, self.sources()
        for source in sources:
            source.note_use(self)
            if source.outcome:
                with torch.no_grad():
                    steps &= source.outcome.before_update()
        for source in sources:
            if steps and self.options.check_replicas and source.weight_check.suspects:
                source.weight_check.before_update(source.settings.name, source.settings.process_set)
        return steps

    def after_update(self) -> None:
        for source in self.sources():
            source.weight_check.updates += 1
            source.unapplied_passes = source.restored_passes = 0
            if not source.seat.passes:  # which skip_synchronize() may have left
                source.history.note_reduced(is_applied=True)
        # Only here have all ranks noticed, and none has a gradient of these on its way.
        while self.table.unlisted:
            place = self.table.unlisted.pop()
            self.seat.unwatch(place)
            self.disown(self.parameters[place])
            self.table.vacate(place)

    def before_clearing(self) -> None:
        self.refresh()
        sources = self.sources()
        if unfinished := [x.seat for x in sources if x.exchange.calls]:
            finish_rounds(unfinished, Moment.FAILED)  # the peers wait for the rest
        for source in sources:
            source.note_use(self)
            if source is self or source.table.places.keys() <= self.table.places.keys():
                source.close_outcome()
                source.history.forget_passes()
                source.seat.passes = source.unapplied_passes = source.restored_passes = 0
                source.users, source.has_graph, source.is_reduced_twice = None, False, False
        self.synchronized = False

    # ---- Clipping ----

    def is_ready_to_clip(self) -> bool:
        """The usual case, which needs no look at the gradients."""
        return self.synchronized or (self.users == set() and not self.seat.passes)

    def has_local_gradients(self, places: list[int]) -> bool:
        present = [place for place in places if self.parameters[place].grad is not None]
        if not (present and self.start_if_needed()):
            return False
        owned = [place for place in present if self.owner_of(self.parameters[place]) is self]
        return not all(map(self.history.is_as_reduced, owned))

    def after_clipping(self, places: list[int], has_reduced: bool) -> None:
        self.history.reduced.update((x, stamp_of(self.parameters[x].grad)) for x in places)
        if has_reduced and self.users is not None:
            self.users.add(CLIPPING)
