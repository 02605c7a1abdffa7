"""SyncBatchNorm equals PyTorch's own layer on the joined batch."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_training import assert_agree, random_tensor, sgd

import rondel.torch as hvd

pytestmark = pytest.mark.ranks(2)


@pytest.mark.parametrize("rows", [(3, 3), (1, 4), (0, 5)], ids=str)
@pytest.mark.parametrize(
    ("options", "extents"),
    [({}, []), ({"momentum": None}, [2]), ({"affine": False, "track_running_stats": False}, [2])],
    ids=str,
)
def test_outputs_gradients_and_statistics(rows, options, extents):
    model = nn.Sequential(hvd.SyncBatchNorm(3, **options), nn.PReLU()).double()
    reference = nn.Sequential(nn.BatchNorm1d(3, **options), nn.PReLU()).double()
    optimizers = hvd.DistributedOptimizer(sgd(model), op=hvd.Sum), sgd(reference)
    for step in range(2):
        whole = random_tensor(sum(rows), 3, *extents, seed=step).requires_grad_()
        part = whole.detach().split(rows)[hvd.rank()].requires_grad_()
        outputs = model(part), reference(whole)
        for output, optimizer in zip(outputs, optimizers, strict=True):
            optimizer.zero_grad()
            output.sin().sum().backward()
            optimizer.step()
        assert_close(outputs[0], outputs[1].split(rows)[hvd.rank()])
        assert_close(part.grad, whole.grad.split(rows)[hvd.rank()])
    assert_agree(model, reference)
    if hvd.rank():  # Only one rank evaluates, so it must not communicate.
        assert_close(model.eval()(whole), reference.eval()(whole))


@pytest.mark.parametrize(("dtype", "mean"), [(torch.float32, 1e3), (torch.bfloat16, 0)])
def test_narrow_types_and_a_mean_far_from_zero(dtype, mean):
    whole = (random_tensor(8, 3, 2, 2, seed=0) + mean).to(dtype, memory_format=torch.channels_last)
    output = hvd.SyncBatchNorm(3)(whole.chunk(2)[hvd.rank()])
    expected = nn.BatchNorm2d(3).double()(whole.double()).chunk(2)[hvd.rank()]
    assert_close(output, expected.to(dtype), rtol=1e-2, atol=1e-3)


def test_bad_batches():
    with pytest.raises(ValueError, match="all ranks have 1"):
        hvd.SyncBatchNorm(3)(torch.ones(hvd.rank(), 3))
    with pytest.raises(ValueError, match=r"expected \(N, 3, ...\), not \(2, 1\)"):
        hvd.SyncBatchNorm(3)(torch.ones(2, 1))
