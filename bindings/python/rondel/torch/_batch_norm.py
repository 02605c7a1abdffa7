"""Batch normalisation whose batch is that of all ranks."""

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from rondel._placement import size
from rondel._reductions import Sum
from rondel.torch._collectives import allreduce
from rondel.torch._compiler import uncompiled


@uncompiled
def job_moments(batch: Tensor) -> tuple[int, Tensor, Tensor]:
    """Return each channel's count, mean and variance over all ranks, with their autograd graph.

    The sums are in float64, where E[x^2] - E[x]^2 is precise enough. They are on the host, since
    not every device has that type.
    """
    axes = [0, *range(2, batch.dim())]
    count = batch.numel() // batch.shape[1]
    moments = torch.var_mean(batch, axes, correction=0) if count else [batch.sum(axes)] * 2
    variance, mean = (moment.cpu().double() for moment in moments)
    sums = count * torch.stack([torch.ones_like(mean), mean, variance + mean * mean])
    counts, first, second = allreduce(sums, name="SyncBatchNorm", op=Sum)
    total = int(counts.detach()[0])
    if total < 2:
        raise ValueError(f"training needs over 1 value a channel, but all ranks have {total}")
    mean = first / total
    variance = (second / total - mean * mean).clamp(min=0)
    mean, variance = (moment.to(batch.dtype).to(batch.device) for moment in (mean, variance))
    return total, mean, variance


class SyncBatchNorm(_BatchNorm):  # type: ignore[misc]
    """As BatchNorm1d, 2d or 3d. In training, ranks' batches may differ in size, or be empty."""

    def _check_input_dim(self, batch: Tensor) -> None:
        if batch.dim() < 2 or batch.shape[1] != self.num_features:
            raise ValueError(f"expected (N, {self.num_features}, ...), not {tuple(batch.shape)}")

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or size() == 1:
            return super().forward(input)
        self._check_input_dim(input)
        batch = input.to(torch.promote_types(input.dtype, torch.float32))
        count, mean, variance = job_moments(batch)
        if self.track_running_stats:
            self._track(mean.detach(), variance.detach() * (count / (count - 1)))
        channels = [-1] + [1] * (batch.dim() - 2)
        scale = torch.rsqrt(variance + self.eps)
        if self.weight is not None:
            scale = scale * self.weight
        output = (batch - mean.view(channels)) * scale.view(channels)
        if self.bias is not None:
            output = output + self.bias.view(channels)
        return output.to(input.dtype)

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        self.num_batches_tracked.add_(1)
        share = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        for running, latest in (self.running_mean, mean), (self.running_var, variance):
            running.lerp_(latest.to(running.dtype), share)
