"""Give all ranks the root's weights and buffers."""

import gc
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from rondel._core import RondelError
from rondel._newcomers import is_waiting, root_for
from rondel._objects import allgather_object, broadcast_object
from rondel._placement import rank
from rondel._process_set import ProcessSet, global_process_set
from rondel.torch._streams import PLAIN
from rondel.torch._tensors import check, direct

EXTRA_STATE = "_extra_state"


def by_name(params: Mapping[str, Any] | Iterable[Any]) -> dict[str, Any]:
    entries = params.items() if isinstance(params, Mapping) else params
    pairs = [x if isinstance(x, tuple) else (i, x) for i, x in enumerate(entries)]
    named = {str(name): value for name, value in pairs}
    if len(named) < len(pairs):
        raise ValueError("the parameters' names must differ from each other")
    if hasattr(params, "_metadata"):  # A module may put anything in its state_dict().
        return named
    for name, value in named.items():
        if not (value is None or isinstance(value, Tensor) or name.endswith(EXTRA_STATE)):
            raise ValueError(f"{name} is a {type(value).__name__}: pass it to broadcast_object()")
    return {name: x for name, x in named.items() if x is not None or name.endswith(EXTRA_STATE)}


def is_overwritten(name: str, value: object) -> bool:
    """Whether an entry is broadcast in place. Others may differ in size, and are pickled."""
    if not isinstance(value, Tensor) or name.endswith(EXTRA_STATE):
        return False
    return value.layout is torch.strided and not value.is_quantized


def raise_on_all(errors: list[str], kind: type[Exception], process_set: ProcessSet) -> None:
    for theirs in allgather_object(errors[:1], "parameter names", process_set):
        if theirs:
            raise kind(theirs[0])


def compare_names(names: set[str], root_rank: int, process_set: ProcessSet) -> None:
    """Raise if the names differ, since a name that only some ranks have would never complete."""
    roots = broadcast_object(names, root_rank, "parameter names", process_set)
    unmatched = ", ".join(sorted(names ^ roots)[:3])
    errors = [f"only one of ranks {root_rank} and {rank()} has {unmatched}"] if unmatched else []
    raise_on_all(errors, RondelError, process_set)


def unexpanded(tensor: Tensor) -> Tensor:
    """Return a view in which no two elements share memory."""
    for dim, (extent, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
        if extent > 1 and not stride:
            tensor = tensor.detach().narrow(dim, 0, 1)
    return tensor


def check_all(tensors: dict[str, Tensor], process_set: ProcessSet) -> None:
    errors = []
    for name, tensor in tensors.items():
        try:
            if torch.nn.parameter.is_lazy(tensor):
                raise ValueError("a lazy module has no values before its first forward pass")
            check(tensor, writes=False)
        except ValueError as error:
            errors.append(f"{name} cannot be broadcast on rank {rank()}: {error}")
    raise_on_all(errors, ValueError, process_set)


def overwrite(tensors: dict[str, Tensor], root_rank: int, process_set: ProcessSet) -> None:
    """Broadcast in place. An expanded tensor receives into a copy, as the root's may be dense."""
    copies = {
        name: x.detach().contiguous()
        for name, x in tensors.items()
        if x.numel() and unexpanded(x) is not x
    }
    handles = [
        direct.broadcast_async_(tensor, root_rank, f"parameters/{name}", process_set)
        for name, tensor in (tensors | copies).items()
    ]
    for handle in handles:
        handle.wait()
    errors = []
    for name, copy in copies.items():
        target = unexpanded(tensors[name])
        part = copy[tuple(map(slice, target.shape))]
        if ((part == copy) | (part.isnan() & copy.isnan())).all():
            direct.adapter.assign(target, part.contiguous())
        else:
            errors.append(f"{name} is expanded on rank {rank()}, and cannot hold the root's")
    raise_on_all(errors, ValueError, process_set)


def address_of(value: object) -> int:
    if not isinstance(value, Tensor) or type(value) not in PLAIN:
        return 0
    if value.layout is torch.strided:
        return int(value.data_ptr())
    return int((value._values() if value.is_sparse else value.values()).data_ptr())


def module_of(state: dict[str, Any]) -> Module | None:
    """Find a state_dict()'s module, by the memory that the two share under each name."""
    addresses = {(name, address) for name, x in state.items() if (address := address_of(x))}

    def shared(module: Module) -> int:
        try:
            own = [*module.named_parameters(), *module.named_buffers()]
        except AttributeError:  # The module's constructor has not run.
            return 0
        return sum((name, address_of(x)) in addresses for name, x in own if name in state)

    best = max(
        (x for x in gc.get_objects() if issubclass(type(x), Module)), key=shared, default=None
    )
    return best if best is not None and shared(best) else None


def load(params: Any, own: dict[str, Any], roots: dict[str, Any], module: Module | None) -> None:
    """Put the root's entries in the place of this rank's own."""
    if isinstance(params, MutableMapping):
        params.update(roots)
    if module is None:
        module = module_of(own)
    for name, value in roots.items():
        if isinstance(value, Tensor) and value.layout is not torch.strided:
            target = own[name] if module is None else module.state_dict(keep_vars=True)[name]
            with torch.no_grad():
                if not target.is_sparse:  # copy_() needs a compressed layout of equal size.
                    target.resize_as_sparse_(value.to(target.device))
                target.copy_(value)
        elif module is None and not isinstance(params, MutableMapping):
            raise ValueError(f"{name} cannot be overwritten in place: pass the model itself")
    if module is not None:
        # A quantized module needs all its entries, but an expanded tensor cannot be loaded into.
        state = type(params)(own | roots) if isinstance(params, dict) else own | roots
        for name, value in own.items():
            if is_overwritten(name, value) and unexpanded(value) is not value:
                del state[name]
        if hasattr(params, "_metadata"):
            state._metadata = params._metadata  # type: ignore[union-attr]
        module.load_state_dict(state, strict=False)


def broadcast_parameters(
    params: Module | Mapping[str, Any] | Iterable[Any],
    root_rank: int,
    process_set: ProcessSet = global_process_set,
) -> None:
    """Overwrite a module, state_dict(), named_parameters() or parameters() with the root's."""
    if is_waiting():
        return
    root_rank = root_for(root_rank, process_set)
    module = params if isinstance(params, Module) else None
    params = params if module is None else module.state_dict()
    if not isinstance(params, Iterable) or isinstance(params, Tensor):
        raise ValueError(f"params is a {type(params).__name__}: pass a model's state_dict()")
    entries = by_name(params)
    tensors = {name: x for name, x in entries.items() if is_overwritten(name, x)}
    compare_names(set(entries), root_rank, process_set)
    compare_names({f"a dense {name}" for name in tensors}, root_rank, process_set)
    check_all(tensors, process_set)
    overwrite(tensors, root_rank, process_set)
    others = {name: x for name, x in entries.items() if name not in tensors}
    if not others:
        return
    roots = {}
    for name in sorted(others):
        try:
            roots[name] = broadcast_object(others[name], root_rank, "parameters", process_set)
        except Exception as error:
            raise ValueError(f"{name} cannot be broadcast: {error}") from error
    if rank() != root_rank:
        load(params, entries, roots, module)
