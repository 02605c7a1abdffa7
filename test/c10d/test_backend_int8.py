"""int8_hook, on two pretended hosts."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import rondel
from rondel.torch.distributed.hooks import Int8State, int8_hook

pytestmark = pytest.mark.ranks(4)

GRADIENT = torch.where(torch.arange(96) % 32 == 0, 1.0, 1e-3)
ERROR = 2**-6  # This is the most that one step's roundings take from the average.


class Linear(nn.Module):
    """Each weight's gradient is its input. DDP starts with one bucket, and rebuilds it as three."""

    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList(torch.zeros(96) for _ in range(3))

    def forward(self, inputs):
        return sum(weight @ x for weight, x in zip(self.weights, inputs, strict=True))


@pytest.fixture
def two_hosts(monkeypatch):
    rondel.init()
    monkeypatch.setenv("RONDEL_HOST_ID", str(rondel.rank() // 2))
    rondel.shutdown()
    dist.init_process_group("rondel")
    yield
    dist.destroy_process_group()
    rondel.shutdown()


def hooked(state, **options):
    model = DistributedDataParallel(Linear(), bucket_cap_mb=1e-4, **options)
    model.register_comm_hook(state, int8_hook)
    return model


def gradients(model, inputs=(GRADIENT,) * 3):
    model.zero_grad()
    model(inputs).backward()
    return torch.stack([weight.grad for weight in model.parameters()])


@pytest.mark.usefixtures("two_hosts")
def test_errors_are_fed_back_but_not_after_an_overflow():
    for as_views in False, True:
        state = Int8State()
        model = hooked(state, gradient_as_bucket_view=as_views)
        steps = [gradients(model) for _ in range(60)]
        assert steps[0][0, :2].tolist() == [1, 0]
        assert (sum(steps) - 60 * GRADIENT).abs().max() <= ERROR
    assert not copy.deepcopy(state)._places

    overflowed = GRADIENT.clone()
    overflowed[5] = torch.inf if dist.get_rank() == 3 else 0
    skipped = gradients(model, (GRADIENT * 1e20, overflowed, GRADIENT))
    assert skipped.isfinite().logical_not().nonzero().tolist() == [[1, 5]]
    assert torch.equal(gradients(model), steps[0])


@pytest.mark.usefixtures("two_hosts")
def test_rebuilding_the_buckets_loses_no_errors():
    model = hooked(Int8State())
    zeros = (torch.zeros(96),) * 3
    total = gradients(model) + sum(gradients(model, zeros) for _ in range(6))
    assert torch.equal(total, GRADIENT.expand(3, -1))


@pytest.mark.usefixtures("two_hosts")
def test_an_overflow_in_a_bucket_without_a_residual_clears_the_others():
    module = Linear()
    module.weights[2].data = torch.zeros(96, dtype=torch.float64)
    model = DistributedDataParallel(module)
    model.register_comm_hook(Int8State(), int8_hook)
    finite = GRADIENT, GRADIENT, GRADIENT.double()
    first = gradients(model, finite)
    gradients(model, (GRADIENT * 1e20, GRADIENT, finite[2] * torch.inf))
    assert torch.equal(gradients(model, finite), first)


@pytest.mark.usefixtures("two_hosts")
@pytest.mark.skipif(torch.__version__ < "2.4", reason="DDP takes no complex parameters")
def test_complex_parameters():
    model = DistributedDataParallel(nn.Linear(3, 1, bias=False, dtype=torch.complex64))
    model.register_comm_hook(Int8State(), int8_hook)
    for _ in range(3):
        model.zero_grad()
        model(torch.full((3,), 1 + 2j * dist.get_rank())).real.sum().backward()
        assert model.module.weight.grad.tolist() == [[1 - 3j] * 3]


@pytest.mark.usefixtures("rank")
def test_one_host_is_exact_and_the_state_is_checked():
    state = Int8State()
    assert torch.equal(gradients(hooked(state)), GRADIENT.expand(3, -1))
    assert not state._places
    with pytest.raises(TypeError, match="Int8State"):
        int8_hook(None, None)
