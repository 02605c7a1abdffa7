"""When an optimizer's gradients are reduced, and in which buckets."""

import weakref
from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor

from rondel._gradient_options import Groups, group_numbers
from rondel._reductions import Average, AverageActive
from rondel.torch._backward import BackwardWatcher
from rondel.torch._exchange import Bucket, Exchange, Settings


class GradientReducer(BackwardWatcher):
    """A round ends with every `passes_per_round`-th backward pass, or when it is asked for."""

    # By a parameter's id. Of the optimizers that share one, the newest reduces its gradient.
    owners: ClassVar[weakref.WeakValueDictionary[int, "GradientReducer"]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self, settings: Settings, names: dict[int, str], groups: Groups) -> None:
        super().__init__()
        self.settings = settings
        self.given_names = names
        self.groups = groups
        self.parameters: list[Tensor] = []
        self.names: list[str] = []
        self.bucket_at: list[Bucket] = []
        self.exchange = Exchange(settings, self.parameters, self.names)
        self.passes_per_round = 1
        self.passes = 0  # since the last round
        self.rounds = 0  # since the gradients were last used or cleared
        self.synchronized = False  # by the user, and no gradient has arrived since

    def add(self, parameters: Iterable[Tensor]) -> None:
        if not self.settings.process_set.included():
            return
        first, added = len(self.parameters), list({id(x): x for x in parameters}.values())
        group_of = group_numbers(self.groups, added, id)
        buckets: dict[str, Bucket] = {}
        for place, parameter in enumerate(added, first):
            self.parameters.append(parameter)
            self.names.append(self.given_names.get(id(parameter), f"#{place}"))
            group = group_of.get(place - first)
            name = self.names[place] if group is None else f"#group{first + group}"
            self.bucket_at.append(buckets.setdefault(name, Bucket(name)))
            self.bucket_at[place].places.append(place)
            self.owners[id(parameter)] = self
            self.watch(parameter, place)

    def owns(self, place: int) -> bool:
        return self.owners.setdefault(id(self.parameters[place]), self) is self

    def on_gradient(self, place: int) -> None:
        self.synchronized = False
        if self.rounds and self.settings.op not in (Average, AverageActive):
            raise AssertionError(
                "backward() ran more than backward_passes_per_step times, which only an average "
                "allows: raise that, or call the optimizer's step() or zero_grad() in between"
            )
        if self.passes + 1 >= self.passes_per_round and self.owns(place):
            with torch.no_grad():
                self.exchange.offer(self.bucket_at[place], place)

    def on_pass_end(self) -> None:
        self.passes += 1
        if self.passes >= self.passes_per_round:
            self.finish_round()

    def finish_round(self, failed: bool = False) -> None:
        exchange, earlier_rounds = self.exchange, self.rounds
        self.exchange = Exchange(self.settings, self.parameters, self.names)
        self.passes = 0
        self.rounds += 1
        owned = {place: x for place, x in enumerate(self.bucket_at) if self.owns(place)}
        if owned:
            with torch.no_grad():
                exchange.finish(owned, earlier_rounds, failed)

    def synchronize(self) -> None:
        """This also serves gradients that were set by hand, and a rank that made no pass."""
        if self.passes or self.exchange.calls or not self.rounds:
            self.finish_round()
        self.rounds = 0
        self.synchronized = True

    def before_update(self, reduces: bool) -> None:
        if reduces and not self.synchronized:
            self.synchronize()
        self.rounds = 0
        self.synchronized = False

    def before_clearing(self) -> None:
        if self.exchange.calls:  # a pass has failed, and the peers wait for the rest
            self.finish_round(failed=True)
        self.passes = self.rounds = 0
        self.synchronized = False
