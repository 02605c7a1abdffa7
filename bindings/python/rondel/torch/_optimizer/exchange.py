"""One reduction of an optimizer's gradients, whichever of them each rank has.

Gradients are sent early, as backward produces them, and never in place: autograd may still read
that memory, or add to it. Then the ranks exchange flags that say what each has and has sent. From
those, all derive the same calls for whatever remains. Most CUDA gradients go by way of flat
buckets, and the others in calls of their own.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from rondel import _arrays
from rondel._core import RondelError
from rondel._process_set import ProcessSet
from rondel._reductions import Max, Sum
from rondel.torch._optimizer.bucket_plan import BucketPlan
from rondel.torch._optimizer.flat_bucket import Arrivals
from rondel.torch._optimizer.flat_exchange import FlatExchange, Sent, is_view_of_more
from rondel.torch._optimizer.history import History, Origin
from rondel.torch._optimizer.settings import Settings
from rondel.torch._replicas import checksum, same_on_all_ranks
from rondel.torch._sparse import sparse_allreduce_async, sparse_of
from rondel.torch._streams import current_stream, use_on_current_stream


class Summary(NamedTuple):
    """An optimizer's state on one rank. All learn the highest and the lowest of each field."""

    reductions: int  # since the gradients were last used or cleared
    passes: int  # since the last reduction
    updates: int
    checks_replicas: int  # an Urgency
    checksums_started: int
    checksums_arrived: int
    has_graph: int
    is_edited: int  # The gradients were changed before they were reduced.
    adds_to_reduced: int
    origin: int
    plan: int = 0  # Exchange fills these two in.
    needs_plan: int = 0


def check_summaries(highest: Summary, lowest: Summary, name: str, members: ProcessSet) -> None:
    """Raise on all ranks if the reduced gradients would not be those of one process."""
    size = members.size() or 1
    if highest.reductions != lowest.reductions:
        raise RondelError(
            f"ranks have reduced gradients from {1 + lowest.reductions} to "
            f"{1 + highest.reductions} times since the optimizer's last step() or zero_grad(): "
            "all must call backward() as often"
        )
    if highest.origin != lowest.origin or highest.origin == Origin.ANOTHER_RANK:
        raise RondelError(
            "the optimizer was saved between the backward passes of a step, with only one rank's "
            "gradients: let each rank load what it saved itself, call the optimizer's "
            "synchronize() on all ranks before saving, or drop those passes with its zero_grad()"
        )
    if highest.is_edited and size > 1:
        raise RondelError(
            "gradients were changed, as by clipping, while they were still each rank's own, after "
            "fewer passes than backward_passes_per_step or an edit of param_groups: to change the "
            "reduced ones, call the optimizer's synchronize() first"
        )
    if highest.adds_to_reduced and count_active_ranks(name, members) < size:
        raise RondelError(
            "a rank has joined, so each further backward() of a step would shrink the gradients "
            "of those before it: set backward_passes_per_step, or pass op=AverageActive"
        )


def count_active_ranks(name: str, members: ProcessSet) -> int:
    one = np.ones(1, np.int64)
    return int(_arrays.collectives.allreduce_(one, None, name, Sum, process_set=members)[0])


@dataclass(eq=False)
class Bucket:
    """Parameters whose gradients are sent early in one call."""

    name: str
    is_group: bool  # The user has chosen its members.
    indices: list[int] = field(default_factory=list)


# A parameter has four flags: whether its gradient is dense, its sparse dimensions, how it was
# Sent, and whether it has changed since it was sent or last reduced. The ranks take their maximum.
Flags: TypeAlias = Sequence[int]
NO_FLAGS = (0, 0, 0, 0)
ALONE = int(Sent.ALONE)  # A plain integer is quicker to look up and to convert.


def no_entries(parameter: Tensor, sparse_dims: int) -> Tensor:
    indices = parameter.new_empty((sparse_dims, 0), dtype=torch.int64)
    values = parameter.new_empty((0, *parameter.shape[sparse_dims:]))
    return sparse_of(indices, values, parameter.shape)


def set_gradient(parameter: Tensor, result: Tensor) -> None:
    if is_view_of_more(old := parameter.grad):
        old.copy_(result)
    else:
        parameter.grad = result


