"""Carry the optimizers over to the next engine, and match them with a newcomer's."""

import functools
import gc
from collections import Counter

from torch.nn.parameter import is_lazy

from rondel import _newcomers
from rondel._lifecycle import engine
from rondel._placement import size
from rondel.torch._optimizer.agreement import RegistryEntry, SetKey, registries
from rondel.torch._optimizer.bucket_plan import hash_of
from rondel.torch._optimizer.parameters import parameters_of
from rondel.torch._optimizer.reducer import GradientReducer
from rondel.torch._windows import Owner

# This is a hash of an optimizer's parameters, and the number of newer optimizers that have it too.
Identity = tuple[int, int]


def restart(reducer: GradientReducer) -> None:
    """Drop all that belongs to the last engine, and the gradients of a step that it has cut."""
    entry, history, restored_passes = reducer.entry, reducer.history, reducer.restored_passes
    is_cut = bool(entry.abandon_pass() or entry.passes or entry.arrived)
    is_restored = history.has_restored()
    if reducer.has_started:
        is_cut |= reducer.exchange.has_begun or reducer.exchange.status is not None
        reducer.exchange.end()
        del reducer.plan, reducer.exchange
    if is_cut or (reducer.unapplied_passes and reducer.users is None):
        for parameter in reducer.parameters:
            parameter.grad = None
    entry.stop()
    entry.forget_gradients()
    entry.passes = 0
    reducer.clear()
    reducer.refresh()
    if is_restored and not is_cut:
        reducer.history.note_restored(history.saver)
        reducer.restored_passes = restored_passes


def restart_all() -> None:
    for entry in list(RegistryEntry.instances):
        if entry.reducer() is None:
            entry.unregister()
    GradientReducer.owners.clear()
    for reducer in list(GradientReducer.instances):
        restart(reducer)
    Owner.dropped.clear()


def signature_of(reducer: GradientReducer) -> int:
    names = {id(x): name for name, x in reducer.options.named_parameters}
    parameters = parameters_of(reducer.optimizer())
    return hash_of([(names.get(id(x)), x.dtype, is_lazy(x) or x.shape) for x in parameters])


def by_identity(key: SetKey) -> dict[Identity, GradientReducer]:
    """Return a set's optimizers, oldest first. A script that has made more keeps the newest."""
    reducers = (x for x in GradientReducer.instances if x.entry.registry is registries[key])
    newer: Counter[int] = Counter()
    found = {}
    for reducer in sorted(reducers, key=lambda x: -x.entry.number):
        signature = signature_of(reducer)
        found[signature, newer[signature]] = reducer
        newer[signature] += 1
    return dict(reversed(found.items()))


class OptimizerNumbering:
    """Numbers the optimizers that all members of a set have. Any other starts when it is used."""

    def describe(self) -> dict[SetKey, list[Identity]]:
        if any(age for key in registries for _, age in by_identity(key)):
            gc.collect()  # An optimizer that is garbage must not be taken for its twin.
        return {key: list(by_identity(key)) for key in registries}

    def agree(self, descriptions: list[dict[SetKey, list[Identity]] | None]) -> None:
        restart_all()
        for key, registry in list(registries.items()):
            own = by_identity(key)
            members = [rank for rank in key or range(size()) if rank < size()]
            lists = [(descriptions[rank] or {}).get(key, []) for rank in members] or [[]]
            common = [x for x in lists[0] if all(x in other for other in lists)]
            registry.entries.clear()
            for identity, reducer in own.items():
                reducer.entry.registry = None
                reducer.is_alias |= identity not in common
            for number, identity in enumerate(common):
                if identity in own:
                    own[identity].entry.take_number(registry, number)
            registry.made = len(common)


@functools.cache
def watch_engines() -> None:
    engine.before_start.append(restart_all)
    _newcomers.numberings["PyTorch's optimizers"] = OptimizerNumbering()
