"""The parameters that an optimizer reduces, kept up to date with its param_groups."""

import operator
from typing import Any

import torch
from torch import Tensor

from rondel._gradient_options import group_numbers
from rondel.torch._optimizer.options import Options


def parameters_of(optimizer: Any) -> list[Tensor]:
    return [x for group in getattr(optimizer, "param_groups", ()) for x in group["params"]]


def gradient_dtype(parameter: Tensor) -> torch.dtype:
    """Newer versions of PyTorch let a leaf's gradient have another dtype than the leaf."""
    own = getattr(parameter, "grad_dtype", None) if parameter.is_leaf else None
    return own or parameter.dtype


class ParameterTable:
    """A parameter's index never changes, since ranks notice changes at different times."""

    def __init__(self, options: Options) -> None:
        self.given_names = {id(x): name for name, x in options.named_parameters}
        self.groups = options.groups
        self.parameters: list[Tensor] = []
        self.names: list[str] = []
        self.groups_at: list[int | None] = []  # the number of each one's group
        self.indices: dict[int, int] = {}  # by a parameter's id
        self.unlisted: list[int] = []  # The indices of parameters that have left the optimizer.
        self.listed: list[Tensor] = []  # The optimizer's parameters, as last seen.

    def update(self, listed: list[Tensor]) -> range:
        """Add the parameters that are new, and return their indices."""
        if len(listed) == len(self.listed) and all(map(operator.is_, listed, self.listed)):
            return range(0)
        self.listed, first = listed, len(self.parameters)
        by_id = {id(x): x for x in listed}
        self._append([x for key, x in by_id.items() if key not in self.indices])
        self.unlisted = [index for key, index in self.indices.items() if key not in by_id]
        return range(first, len(self.parameters))

    def _append(self, added: list[Tensor]) -> None:
        first, group_of = len(self.parameters), group_numbers(self.groups, added, id)
        for index, parameter in enumerate(added, first):
            self.parameters.append(parameter)
            self.indices[id(parameter)] = index
            self.names.append(self.given_names.get(id(parameter), f"#{index}"))
            group = group_of.get(index - first)
            self.groups_at.append(None if group is None else first + group)

    def remove(self, index: int) -> None:
        """Replace a parameter by a tensor that never has a gradient."""
        key = id(self.parameters[index])
        del self.indices[key]
        self.given_names.pop(key, None)
        self.parameters[index] = torch.empty(0, device="cpu")
