"""Batch normalisation whose batch is that of all ranks."""

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from rondel._placement import size
from rondel._reductions import Sum
from rondel.torch._collectives import allreduce
from rondel.torch._compiler import uncompiled


@uncompiled
def job_moments(batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each channel's mean, variance and unbiased variance over all ranks, in the graph.

    The sums are in float64, where E[x^2] - E[x]^2 is precise enough. Not every device has that
    type, so except on CUDA they are on the host.
    """
    axes = [0, *range(2, batch.dim())]
    count = batch.numel() // batch.shape[1]
    moments = torch.var_mean(batch, axes, correction=0) if count else [batch.sum(axes)] * 2
    variance, mean = (
        moment.to(batch.device if batch.is_cuda else "cpu").double() for moment in moments
    )
    sums = count * torch.stack([torch.ones_like(mean), mean, variance + mean * mean])
    counts, first, second = allreduce(sums, name="SyncBatchNorm", op=Sum)
    total = counts.detach()[0]
    if count < 2 and total < 2:  # Reading the total makes the host wait for the device.
        raise ValueError(f"training needs over 1 value a channel, but all ranks have {int(total)}")
    mean = first / total
    variance = (second / total - mean * mean).clamp(min=0)
    unbiased = variance.detach() * (total / (total - 1))
    mean, variance, unbiased = (
        x.to(batch.dtype).to(batch.device) for x in (mean, variance, unbiased)
    )
    return mean, variance, unbiased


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
        mean, variance, unbiased = job_moments(batch)
        if self.track_running_stats:
            self._track(mean.detach(), unbiased)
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
