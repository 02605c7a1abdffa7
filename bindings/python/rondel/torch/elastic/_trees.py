"""Copy and broadcast a state_dict(), which is a tree of containers with tensors at some leaves."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from rondel._objects import broadcast_object
from rondel._placement import rank
from rondel.torch._streams import PLAIN
from rondel.torch._tensors import staged

Path = tuple[object, ...]


def is_dense(value: object) -> bool:
    """Other tensors are copied and pickled like any object."""
    if not isinstance(value, Tensor) or type(value) not in PLAIN:
        return False
    return value.layout is torch.strided and not (value.is_quantized or value.is_nested)


def tensors_of(tree: object, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    if is_dense(tree):
        yield path, tree
    elif isinstance(tree, dict | list | tuple):
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from tensors_of(branch, (*path, key))


def with_tensors(tree: Any, replace: Callable[[Path, Tensor], Tensor]) -> Any:
    """Copy a tree, with the types and attributes of its containers, but with other tensors."""
    memo = {id(tensor): replace(path, tensor) for path, tensor in tensors_of(tree)}
    return copy.deepcopy(tree, memo)


def copy_to_host(tree: Any, spare: object = None) -> Any:
    """Copy a tree, into the tensors of `spare` wherever they fit."""
    unused = dict(tensors_of(spare))
    taken = set()  # A tensor may be in a tree twice.

    def copy_of(path: Path, tensor: Tensor) -> Tensor:
        target = unused.get(path)
        form = tensor.shape, tensor.dtype
        if target is None or (target.shape, target.dtype) != form or id(target) in taken:
            target = torch.empty_like(tensor, device="cpu")
        taken.add(id(target))
        return target.copy_(tensor.detach())

    with torch.inference_mode(False):
        return with_tensors(tree, copy_of)


def copy_to_gpus(tree: Any, paths: set[Path]) -> Any:
    """Copy a tree of host tensors, with those at `paths` on this process's current GPU."""
    return with_tensors(tree, lambda path, x: x.to("cuda" if path in paths else "cpu", copy=True))


def gpu_paths(tree: object) -> set[Path]:
    return {path for path, tensor in tensors_of(tree) if tensor.is_cuda}


def broadcast_tree(tree: Any, root: int, name: str) -> Any:
    """Give the other ranks the root's tree in host memory. Only its containers are pickled."""
    is_root = rank() == root
    outline = with_tensors(tree, lambda _, x: torch.empty_like(x, device="meta")) if is_root else 0
    outline = broadcast_object(outline, root, name)
    if not is_root:
        tree = with_tensors(outline, lambda _, x: torch.empty_like(x, device="cpu"))
    tensors = {id(x): x.detach() for _, x in tensors_of(tree)}.values()
    handles = [
        staged.broadcast_async_(tensor, root, f"{name} {number}")
        for number, tensor in enumerate(x.contiguous() if is_root else x for x in tensors)
    ]
    for handle in handles:
        handle.wait()
    return tree
