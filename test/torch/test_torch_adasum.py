"""op=Adasum in the calls and the optimizer, against one process that plays every rank."""

import copy
import pickle

import numpy as np
import pytest
import torch
from adasum import adasum
from torch import nn

import rondel.torch as hvd

pytestmark = pytest.mark.ranks(2)


@pytest.fixture
def rank():
    return hvd.rank()


def random(rank, *shape, step=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(100 * step + rank)) + 1


def combined(tensors):
    return torch.tensor(adasum([x.detach().numpy() for x in tensors])).to(tensors[0].dtype)


def test_the_calls_and_their_gradients(rank):
    inputs = [[random(x, 3, 2), random(x, 5).double()] for x in range(2)]
    upstream = [[random(x, 3, 2, step=1), random(x, 5, step=1).double()] for x in range(2)]
    own = [x.clone().requires_grad_() for x in inputs[rank]]
    results = hvd.grouped_allreduce(own, op=hvd.Adasum)
    torch.autograd.backward(results, upstream[rank])
    for i, result in enumerate(results):
        torch.testing.assert_close(result, combined([x[i] for x in inputs]))
        torch.testing.assert_close(own[i].grad, combined([x[i] for x in upstream]))
        handle = hvd.allreduce_async_(inputs[rank][i].clone(), op=hvd.Adasum)
        assert torch.equal(hvd.synchronize(handle), result)
    with pytest.raises(NotImplementedError, match="Adasum needs a dense"):
        hvd.sparse_allreduce_async(inputs[rank][0].to_sparse(), op=hvd.Adasum)


class Network(nn.Module):
    """It has a sparse gradient, a complex weight, one that only rank 1 uses, and a frozen one."""

    def __init__(self, sparse=False):
        super().__init__()
        self.table = nn.Embedding.from_pretrained(random(7, 4, 3), freeze=False, sparse=sparse)
        self.dense = nn.Parameter(random(8, 2, 3).T)
        self.waves = nn.Parameter(torch.view_as_complex(random(9, 2, 2)))
        self.rare = nn.Parameter(random(10, 2))
        self.frozen = nn.Parameter(random(11, 2), requires_grad=False)

    def forward(self, rank, step):
        hidden = self.table(torch.tensor([rank, 2])) * random(rank, 2, 3, step=step)
        output = hidden @ self.dense + self.waves.abs() + self.frozen
        return (output + self.rare if rank else output).square().mean()


def plain_step(model, optimizer, rank, step):
    optimizer.zero_grad()
    model(rank, step).backward()
    optimizer.step()


def two_passes_and_clipping(model, optimizer, rank, step):
    optimizer.zero_grad()
    for part in range(2):
        model(rank, 2 * step + part).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()


def with_a_closure(model, optimizer, rank, step):
    def closure():
        optimizer.zero_grad()
        loss = model(rank, step)
        loss.backward()
        return loss

    assert optimizer.step(closure) > 0


def simulate(new_model, new_optimizer, take_step, steps=range(3)):
    models = [new_model() for _ in range(2)]
    optimizers = [new_optimizer(x.parameters()) for x in models]
    for step in steps:
        starts = [x.detach().clone() for x in models[0].parameters()]
        for rank in range(2):
            take_step(models[rank], optimizers[rank], rank, step)
        for start, *weights in zip(starts, *(x.parameters() for x in models), strict=True):
            new = start + combined([x - start for x in weights])
            for weight in weights:
                weight.data.copy_(new)
    return models[0]


def assert_matches(model, expected, tolerance=1e-5):
    hvd.check_replicas(model)
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=tolerance)


def momentum(parameters):
    return torch.optim.SGD(parameters, 0.01, momentum=0.9)


def distributed(model, new_optimizer=momentum, **options):
    optimizer = new_optimizer(model.parameters())
    return hvd.DistributedOptimizer(optimizer, model.named_parameters(), op=hvd.Adasum, **options)


class Doubling:
    def compress(self, tensor):
        return tensor * 2, None

    def decompress(self, tensor, context):
        return tensor / 2


