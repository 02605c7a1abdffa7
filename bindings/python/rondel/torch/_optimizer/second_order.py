"""Reduced gradients that can be differentiated, after backward(create_graph=True).

The derivative of an average of gradients is the average of their derivatives. So each rank
differentiates its own gradients, and the ranks average what that gives for the parameters.
"""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rondel._core import RondelError
from rondel._process_set import ProcessSet
from rondel._reductions import AverageActive
from rondel.torch._collectives import allreduce

# Autograd runs the node with the highest number first. Ours must run before the nodes of the
# forward pass free what it needs, even if it was made by a thread whose own count is lower.
sequence_numbers = itertools.count(1 << 62)


class LocalGradient(NamedTuple):
    name: str
    parameter: Tensor
    gradient: Tensor | None  # this rank's own, with its graph
    is_averaged: bool


def leaves_of(tensors: list[Tensor]) -> list[Tensor]:
    found = [x for x in tensors if x.is_leaf]
    pending = [x.grad_fn for x in tensors if not x.is_leaf]
    seen = set(pending)
    while pending:
        node = pending.pop()
        if type(node).__name__ == "AccumulateGrad":
            found.append(node.variable)
        following = {x for x, _ in node.next_functions if x is not None} - seen
        seen |= following
        pending += following
    return found


def has_graph(gradient: Tensor | None) -> bool:
    return gradient is not None and gradient.requires_grad


def average(tensor: Tensor, name: str, members: ProcessSet) -> Tensor:
    dense = tensor.to_dense() if tensor.is_sparse else tensor
    return allreduce(dense, name=f"{name}.gradient", op=AverageActive, process_set=members)


class ReducedGradients(torch.autograd.Function):  # type: ignore[misc]
    """Its inputs are all the leaves on which the local gradients depend, the parameters first."""

    @staticmethod
    def forward(
        ctx: Any, own: list[LocalGradient], results: list[Tensor], members: ProcessSet, *leaves: Any
    ) -> tuple[Tensor, ...]:
        ctx.own, ctx.members, ctx.leaves = own, members, leaves
        return tuple(x.detach() for x in results)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        own, members = ctx.own, ctx.members
        if not all(x.is_averaged for x in own):
            raise RondelError(
                "only gradients that were reduced by an average can be differentiated"
            )
        vectors = [average(y, x.name, members) for x, y in zip(own, upstream, strict=True)]
        products = local_products(own, vectors, ctx.leaves)
        mine = [x._replace(gradient=y) for x, y in zip(own, products, strict=False)]
        with torch.no_grad():
            means = [
                average(torch.zeros_like(parameter) if product is None else product, name, members)
                for name, parameter, product, _ in mine
            ]
        if torch.is_grad_enabled():
            means = with_graph(mine, means, members)
        return None, None, None, *means, *products[len(own) :]


def local_products(
    own: list[LocalGradient], vectors: list[Tensor], leaves: tuple[Tensor, ...]
) -> list[Tensor | None]:
    pairs = [(x.gradient, y) for x, y in zip(own, vectors, strict=True) if has_graph(x.gradient)]
    inputs = [x for x in leaves if x.requires_grad]
    if not pairs:
        return [None] * len(leaves)
    outputs, weights = zip(*pairs, strict=True)
    options = {"retain_graph": True, "create_graph": torch.is_grad_enabled(), "allow_unused": True}
    products = iter(torch.autograd.grad(outputs, inputs, weights, **options))
    return [next(products) if x.requires_grad else None for x in leaves]


def with_graph(
    own: list[LocalGradient], results: list[Tensor], members: ProcessSet
) -> list[Tensor]:
    others = leaves_of([x.gradient for x in own if has_graph(x.gradient)])
    leaves = {id(x): x for x in [*(x.parameter for x in own), *others]}
    with torch.enable_grad():
        outputs = ReducedGradients.apply(own, results, members, *leaves.values())
    if hasattr(node := outputs[0].grad_fn, "_set_sequence_nr"):
        node._set_sequence_nr(next(sequence_numbers))
    return list(outputs)


def keep_graph(own: list[LocalGradient], members: ProcessSet) -> None:
    """Give a graph to each parameter's `.grad`, which has been reduced."""
    results = with_graph(own, [x.parameter.grad for x in own], members)
    for local, result in zip(own, results, strict=True):
        local.parameter.grad = result
