"""The parameters that an optimizer reduces, kept up to date with its param_groups."""

import operator
from typing import Any

import torch
from torch import Tensor

from rondel._gradient_options import group_numbers
from rondel.torch._optimizer.exchange import Bucket
from rondel.torch._optimizer.options import Options


def parameters_of(optimizer: Any) -> list[Tensor]:
    return [x for group in getattr(optimizer, "param_groups", ()) for x in group["params"]]


class ParameterTable:
    """A parameter keeps its place for good, since ranks notice a change at different times."""

    def __init__(self, options: Options) -> None:
        self.given_names = {id(x): name for name, x in options.named_parameters}
        self.groups = options.groups
        self.parameters: list[Tensor] = []
        self.names: list[str] = []
        self.bucket_at: list[Bucket] = []
        self.places: dict[int, int] = {}  # by a parameter's id
        self.unlisted: list[int] = []  # places whose parameters the optimizer no longer has
        self.listed: list[Tensor] = []  # as last seen

    def update(self, listed: list[Tensor]) -> range:
        """Gives the places that are new."""
        if len(listed) == len(self.listed) and all(map(operator.is_, listed, self.listed)):
            return range(0)
        self.listed, first = listed, len(self.parameters)
        by_id = {id(x): x for x in listed}
        self._append([x for key, x in by_id.items() if key not in self.places])
        self.unlisted = [place for key, place in self.places.items() if key not in by_id]
        return range(first, len(self.parameters))

    def _append(self, added: list[Tensor]) -> None:
        first, group_of = len(self.parameters), group_numbers(self.groups, added, id)
        buckets: dict[str, Bucket] = {}
        for place, parameter in enumerate(added, first):
            self.parameters.append(parameter)
            self.places[id(parameter)] = place
            self.names.append(self.given_names.get(id(parameter), f"#{place}"))
            group = group_of.get(place - first)
            name = self.names[place] if group is None else f"#group{first + group}"
            self.bucket_at.append(buckets.setdefault(name, Bucket(name)))
            self.bucket_at[place].places.append(place)

    def vacate(self, place: int) -> None:
        """A tensor that never has a gradient takes the place."""
        key = id(self.parameters[place])
        del self.places[key]
        self.given_names.pop(key, None)
        self.bucket_at[place].places.remove(place)
        self.parameters[place] = torch.empty(0, device="cpu")
