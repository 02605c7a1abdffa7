"""The arguments of DistributedOptimizer, in a form that can be copied and pickled."""

from dataclasses import dataclass, replace

from torch import Tensor

from rondel import _set_registry
from rondel._gradient_options import Groups
from rondel._placement import size
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Compressor


@dataclass(frozen=True)
class Options:
    named_parameters: list[tuple[str, Tensor]]
    compression: Compressor
    passes: int
    op: int
    scales: tuple[float, float]
    groups: Groups
    sparse_as_dense: bool
    ranks: list[int] | None  # The process set's ranks, or None for the whole job.
    check_replicas: bool
    max_grad_norm: float | None = None

    def only_for(self, parameters: list[Tensor]) -> "Options":
        """Return a copy that refers to no other parameters than these."""
        ids, groups = set(map(id, parameters)), self.groups
        if not isinstance(groups, int):
            groups = [[x for x in group if id(x) in ids] for group in groups]
        named = [pair for pair in self.named_parameters if id(pair[1]) in ids]
        return replace(self, named_parameters=named, groups=groups)

    def find_process_set(self) -> ProcessSet | None:
        if self.ranks is not None and (process_set := _set_registry.find(self.ranks)):
            return process_set
        return global_process_set if self.ranks in (None, list(range(size()))) else None

    def process_set(self) -> ProcessSet:
        if process_set := self.find_process_set():
            return process_set
        raise ValueError(
            f"the optimizer reduces among ranks {self.ranks}: pass those to add_process_set() first"
        )
