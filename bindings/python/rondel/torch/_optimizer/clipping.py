"""Clip the gradients by the norm that the engine has measured while it reduced them.

Whether a measurement still holds must be the same on all ranks, since torch's own norm, which takes
its place otherwise, differs in the last bits.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rondel._core import NORM_DIGITS, stamp_of
from rondel.torch._compiler import uncompiled
from rondel.torch._optimizer.history import Stamp
from rondel.torch._optimizer.parameters import parameters_of
from rondel.torch._tensors import UnversionedWrites

EPSILON = 1e-6  # clip_grad_norm_() adds this to the norm.


class Measurement(NamedTuple):
    """One call's rondel_norm, and the gradients that its results have become."""

    digits: Tensor
    stamps: Collection[Stamp]
    writes: UnversionedWrites  # Stamps miss these, which torch.distributed makes.


def measurements_of(
    norms: list[tuple[Tensor, list[int]]], stamps: list[Stamp]
) -> list[Measurement]:
    """Pair each call's rondel_norm with the stamps of the gradients at its indices."""
    if not norms:
        return []
    writes = UnversionedWrites()
    return [Measurement(digits, [stamps[x] for x in indices], writes) for digits, indices in norms]


def checked_limit(max_grad_norm: float | None) -> float | None:
    if max_grad_norm is None:
        return None
    if not float(max_grad_norm) > 0:
        raise ValueError(f"max_grad_norm must be above 0, not {max_grad_norm}")
    return float(max_grad_norm)


def gradients_of(optimizer: Any) -> list[Tensor]:
    return [x.grad for x in parameters_of(optimizer) if x.grad is not None]


def split_measured(
    gradients: list[Tensor], measurements: list[Measurement]
) -> tuple[list[Tensor], list[Tensor]]:
    """Return the digits of the measurements that still hold, and the gradients that have none."""
    stamps = list(map(stamp_of, gradients))
    writes = {x.writes for x in measurements}
    pairs = zip(gradients, stamps, strict=True)
    current = {stamp for x, stamp in pairs if not any(x in each for each in writes)}
    valid = [x for x in measurements if current.issuperset(x.stamps)]
    covered = {stamp for measurement in valid for stamp in measurement.stamps}
    rest = [x for x, stamp in zip(gradients, stamps, strict=True) if stamp not in covered]
    return [x.digits for x in valid], rest


def squares_in(digits: list[Tensor]) -> Tensor:
    """Read some rondel_norms as one float32, which is infinite if any gradient is not finite."""
    rows = torch.stack(digits).sum(2)
    exponents = torch.arange(-150, 32 * NORM_DIGITS - 150, 32, device=rows.device)
    squares: Tensor = (rows * exponents.double().exp2()).sum().float()
    return squares


def total_norm(gradients: list[Tensor], measurements: list[Measurement]) -> Tensor:
    digits, rest = split_measured(gradients, measurements)
    norms = [squares_in(digits).sqrt()] if digits else []
    dense = [x.coalesce().values() if x.is_sparse else x for x in rest]
    if wide := [x for x in dense if x.dtype != torch.float16]:
        norms += torch._foreach_norm(wide)
    # The norm of float16 values may be too large for their own type.
    halves = (x for x in dense if x.dtype == torch.float16)
    norms += [torch.linalg.vector_norm(x, dtype=torch.float32) for x in halves]
    parts = torch.stack([x.to(norms[0].device) for x in norms])
    norm: Tensor = parts.to(torch.promote_types(parts.dtype, torch.float32)).norm()
    return norm


@uncompiled
@torch.no_grad()  # type: ignore[untyped-decorator]
def take_divisor(optimizer: Any) -> Tensor | None:
    """Set the optimizer's `grad_norm`, and return by what clipping divides its gradients."""
    reducer, gradients = optimizer._reducer, gradients_of(optimizer)
    measurements, reducer.measurements = reducer.measurements, []
    optimizer.grad_norm = None
    if not gradients:
        return None
    norm = total_norm(gradients, measurements)
    if (loss_scale := getattr(optimizer, "grad_scale", None)) is not None:
        norm = norm / loss_scale.to(norm.device)
    optimizer.grad_norm = norm
    if (limit := reducer.options.max_grad_norm) == torch.inf:
        return None
    divisor: Tensor = ((norm + EPSILON) / limit).clamp_(min=1)
    return divisor


@uncompiled
@torch.no_grad()  # type: ignore[untyped-decorator]
def clip_in_place(optimizer: Any) -> None:
    if (divisor := take_divisor(optimizer)) is None:
        return
    groups = defaultdict(list)
    for gradient in gradients_of(optimizer):
        groups[gradient.device, gradient.dtype].append(gradient)
    factor = divisor.reciprocal()
    for (device, _), gradients in groups.items():
        torch._foreach_mul_(gradients, factor.to(device))


def step_clipped(optimizer: Any, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A fused optimizer divides by its `grad_scale` anyway, so that does the clipping too."""
    if kwargs.get("grad_scaler") is not None:
        raise RuntimeError(
            "max_grad_norm cannot clip for an optimizer whose step() takes the grad_scaler, since "
            "its gradients are still scaled: call the scaler's unscale_() and clip_grad_norm_()"
        )
    is_fused = all(group.get("fused") for group in optimizer.param_groups)
    if not (is_fused and getattr(optimizer, "_step_supports_amp_scaling", False)):
        clip_in_place(optimizer)
        return step(*args, **kwargs)
    if (divisor := take_divisor(optimizer)) is None:
        return step(*args, **kwargs)
    had_scale, scale = hasattr(optimizer, "grad_scale"), getattr(optimizer, "grad_scale", None)
    optimizer.grad_scale = divisor.float() if scale is None else scale * divisor.to(scale)
    try:
        return step(*args, **kwargs)
    finally:
        optimizer.grad_scale = scale
        if not had_scale:
            del optimizer.grad_scale


def found_overflow(optimizer: Any) -> Tensor | None:
    """Return what GradScaler's check would find, or None unless all gradients were measured."""
    if not (measurements := optimizer._reducer.measurements):
        return None
    digits, rest = split_measured(gradients_of(optimizer), measurements)
    return squares_in(digits).isinf().float() if digits and not rest else None
