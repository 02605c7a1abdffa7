"""The residuals of error feedback, which hold what 8-bit compression has rounded away."""

from collections.abc import Iterable

import torch
from torch import Tensor

from rondel._process_set import ProcessSet, spans_hosts


def residual_for(gradient: Tensor, process_set: ProcessSet) -> Tensor | None:
    """Return the first residual, or None if the engine would not round this gradient."""
    if gradient.dtype != torch.float32 or gradient.is_sparse or not spans_hosts(process_set):
        return None
    with torch.inference_mode(False):
        return torch.zeros(gradient.numel(), dtype=torch.float32, device=gradient.device)


def sum_of(result: Tensor) -> Tensor:
    """In float16, the sum of a loss scaler's finite gradients would overflow."""
    values = (result._values() if result.is_sparse else result).detach()
    total = values.sum(dtype=torch.float32 if values.dtype == torch.float16 else None)
    return total.abs() if total.is_complex() else total


def clear_after_overflow(residuals: Iterable[Tensor], results: Iterable[Tensor]) -> None:
    """Zero the residuals unless a step's results are all finite, without waiting for a GPU.

    Such a step is skipped, and the loss scale falls. Its finite values may be huge, and the errors
    of those must not reach the next step. A result may be given as its sum.
    """
    if not (sums := list(map(sum_of, results))):
        return
    overflowed = ~torch.stack([x.to(sums[0].device, torch.float32) for x in sums]).isfinite().all()
    if overflowed.is_cpu and not overflowed:
        return
    for residual in residuals:
        residual.masked_fill_(overflowed.to(residual.device), 0)
