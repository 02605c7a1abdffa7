"""The reductions of an optimizer's gradients, whichever of them each rank has.

After a pass, the ranks exchange flags that say which gradients each has. From those, all derive the
same calls for whatever has not been sent during the pass.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rondel import _arrays, _core
from rondel._core import DENSE, STALE, Handle, RondelError
from rondel._process_set import ProcessSet
from rondel._reductions import Max, Sum
from rondel.torch._optimizer.backward_hooks import BackwardWatcher
from rondel.torch._optimizer.bucket_plan import BucketPlan
from rondel.torch._optimizer.buckets import Bucket, FlatBucket, set_gradient
from rondel.torch._optimizer.history import History, Origin
from rondel.torch._optimizer.parameters import gradient_dtype
from rondel.torch._replicas import checksum, same_on_all_ranks
from rondel.torch._residuals import clear_after_overflow
from rondel.torch._sparse import sparse_allreduce_async, sparse_of
from rondel.torch._streams import use_on_current_stream


class Summary(NamedTuple):
    """An optimizer's state on one rank. All learn the highest and the lowest of each field."""

    rank_in_time: int  # These two are the rank if it is in that Phase, and otherwise -1.
    rank_that_failed: int
    is_late: int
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
    plan: int
    has_idlers: int


def check_no_pass_has_failed(highest: Summary) -> None:
    if highest.rank_that_failed >= 0:
        raise RondelError(
            f"backward() failed on rank {highest.rank_that_failed}, which has dropped this step: "
            "all ranks must drop it, or their weights would differ"
        )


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


def no_entries(parameter: Tensor, sparse_dims: int) -> Tensor:
    indices = parameter.new_empty((sparse_dims, 0), dtype=torch.int64)
    values = parameter.new_empty(
        (0, *parameter.shape[sparse_dims:]), dtype=gradient_dtype(parameter)
    )
    return sparse_of(indices, values, parameter.shape)


