"""Clipping and loss scaling by the norm that the engine measures, and DDP's compressing hook."""

import gpu_job
import pytest
import torch
import torch.distributed as dist
from cuda_training import batches, by_ddp, check_against_one_process, network, take_step, weights
from gpu_job import REAL
from setups import Setup, on, shares_gpus
from torch import nn

import rondel.torch as hvd
from rondel.torch._optimizer import bucket_plan
from rondel.torch.distributed.hooks import bf16_hook

LIMIT = 0.2
PASSES = "_foreach_norm", "_foreach_mul_", "_amp_foreach_non_finite_check_and_unscale_"


def loss_of(model, batch):
    return (model(batch) - 1).square().sum(1).mean()


def plain_sgd(model, **options):
    return torch.optim.SGD(model.parameters(), lr=0.5, **options)


def check_against_torchs_clipping(model, optimizer, all_batches, edit=list, tolerance=1e-5):
    alone = network()
    reference = plain_sgd(alone)
    for batch in all_batches:
        reference.zero_grad()
        loss_of(alone, batch.flatten(0, 1)).backward()
        edit(alone.parameters())
        norm = nn.utils.clip_grad_norm_(alone.parameters(), LIMIT)
        reference.step()
    assert norm > LIMIT
    own = torch.cat([weights(model), optimizer.grad_norm.cpu()[None]])
    expected = torch.cat([weights(alone), norm[None]])
    torch.testing.assert_close(own, expected, rtol=tolerance, atol=tolerance)
    assert torch.equal(hvd.broadcast(own, 0), own)


@on([Setup("nccl"), Setup("ipc")])
@pytest.mark.parametrize(
    ("compression", "tolerance"),
    [(hvd.Compression.none, 1e-5), (hvd.Compression.bf16, 1e-2)],
    ids=["float32", "bfloat16"],
)
def test_a_fused_step_takes_no_further_pass_and_no_wait(rank, monkeypatch, compression, tolerance):
    """The weights are too large for a bucket here, and the biases are not."""
    monkeypatch.setattr(bucket_plan, "BUCKET_BYTES", 64)
    model, scaler = network().cuda(), torch.amp.GradScaler(init_scale=1024)
    optimizer = hvd.DistributedOptimizer(
        plain_sgd(model, fused=True), compression=compression, max_grad_norm=LIMIT
    )
    all_batches = batches(4)
    own_batches = all_batches[:, rank].cuda()
    if rank == 1:
        own_batches[2] = torch.nan

    def scaled_steps(some_batches):
        for batch in some_batches:
            optimizer.zero_grad()
            scaler.scale(loss_of(model, batch)).backward()
            scaler.step(optimizer)
            scaler.update()

    with monkeypatch.context() as patches:
        for name in PASSES:
            patches.delattr(torch, name)
        scaled_steps(own_batches[:2])
        with gpu_job.held_stream():
            scaled_steps(own_batches[2:])
    assert scaler.get_scale() == 512
    check_against_torchs_clipping(model, optimizer, all_batches[[0, 1, 3]], tolerance=tolerance)


def triple_one_gradient(parameters):
    next(iter(parameters)).grad.mul_(3)


@on([Setup("nccl")])
@pytest.mark.parametrize("change", ["none", "edit", "unscale"])
def test_a_change_after_the_reduction_counts(rank, monkeypatch, change):
    monkeypatch.setattr(bucket_plan, "BUCKET_BYTES", 300)
    model = network().cuda()
    optimizer = hvd.DistributedOptimizer(plain_sgd(model), max_grad_norm=LIMIT)
    scaler = torch.amp.GradScaler(enabled=change == "unscale")
    edit = triple_one_gradient if change == "edit" else list
    for batch in (all_batches := batches(3)):
        optimizer.zero_grad()
        scaler.scale(loss_of(model, batch[rank].cuda())).backward()
        edit(model.parameters())
        scaler.step(optimizer)
        scaler.update()
    check_against_torchs_clipping(model, optimizer, all_batches, edit)


@on([Setup("nccl", hosts=2)])
@pytest.mark.skipif(REAL, reason="only the stand-in has counters")
def test_the_compressing_hook_halves_the_traffic_of_ddp(rank):
    traffic = []
    for hook in (None, bf16_hook):
        model, optimizer = by_ddp(network(width=32, bias=False), hook)
        for batch in (all_batches := batches(3, width=32)):
            torch.cuda.synchronize()
            gpu_job.reset_counts()
            take_step(model, optimizer, batch[rank].cuda())
        torch.cuda.synchronize()
        traffic += gpu_job.counts("nccl_bytes_between_hosts").values()
        check_against_one_process(model, network(width=32, bias=False), all_batches, 2e-3)
    assert traffic[1] * 2 == traffic[0] and (traffic[0] > 0) == (rank % 2 == 1 or shares_gpus())


@on([Setup("nccl")])
def test_the_norm_after_a_call_of_torch_distributed_a_skipped_step_and_in_float16(rank):
    weight = nn.Parameter(torch.zeros(4, device="cuda"))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 0), max_grad_norm=1)
    weight.sum().backward()
    dist.all_reduce(weight.grad)
    optimizer.step()
    assert optimizer.grad_norm.item() == 2 * hvd.size()

    scaler = torch.amp.GradScaler()
    optimizer.zero_grad()
    scaler.scale(weight.sum() * torch.inf).backward()
    scaler.step(optimizer)
    assert not optimizer.grad_norm.isfinite()

    half = nn.Parameter(torch.zeros(4, dtype=torch.float16))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([half], 0), max_grad_norm=1024)
    half.backward(torch.full_like(half, 2.0**15))
    optimizer.step()
    assert optimizer.grad_norm.item() == 2**16 and half.grad.tolist() == [512] * 4


@on([Setup("nccl")])
@pytest.mark.filterwarnings("ignore:GradScaler is going to stop")
def test_an_optimizer_that_unscales_by_itself_gets_the_scaler(rank):
    class Unscaling(torch.optim.SGD):
        _step_supports_amp_scaling = True

        def step(self, closure=None, grad_scaler=None):
            return grad_scaler

    weight, scaler = nn.Parameter(torch.zeros(4, device="cuda")), torch.amp.GradScaler()
    optimizer = hvd.DistributedOptimizer(Unscaling([weight], 0))
    scaler.scale(weight.sum()).backward()
    assert scaler.step(optimizer) is scaler

    weight, scaler = nn.Parameter(torch.zeros(4, device="cuda")), torch.amp.GradScaler()
    optimizer = hvd.DistributedOptimizer(Unscaling([weight], 0), max_grad_norm=1)
    scaler.scale(weight.sum()).backward()
    with pytest.raises(RuntimeError, match="its gradients are still scaled"):
        scaler.step(optimizer)
