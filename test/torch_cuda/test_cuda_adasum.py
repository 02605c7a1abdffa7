"""op=Adasum on CUDA tensors gives the bits that it gives on the CPU."""

import torch
from setups import EACH_PATH, on

import rondel.torch as hvd


@on(EACH_PATH)
def test_the_call_and_the_optimizer(rank):
    generator = torch.Generator().manual_seed(rank)
    own = [torch.randn(count, generator=generator) + 1 for count in (3, 5000)]
    expected = hvd.grouped_allreduce(own, op=hvd.Adasum)
    results = hvd.grouped_allreduce([x.cuda() for x in own], op=hvd.Adasum)
    weights = [torch.zeros(len(x)).cuda().requires_grad_() for x in own]
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(weights, 1), op=hvd.Adasum)
    for weight, values in zip(weights, own, strict=True):
        weight.grad = (-values).cuda()
    optimizer.step()
    for wanted, result, weight in zip(expected, results, weights, strict=True):
        assert torch.equal(result.cpu(), wanted)
        assert torch.equal(weight.detach().cpu(), wanted)
