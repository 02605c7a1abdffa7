"""The arguments that the distributed optimizers of all frameworks share."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from rondel._reductions import Average, Compression

Groups: TypeAlias = int | list[list[Any]]


def predivide_scales(factor: float, op: int) -> tuple[float, float]:
    """Return the prescale and the postscale for gradient_predivide_factor."""
    if factor != 1 and op != Average:
        raise ValueError("gradient_predivide_factor needs op=Average")
    if not 0 < factor < float("inf"):
        raise ValueError("gradient_predivide_factor must be positive and finite")
    return 1 / factor, float(factor)


def check_adasum_compression(compression: object) -> None:
    """Refuse at once what the engine would refuse only after an optimizer's local step."""
    if getattr(compression, "setting", compression) == Compression.int8:
        raise ValueError("Adasum cannot be compressed to 8 bits: use 16 bits or none")


def checked_passes(passes: object) -> int:
    if not isinstance(passes, Integral) or int(passes) < 1:
        raise ValueError(f"backward_passes_per_step must be a positive integer, not {passes!r}")
    return int(passes)


def checked_groups(num_groups: int, groups: object, stacklevel: int) -> Groups:
    if num_groups:
        warnings.warn("num_groups is deprecated: use groups", DeprecationWarning, stacklevel)
    groups = num_groups if groups is None else groups
    if isinstance(groups, int) and groups >= 0:
        return groups
    if isinstance(groups, list) and all(isinstance(group, list | tuple) for group in groups):
        return [list(group) for group in groups]
    raise ValueError("groups must be a non-negative integer or a list of lists of variables")


def group_numbers(
    groups: Groups, variables: Sequence[Any], key: Callable[[Any], Hashable]
) -> dict[int, int]:
    """Map the position of each variable that is in a group to the number of that group."""
    if isinstance(groups, int):
        return {i: i * groups // len(variables) for i in range(len(variables)) if groups}
    listed = {key(x): number for number, group in enumerate(groups) for x in group}
    return {i: listed[key(x)] for i, x in enumerate(variables) if key(x) in listed}
