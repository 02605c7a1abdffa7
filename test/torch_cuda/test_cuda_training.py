"""Training on GPUs gives what one process gives on the joined batches, whichever stream is late."""

from functools import partial

import pytest
import torch
from cuda_training import (
    batches,
    by_ddp,
    by_fsdp2,
    by_optimizer,
    check_against_one_process,
    network,
    take_step,
    with_delays,
)
from setups import EACH_PATH, EVERY, on
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.fsdp import MixedPrecisionPolicy

import rondel.torch as hvd
from rondel.torch.distributed.hooks import Int8State, int8_hook

EXACT = {
    "ddp": by_ddp,
    "ddp_with_a_hook_on_views": partial(
        by_ddp, hook=default_hooks.allreduce_hook, bucket_cap_mb=1e-4, gradient_as_bucket_view=True
    ),
    "fsdp2": by_fsdp2,
    "hsdp": partial(by_fsdp2, copies=2),
    "optimizer": by_optimizer,
}
IN_16_BITS = {
    "ddp": partial(by_ddp, hook=default_hooks.fp16_compress_hook),
    "fsdp2": partial(by_fsdp2, mp_policy=MixedPrecisionPolicy(reduce_dtype=torch.bfloat16)),
    "optimizer": partial(by_optimizer, compression=hvd.Compression.fp16),
}


def train_and_check(rank, setup, distribute, make=network, **tolerance):
    # FSDP2 does not broadcast the first weights, and the others must.
    is_sharded = getattr(distribute, "func", distribute) is by_fsdp2
    model, optimizer = distribute(with_delays(make(seed=0 if is_sharded else rank), setup.seed))
    all_batches = batches(steps=4)
    for batch in all_batches[:, rank].cuda():
        take_step(model, optimizer, batch)
    check_against_one_process(model, make(), all_batches, **tolerance)


@on(EVERY)
@pytest.mark.parametrize("way", EXACT)
def test_training(rank, setup, way):
    train_and_check(rank, setup, EXACT[way])


@on(EACH_PATH)
@pytest.mark.parametrize("way", IN_16_BITS)
def test_training_with_gradients_in_16_bits(rank, setup, way):
    train_and_check(rank, setup, IN_16_BITS[way], tolerance=5e-3)


@on([setup for setup in EVERY if setup.hosts > 1])
@pytest.mark.parametrize("way", ["ddp", "optimizer"])
def test_training_with_gradients_in_8_bits(rank, setup, way):
    ways = {
        "ddp": partial(by_ddp, hook=int8_hook, state=Int8State()),
        "optimizer": partial(by_optimizer, compression=hvd.Compression.int8),
    }
    train_and_check(rank, setup, ways[way], tolerance=5e-3)


def convolutions(seed=0):
    torch.manual_seed(seed)
    layers = nn.Unflatten(1, (2, 2, 2)), nn.Conv2d(2, 3, 2), nn.Flatten()
    return nn.Sequential(nn.Sequential(*layers), nn.Tanh()).to(memory_format=torch.channels_last)


@on(EACH_PATH)
def test_the_optimizer_with_channels_last(rank, setup):
    with torch.backends.cudnn.flags(enabled=False):
        train_and_check(rank, setup, by_optimizer, convolutions)