class Exchange:
    def __init__(self, settings: Settings, history: History, plan: BucketPlan) -> None:
        self.settings = settings
        self.history = history
        self.parameters = history.parameters
        self.names = plan.names
        self.flat = FlatExchange(settings, plan)
        self.in_buckets: set[int] = set()  # The flat buckets have the results for these.
        self.calls: dict[Bucket, Callable[[], list[Tensor]]] = {}
        self.sent: dict[int, tuple[Tensor, int]] = {}  # a gradient, and its version then
        self.arrived: dict[Bucket, set[int]] = {}
        self.streams: dict[Bucket, Arrivals] = {}  # of a group's CUDA gradients
        self.flags: dict[int, Flags] = {}
        self.norms: list[tuple[Tensor, list[int]]] = []  # a call's rondel_norm, and its indices

    def send_if_ready(self, bucket: Bucket, index: int) -> None:
        """Send the bucket if this was the last of its gradients."""
        gradient = self.parameters[index].grad
        if gradient is None or bucket in self.calls:
            return
        if gradient.is_cuda and self._is_for_flat(bucket, gradient) and self.flat.take(index):
            return
        if len(bucket.indices) == 1 and not gradient.is_sparse:  # This is the usual case.
            self.calls[bucket] = self.settings.start(bucket.name, [gradient])
            self.sent[index] = gradient, gradient._version
        elif self._is_dense(gradient):
            arrived = self.arrived.setdefault(bucket, set())
            arrived.add(index)
            if gradient.is_cuda:
                gpu = gradient.get_device()
                self.streams.setdefault(bucket, Arrivals(gpu)).add(index, current_stream(gpu))
            if len(arrived) == len(bucket.indices):
                if streams := self.streams.get(bucket):
                    streams.wait()
                self.calls[bucket] = self._start(bucket)
                for member in bucket.indices:
                    if (gradient := self.parameters[member].grad) is not None:
                        self.sent[member] = gradient, gradient._version

    def names_sent(self) -> list[str]:
        own = [f"{self.settings.name}/{bucket.name}" for bucket in self.calls]
        return own + self.flat.names_sent()

    def has_begun(self) -> bool:
        """Whether a gradient has been sent, or waits in a flat bucket for others."""
        return bool(self.calls or self.flat.taken)

    def compare(self, buckets: dict[int, Bucket], own: Summary) -> tuple[Summary, Summary]:
        """Exchange the flags, and return the highest and the lowest of the ranks' summaries."""
        indices, plan = list(buckets), self.flat.plan
        if self.settings.uses_buckets and torch.cuda.is_initialized():
            ungrouped = [index for index in indices if not buckets[index].is_group]
            needs_plan = plan.is_outdated(ungrouped, self.settings.sparse_as_dense)
            own = own._replace(plan=plan.id, needs_plan=needs_plan)
        flags = (self._flags_of(index, own.passes) for index in indices)
        numbers = np.fromiter(chain(*flags, own, (-x for x in own)), np.int64)
        settings = self.settings
        _arrays.collectives.allreduce_(
            numbers, None, settings.name, Max, process_set=settings.process_set
        )
        rows, summaries = numbers[: -2 * len(own)], numbers[-2 * len(own) :].tolist()
        self.flags = dict(zip(indices, rows.reshape(len(indices), -1).tolist(), strict=True))
        highest = Summary(*summaries[: len(own)])
        lowest = Summary(*(-x for x in summaries[len(own) :]))
        if plan.buckets:
            plan.note_use({index for index, flags in self.flags.items() if flags[0]})
        if highest.needs_plan or highest.plan != lowest.plan:
            self._renew_plan(buckets, highest.plan)
        return highest, lowest

    def finish(self, buckets: dict[int, Bucket]) -> dict[int, Tensor]:
        """Return the results by index, except for flat buckets and where nothing is reduced."""
        unchanged = []
        for index, (dense, sparse_dims, sent, changed) in self.flags.items():
            if sent == ALONE and buckets[index] not in self.calls:
                self.calls[buckets[index]] = self._start(buckets[index])
            elif (dense or sparse_dims) and not (sent or changed):
                unchanged.append(index)
        for index in self._already_reduced(unchanged):
            del self.flags[index]
        if self.flat.plan.buckets:
            self._finish_flat()
        early: dict[int, Tensor] = {}
        for bucket, wait in self.calls.items():
            early.update(zip(bucket.indices, wait(), strict=True))
        results, rest = {}, {}
        for index, (dense, sparse_dims, _, changed) in self.flags.items():
            if dense and not changed and index in early:
                results[index] = early[index]
            elif dense:
                rest[index] = self.settings.start(self.names[index], [self._dense_gradient(index)])
            elif sparse_dims:
                rest[index] = self._start_sparse(index, sparse_dims)
        for index, wait in rest.items():
            (results[index],) = wait()
        if self.settings.norms:
            self._take_norms(rest)
        if torch.cuda.is_initialized():
            # The current stream follows all reads of the old gradients, but theirs may not.
            others = self.flat.from_other_streams(self.in_buckets)
            use_on_current_stream(self.parameters[index].grad for index in (*results, *others))
        return results

    def store(self, results: dict[int, Tensor]) -> None:
        for index, result in results.items():
            set_gradient(self.parameters[index], result)
        self.flat.store(self.in_buckets)

    def _take_norms(self, resent: Collection[int]) -> None:
        """Keep the norms of the calls whose results all become gradients."""
        dense = {index for index, flags in self.flags.items() if flags[0]}
        early = dense.difference(resent)
        calls = {x.name: x.indices for x in self.calls if early.issuperset(x.indices)}
        calls |= {self.names[index]: [index] for index in resent if index in dense}
        calls |= {x.name: list(x.views) for x in self.flat.calls if self.in_buckets >= set(x.views)}
        norms, self.settings.norms = self.settings.norms, {}
        self.norms = [(norms[name], calls[name]) for name in sorted(calls) if name in norms]
        use_on_current_stream(norms.values())

    def _is_for_flat(self, bucket: Bucket, gradient: Tensor) -> bool:
        return self.settings.uses_buckets and not bucket.is_group and self._is_dense(gradient)

    def _renew_plan(self, buckets: dict[int, Bucket], last_id: int) -> None:
        used = {}
        for index, (dense, sparse_dims, sent, _) in self.flags.items():
            used[index] = bool(dense) and not buckets[index].is_group
            if sent in (Sent.IN_BUCKET, Sent.BEFORE_A_CHANGE):
                self.flags[index] = dense, sparse_dims, Sent.NOT, True
        self.flat.renew_plan(used, last_id)

    def _finish_flat(self) -> None:
        """Move the gradients that flat buckets carry from `flags` to `in_buckets`."""
        states = {}
        for index in self.flat.plan.bucket_at:
            dense, _, sent, _ = self.flags.get(index, NO_FLAGS)
            if sent != ALONE and (dense or sent):
                states[index] = sent
                if dense:
                    self.in_buckets.add(index)
                    del self.flags[index]
        self.flat.send_rest(states)
        self.flat.wait()

    def _is_dense(self, gradient: Tensor) -> bool:
        return self.settings.sparse_as_dense or not gradient.is_sparse

    def _flags_of(self, index: int, passes: int) -> Flags:
        gradient, sent = self.parameters[index].grad, self.sent.get(index)
        dense = gradient is not None and self._is_dense(gradient)
        sparse_dims = 0 if dense or gradient is None else gradient.sparse_dim()
        if sent is None:
            changed = gradient is not None and not self.history.seems_reduced(index, not passes)
            return dense, sparse_dims, self.flat.state_of(index) if self.flat.calls else 0, changed
        return dense, sparse_dims, ALONE, gradient is not sent[0] or sent[0]._version != sent[1]

    def _already_reduced(self, indices: list[int]) -> list[int]:
        """Find the gradients that all ranks have alike. Stamps would miss writes to `.data`."""
        if not indices:
            return []
        gradients = (self.parameters[index].grad for index in indices)
        checksums = [-1 if x is None else checksum(x) for x in gradients]
        same = same_on_all_ranks(checksums, self.settings.name, self.settings.process_set)
        return [index for index, is_same in zip(indices, same, strict=True) if is_same]

    def _dense_gradient(self, index: int) -> Tensor:
        gradient = self.parameters[index].grad
        if gradient is None:
            return torch.zeros_like(self.parameters[index])
        return gradient.to_dense() if gradient.is_sparse else gradient

    def _start(self, bucket: Bucket) -> Callable[[], list[Tensor]]:
        return self.settings.start(bucket.name, list(map(self._dense_gradient, bucket.indices)))

    def _start_sparse(self, index: int, sparse_dims: int) -> Callable[[], list[Tensor]]:
        settings, parameter = self.settings, self.parameters[index]
        gradient = no_entries(parameter, sparse_dims) if parameter.grad is None else parameter.grad
        name = f"{settings.name}/{self.names[index]}"
        wait = sparse_allreduce_async(gradient, name, settings.op, settings.process_set)
        return lambda: [wait()]
