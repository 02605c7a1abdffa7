"""When an optimizer's gradients are reduced, and in which buckets."""

import itertools
import warnings
import weakref
from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor

from rondel._core import RondelError
from rondel._gradient_options import Groups, group_numbers
from rondel._placement import rank
from rondel._reductions import Average, AverageActive
from rondel.torch._exchange import Bucket, Exchange, Settings, Stamp, deliver
from rondel.torch._following import Outcome
from rondel.torch._roster import Moment, Round, Seat, finish_rounds

serials = itertools.count()


class GradientReducer:
    """A round ends with every `passes_per_round`-th backward pass, or when it is asked for."""

    everyone: ClassVar[weakref.WeakSet["GradientReducer"]] = weakref.WeakSet()
    # By a parameter's id. Of the optimizers that share one, the newest reduces its gradient.
    owners: ClassVar[weakref.WeakValueDictionary[int, "GradientReducer"]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(
        self, seat: Seat, settings: Settings, names: dict[int, str], groups: Groups
    ) -> None:
        self.seat = seat
        self.serial = next(serials)
        self.settings = settings
        self.given_names = names
        self.groups = groups
        self.parameters: list[Tensor] = []
        self.ids: set[int] = set()
        self.owns_all = True  # spares a look at `owners` for each parameter, several times a step
        self.names: list[str] = []
        self.bucket_at: list[Bucket] = []
        self.exchange = Exchange(settings, self.parameters, self.names)
        self.outcome: Outcome | None = None  # of the last round, if it had late ranks
        self.rounds = 0  # since the gradients were last used or cleared
        self.users: set[int] | None = None  # the serials that have used the last round, if valid
        self.stamps: list[Stamp] = []  # as left by a pass that only added, or by a round with none
        self.synchronized = False  # by the user, and no gradient has arrived since
        # With a callback, the cycle collector is sure to clear it before __del__() runs.
        seat.holder = weakref.ref(self, lambda _: None)
        self.everyone.add(self)

    def __del__(self) -> None:
        """The cycle collector runs at other times on other ranks, so there the seat must stay."""
        self.seat.unanswered = self.exchange.names_sent()
        if self.seat.holder() is self and not self.seat.unanswered:
            self.seat.leave()

    def retire(self) -> None:
        """Another rank has dropped its optimizer."""
        self.seat.unanswered = self.exchange.names_sent()
        self.exchange = Exchange(self.settings, self.parameters, self.names)
        self.everyone.discard(self)
        for parameter in self.parameters:
            if self.owners.get(id(parameter)) is self:
                del self.owners[id(parameter)]

    # ---- Parameters ----

    def add(self, parameters: Iterable[Tensor]) -> None:
        if not self.settings.process_set.included():
            return
        first, added = len(self.parameters), list({id(x): x for x in parameters}.values())
        group_of = group_numbers(self.groups, added, id)
        buckets: dict[str, Bucket] = {}
        for place, parameter in enumerate(added, first):
            self.parameters.append(parameter)
            self.ids.add(id(parameter))
            self.names.append(self.given_names.get(id(parameter), f"#{place}"))
            group = group_of.get(place - first)
            name = self.names[place] if group is None else f"#group{first + group}"
            self.bucket_at.append(buckets.setdefault(name, Bucket(name)))
            self.bucket_at[place].places.append(place)
            self.take_over(parameter)
            self.settings.adapter.expect(parameter)
            self.seat.watch(parameter, place)

    def take_over(self, parameter: Tensor) -> None:
        for other in self.everyone:
            other.owns_all &= other is self or id(parameter) not in other.ids
        self.owners[id(parameter)] = self

    def owner_of(self, parameter: Tensor) -> "GradientReducer":
        if self.owns_all:
            return self
        if (owner := self.owners.get(id(parameter))) is None:
            heirs = [x for x in self.everyone if id(parameter) in x.ids]
            owner = self.owners[id(parameter)] = max(heirs, key=lambda x: x.serial)
        return owner

    def sources(self) -> list["GradientReducer"]:
        """Those whose rounds give this optimizer its gradients."""
        if not self.seat.is_seated():
            raise RondelError(
                f"{self.settings.name} cannot be used, since another rank has dropped its own or "
                "never made it: ranks must make and keep their DistributedOptimizers alike"
            )
        if self.owns_all and self.parameters:
            return [self]
        return sorted(set(map(self.owner_of, self.parameters)), key=lambda x: x.serial)

    # ---- Rounds ----

    def on_gradient(self, place: int) -> None:
        self.synchronized = False
        self.close_outcome()
        if self.owner_of(self.parameters[place]) is not self:
            return
        if self.rounds and self.settings.op not in (Average, AverageActive):
            raise AssertionError(
                "backward() ran more than backward_passes_per_step times, which only an average "
                "allows: raise that, or call the optimizer's step() or zero_grad() in between"
            )
        if self.seat.passes + 1 < self.seat.passes_per_round:
            return
        if torch.is_grad_enabled():  # only under create_graph
            with torch.no_grad():
                self.exchange.offer(self.bucket_at[place], place)
        else:
            self.exchange.offer(self.bucket_at[place], place)

    def on_pass_end(self) -> None:
        self.stamp(self.seat.passes < self.seat.passes_per_round)

    def finish_round(self, agreed: Round) -> None:
        self.close_outcome()
        exchange, passes = self.exchange, self.seat.passes
        earlier_rounds = 0 if agreed.has_failed else self.rounds
        self.exchange = Exchange(self.settings, self.parameters, self.names)
        self.seat.passes = 0
        self.rounds, self.users = (0, None) if agreed.has_failed else (self.rounds + 1, set())
        owned = {
            place: self.bucket_at[place]
            for place, parameter in enumerate(self.parameters)
            if self.owns_all or self.owner_of(parameter) is self
        }
        results = exchange.finish(owned, earlier_rounds, passes) if owned else {}
        if self.outcome and self.outcome.handle:
            self.outcome.handle.wait()  # which frees its name
        self.outcome = None
        if agreed.has_failed:
            return
        for place, result in results.items():
            deliver(self.parameters[place], result)
        self.stamp(not exchange.most_passes)
        if owned and agreed.leader is not None:
            parameters = [self.parameters[place] for place in owned]
            roles = agreed.leader == rank(), agreed.moment == Moment.LATE
            self.outcome = Outcome(self.settings, parameters, *roles)

    def close_outcome(self) -> None:
        if self.outcome:
            self.outcome.close()

    def stamp(self, needed: bool) -> None:
        self.stamps = [Stamp(x.grad) for x in self.parameters] if needed else []

    def has_been_edited(self) -> bool:
        return not all(map(Stamp.fits, self.stamps, (x.grad for x in self.parameters)))

    def owes_round(self, user: "GradientReducer") -> bool:
        if self.seat.passes or self.exchange.calls or self.users is None:
            return True
        # After another optimizer's step, gradients may have been set by hand again.
        return user.serial in self.users or (bool(self.users) and self.has_been_edited())

    def note_use(self, user: "GradientReducer") -> None:
        self.rounds = 0
        if self.users is not None:
            self.users.add(user.serial)

    # ---- What the optimizer calls ----

    def catch_up(self, moment: Moment) -> None:
        """This also serves gradients that were set by hand, and a rank that made no pass."""
        owing = [x for x in self.sources() if x.owes_round(self)]
        if moment == Moment.LATE and any(x.seat.passes and x.has_been_edited() for x in owing):
            warnings.warn(
                "gradients were changed, as by clipping, after fewer passes than "
                "backward_passes_per_step, when they were still this rank's own: to change the "
                "reduced ones, call the optimizer's synchronize() first",
                stacklevel=2,
            )
        if owing:
            finish_rounds([x.seat for x in owing], moment)

    def synchronize(self) -> None:
        self.catch_up(Moment.IN_TIME)
        for source in self.sources():
            source.note_use(self)
        self.synchronized = True

    def before_update(self, reduces: bool) -> bool:
        """Gives False on a late rank, if the others have skipped this step."""
        if reduces and not self.synchronized:
            self.catch_up(Moment.LATE)
        self.synchronized = False
        steps = True
        for source in self.sources():
            source.note_use(self)
            if source.outcome:
                with torch.no_grad():
                    steps &= source.outcome.before_update()
        return steps

    def before_clearing(self) -> None:
        sources = self.sources()
        if unfinished := [x.seat for x in sources if x.exchange.calls]:
            finish_rounds(unfinished, Moment.FAILED)  # the peers wait for the rest
        for source in sources:
            source.note_use(self)
            if source.ids <= self.ids:
                source.close_outcome()
                source.seat.passes, source.users = 0, None
        self.synchronized = False