CASES = {
    "sparse": (lambda: Network(sparse=True), momentum, plain_step, {}),
    "adamw": (Network, lambda x: torch.optim.AdamW(x, 0.05), plain_step, {}),
    "passes": (Network, momentum, two_passes_and_clipping, {"backward_passes_per_step": 2}),
    "closure": (Network, momentum, with_a_closure, {}),
    "fp16": (Network, momentum, plain_step, {"compression": hvd.Compression.fp16}),
    "compressor": (Network, momentum, plain_step, {"compression": Doubling()}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_optimizer_combines_the_changes_of_the_weights(rank, case):
    new_model, new_optimizer, take_step, options = CASES[case]
    model = new_model()
    optimizer = distributed(model, new_optimizer, **options)
    for step in range(3):
        take_step(model, optimizer, rank, step)
    expected = simulate(new_model, new_optimizer, take_step)
    assert_matches(model, expected, 2e-3 if case == "fp16" else 1e-5)


def test_a_copy_goes_on_and_so_does_one_with_an_earlier_scheduler(rank):
    model = Network()
    optimizer = momentum(model.parameters())
    torch.optim.lr_scheduler.StepLR(optimizer, 100)
    hvd.DistributedOptimizer(optimizer, op=hvd.Adasum)
    for step, clone in enumerate([copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), tuple]):
        plain_step(model, optimizer, rank, step)
        model, optimizer = clone((model, optimizer))
        optimizer.load_state_dict(optimizer.state_dict())
    assert_matches(model, simulate(Network, momentum, plain_step))


def test_the_optimizer_outlives_the_engine(rank):
    model = Network()
    optimizer = distributed(model)
    for step in range(3):
        plain_step(model, optimizer, rank, step)
        if step == 0:
            hvd.shutdown()
            hvd.init()
    assert_matches(model, simulate(Network, momentum, plain_step))


def real_network():
    model = Network()
    model.waves.requires_grad_(False)
    return model


@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="it scales only on GPUs")
@pytest.mark.parametrize("fused", [False, True])
def test_all_ranks_skip_a_step_in_which_one_overflows(rank, fused):
    def adam(parameters):
        return torch.optim.Adam([x for x in parameters if x.requires_grad], 0.05, fused=fused)

    model, scaler = real_network(), torch.amp.GradScaler("cpu", init_scale=8)
    optimizer = distributed(model, adam)
    for step in range(3):
        optimizer.zero_grad()
        scaler.scale(model(rank, step) * (np.inf if (rank, step) == (1, 1) else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 4
    assert_matches(model, simulate(real_network, adam, plain_step, steps=[0, 2]))


def test_weights_that_differ_stop_the_job(rank):
    model = Network()
    model.dense.data[0, 0] = rank
    optimizer = distributed(model)
    plain_step(model, optimizer, rank, 0)
    with pytest.raises(hvd.HorovodInternalError, match=r'"dense" differs .* after step 1'):
        plain_step(model, optimizer, rank, 1)


def test_a_rank_may_join(rank):
    model, alone = Network(), Network()
    optimizer, plain = distributed(model), momentum(alone.parameters())
    for step in range(3 * rank):
        plain_step(model, optimizer, rank, step)
        plain_step(alone, plain, rank, step)
    hvd.join()
    torch.testing.assert_close(model.state_dict(), alone.state_dict())


def test_what_cannot_work_is_refused():
    model = Network()
    for reason, options in [
        ("8 bits", {"compression": hvd.Compression.int8}),
        ("clip_grad_norm_", {"max_grad_norm": 1}),
        ("needs op=Average", {"gradient_predivide_factor": 2}),
    ]:
        with pytest.raises(ValueError, match=reason):
            distributed(model, **options)
    optimizer = distributed(model)
    with pytest.raises(NotImplementedError, match="without skip_synchronize"):
        optimizer.skip_synchronize()
    with pytest.raises(ValueError, match="already"):
        hvd.DistributedOptimizer(optimizer)