class Exchange:
    def __init__(self, plan: BucketPlan, history: History, watcher: BackwardWatcher) -> None:
        self.settings = plan.settings
        self.parameters = plan.parameters
        self.plan = plan
        self.history = history
        self.watcher = watcher
        self.has_begun = False  # A pass is under way, after which the peers expect a reduction.
        self.status: Handle[list[np.ndarray]] | None = None  # the call with the flags
        # These are the ranks' highest flags, as scan.c defines them.
        self.forms = self.changes = self.misfits = np.zeros(0, np.uint8)

    # ---- During the pass ----

    def begin(self) -> None:
        if not self.has_begun:
            self.has_begun = True
            for bucket in self.plan.overlapping:
                bucket.expect_gradients()

    def send_early(self, bucket: Bucket) -> None:
        if not bucket.call:
            if bucket.gpu is not None:
                self.watcher.follow_streams(bucket.gpu)
            bucket.fill(None)
            bucket.start()

    # ---- Reconciling ----

    def propose(self, own: Summary) -> None:
        """Start the exchange of flags, which asks all ranks for a reduction."""
        rows = _core.scan_gradients(self.parameters, self.plan.slots, self.watcher.arrived)
        forms, changes, _ = flags = np.frombuffer(rows, np.uint8).reshape(3, -1)
        for index in np.flatnonzero((forms > 0) & (changes == 0)).tolist():
            changes[index] = not self.history.seems_reduced(index, not own.passes)
        if self.settings.sparse_as_dense:
            forms[forms > 0] = DENSE
        numbers = np.array([*own, *(-x for x in own)], np.int64)
        self.status = _arrays.collectives.grouped_allreduce_async_(
            [numbers, flags], None, self.settings.name, Max, process_set=self.settings.process_set
        )

    def optional_calls(self) -> dict[str, tuple[int, bool]]:
        calls = {x.name: (self.plan.id, x.call is not None) for x in self.plan.overlapping}
        return calls | {self.settings.name: (0, self.status is not None)}

    def catch_up(self, needed: set[str], uncommon: set[str]) -> None:
        """Send what other ranks have sent early, unless they have followed another plan."""
        for bucket in self.plan.overlapping:
            if bucket.name in uncommon:
                bucket.discard()
            elif bucket.name in needed:
                self.send_early(bucket)

    def summaries(self) -> tuple[Summary, Summary]:
        """Wait for the flags, and return the highest and the lowest of the ranks' summaries."""
        assert self.status
        numbers, (self.forms, self.changes, self.misfits) = self.status.wait()
        highest, negated = numbers.reshape(2, -1)
        return Summary(*highest.tolist()), Summary(*(-negated).tolist())

    # ---- Reducing ----

    def choose(self, indices: list[int], highest: Summary, lowest: Summary) -> np.ndarray:
        """Return whether each gradient is to be reduced, and see that the plan has the dense ones.

        Only the parameters at `indices` count. The flags cover all, since ranks agree on the owners
        of shared parameters only after they have reconciled.
        """
        owned = np.zeros(len(self.forms), bool)
        owned[indices] = True
        plan, chosen = self.plan, owned & (self.forms > 0)
        used = chosen & (self.forms == DENSE)
        plan.note_use(used)
        chosen[self._already_reduced(np.flatnonzero(chosen & (self.changes == 0)))] = False
        is_outdated = highest.has_idlers or highest.plan != lowest.plan
        if is_outdated or self.misfits[owned].any() or not plan.has_all(used & chosen):
            self._discard_calls()
            self.watcher.slots = {}
            plan.renew(indices, used, list(self.watcher.arrived), highest.plan)
        return chosen

    def reduce(self, chosen: np.ndarray) -> list[tuple[Tensor, list[int]]]:
        """Reduce these gradients. Return each rondel_norm that was measured, with its indices."""
        wanted = chosen & (self.forms == DENSE)
        buckets = self._send_rest(wanted)
        sparse = {x: self._start_sparse(x) for x in np.flatnonzero(chosen & ~wanted).tolist()}
        for bucket in buckets:
            bucket.wait()
        results = {index: wait() for index, wait in sparse.items()}
        if self.settings.has_feedback:
            self._check_residuals(buckets, list(results.values()))
        if torch.cuda.is_initialized():
            self._keep_old_gradients(buckets, list(sparse))
        for bucket in buckets:
            bucket.store(wanted)
        for index, result in results.items():
            set_gradient(self.parameters[index], result)
        norms = [x.extras.norm for x in buckets]
        if self.settings.needs_norm:
            use_on_current_stream(norms)
        pairs = ((norm, x.indices) for norm, x in zip(norms, buckets, strict=True))
        return [(norm, x.tolist()) for norm, x in pairs if norm is not None and wanted[x].all()]

    def end(self) -> None:
        """Get ready for the next reduction, however this one has gone."""
        status, self.status, self.has_begun = self.status, None, False
        if status:
            with suppress(RondelError, ValueError):
                status.wait()
        self._discard_calls()
        self.watcher.forget_gradients()

    def clear_residuals(self) -> None:
        """A bucket with a call is left alone, since the engine may be writing its residual."""
        for bucket in (x for x in self.plan.buckets if not x.call):
            bucket.clear_residual()

    def _discard_calls(self) -> None:
        for bucket in self.plan.buckets:
            bucket.missing.clear()
            bucket.discard()

    def _send_rest(self, wanted: np.ndarray) -> list[Bucket]:
        """Return the buckets that have wanted gradients, each with a call that is up to date."""
        buckets = [x for x in self.plan.buckets if wanted[x.indices].any()]
        if (stale := self.changes == STALE).any():
            for bucket in (x for x in buckets if stale[x.indices].any()):
                bucket.resends += 1
                bucket.discard()
        unsent = [x for x in buckets if not x.call]
        # One parameter may have been given another's gradient, which a start would overwrite.
        for bucket in unsent:
            bucket.fill(wanted)
        for bucket in unsent:
            bucket.start()
        return buckets

    def _check_residuals(self, buckets: list[Bucket], sparse: list[Tensor]) -> None:
        residuals = [x for bucket in self.plan.buckets if (x := bucket.extras.residual) is not None]
        results = [x.result for x in buckets if x.result is not None]
        clear_after_overflow(residuals, results + sparse)

    def _keep_old_gradients(self, buckets: list[Bucket], sparse: list[int]) -> None:
        """The current stream follows all reads of the old gradients, but their own may not."""
        indices, has_one_stream = sparse, self.watcher.has_only_current_streams()
        for bucket in buckets:
            is_known = isinstance(bucket, FlatBucket) and self.has_begun and not bucket.missing
            if bucket.gpu is not None and not (is_known and has_one_stream):
                indices += bucket.indices.tolist()
        use_on_current_stream(self.parameters[index].grad for index in indices)

    def _already_reduced(self, indices: np.ndarray) -> np.ndarray:
        """Find the gradients that all ranks have alike. Stamps would miss writes to `.data`."""
        if not indices.size:
            return indices
        gradients = (self.parameters[index].grad for index in indices)
        checksums = [-1 if x is None else checksum(x) for x in gradients]
        return indices[same_on_all_ranks(checksums, self.settings.name, self.settings.process_set)]

    def _start_sparse(self, index: int) -> Callable[[], Tensor]:
        settings, parameter = self.settings, self.parameters[index]
        if (gradient := parameter.grad) is None:
            gradient = no_entries(parameter, int(self.forms[index]) - 1)
        name = f"{settings.name}/{self.plan.table.names[index]}"
        return sparse_allreduce_async(gradient, name, settings.op, settings.process_set)
