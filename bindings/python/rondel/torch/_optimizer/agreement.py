"""Agreeing on which optimizers reduce now.

A backward pass may reach different optimizers on each rank, and Python may have collected one on
only some. So every round begins with a roll call, and then all ranks serve each optimizer that
any has asked for, in the order of their making.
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

ROLL_CALL = "the optimizers' roll call"


class Moment(IntEnum):
    """Where a rank is when it answers."""

    IN_TIME = 0  # in backward() or synchronize(), so it has yet to clip
    LATE = 1  # in step()
    FAILED = 2  # in zero_grad(), after a pass that raised


class Answer(NamedTuple):
    """One rank's, with the optimizers as their numbers."""

    moment: int
    made: int
    seated: tuple[int, ...]
    alive: tuple[int, ...]
    wanted: tuple[int, ...]


class Round(NamedTuple):
    moment: Moment  # this rank's
    leader: int | None  # a rank that is in time, if there are late ones too
    has_failed: bool  # on any rank


class Holder(Protocol):
    def before_gradient(self, place: int) -> None: ...
    def on_gradient(self, place: int) -> None: ...
    def on_pass_end(self) -> bool: ...
    def finish_round(self, agreed: Round) -> list[LocalGradient]: ...
    def retire(self) -> None: ...


class Seat(BackwardWatcher):
    """An optimizer's place in the roll calls of its process set, which can outlive it."""

    serials: ClassVar = itertools.count()

    def __init__(self, passes_per_round: int) -> None:
        super().__init__()
        self.serial = next(self.serials)
        self.process_set = global_process_set
        self.roster: Roster | None = None  # until it is enrolled
        self.number = -1
        self.holder: Callable[[], Holder | None] = lambda: None
        self.passes_per_round = passes_per_round
        self.passes = 0  # since the last round
        self.unanswered: list[str] = []  # calls that a holder which has gone had begun

    def enrol(self, process_set: ProcessSet) -> None:
        self.process_set = process_set
        self.roster = rosters[tuple(process_set.ranks or ())]
        self.number = self.roster.enrol(self)

    def before_gradient(self, place: int) -> None:
        if holder := self.holder():
            holder.before_gradient(place)

    def on_gradient(self, place: int) -> None:
        if holder := self.holder():
            holder.on_gradient(place)

    @classmethod
    def on_pass_end(cls, reached: list[Self]) -> None:
        # In order, since a copy enrols here if nothing has used it before.
        due = [x for x in sorted(reached, key=lambda x: x.serial) if x.count_pass()]
        finish_rounds([x for x in due if x.is_seated()], Moment.IN_TIME)

    def count_pass(self) -> bool:
        """Gives whether a round is due."""
        self.passes += 1
        if holder := self.holder():
            return holder.on_pass_end()
        if not (self.roster and is_initialized() and self.process_set.included()):
            self.leave()
        return self.passes >= self.passes_per_round

    def is_seated(self) -> bool:
        return self.roster is not None and self.number in self.roster.seats

    def leave(self) -> None:
        self.stop()
        if self.roster:
            self.roster.seats.pop(self.number, None)


class Roster:
    def __init__(self) -> None:
        self.seats: weakref.WeakValueDictionary[int, Seat] = weakref.WeakValueDictionary()
        self.made = 0

    def enrol(self, seat: Seat) -> int:
        self.seats[self.made] = seat
        self.made += 1
        return self.made - 1

    def finish_rounds(self, due: list[Seat], moment: Moment) -> None:
        members, seats = due[0].process_set, dict(self.seats)
        holders = {number: x for number, seat in seats.items() if (x := seat.holder())}
        numbers = tuple(sorted(seat.number for seat in due))
        own = Answer(int(moment), self.made, tuple(seats), tuple(holders), numbers)
        answers = roll_call(own, members)
        wanted = {number for answer in answers.values() for number in answer.wanted}
        if gone := dropped(answers.values(), wanted):
            retire([seats[number] for number in gone if number in seats], members)
        at = {Moment(answer.moment): who for who, answer in answers.items()}
        leader = at.get(Moment.IN_TIME) if Moment.LATE in at else None
        agreed = Round(moment, leader, Moment.FAILED in at)
        serve_all([holders[number] for number in sorted(wanted - gone)], agreed, members)
        if agreed.has_failed and moment != Moment.FAILED:
            raise RondelError(
                f"backward() failed on rank {at[Moment.FAILED]}, which has dropped this step: "
                "all ranks must drop it, or their weights would differ"
            )


# By a set's ranks. Members match optimizers by the order in which they make them.
rosters: defaultdict[tuple[int, ...], Roster] = defaultdict(Roster)


def roll_call(own: Answer, members: ProcessSet) -> dict[int, Answer]:
    """By rank. Nearly always all answer alike, which two numbers can show."""
    extremes = np.array([hash(own), ~hash(own)], np.int64)
    _arrays.collectives.allreduce_(extremes, None, ROLL_CALL, Max, process_set=members)
    if extremes[0] == ~extremes[1]:
        return {rank(): own}
    return dict(allgather_object((rank(), own), f"{ROLL_CALL} in full", members))


def dropped(answers: Collection[Answer], wanted: set[int]) -> set[int]:
    """The optimizers that some rank lacks, but for those that it may be about to make."""
    made = min(answer.made for answer in answers)
    known = wanted.union(x for answer in answers for x in answer.seated if x < made)
    return {x for x in known if any(x not in answer.alive for answer in answers)}


def retire(seats: list[Seat], members: ProcessSet) -> None:
    """Gradients that other ranks have sent are answered with a barrier, which fails the call."""
    for seat in seats:
        if holder := seat.holder():
            holder.retire()
        seat.leave()
    own = {name for seat in seats for name in seat.unanswered}
    sent = set().union(*allgather_object(own, "the calls of dropped optimizers", members))
    for handle in [barrier_async(members, name=name) for name in sent - own]:
        with suppress(RondelError):
            handle.wait()


def serve_all(holders: list[Holder], agreed: Round, members: ProcessSet) -> None:
    """Even after an error, since some ranks may have sent gradients of those that follow."""
    errors, differentiable = [], []
    for holder in holders:
        try:
            with torch.no_grad():
                differentiable += holder.finish_round(agreed)
        except RondelError as error:
            errors.append(error)
    if differentiable:
        keep_graph(differentiable, members)
    if errors:
        raise errors[0]


def finish_rounds(due: Collection[Seat], moment: Moment) -> None:
    """Larger sets go first: a rank is likelier to have missed an optimizer that few have."""
    for ranks in sorted(rosters, key=lambda ranks: (-len(ranks), ranks)):
        if seats := [seat for seat in due if seat.roster is rosters[ranks]]:
            rosters[ranks].finish_rounds(seats, moment)
