"""Tests PyTorch's own ways to train in parallel on the backend."""

from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from joined_batch import batches, check, loss_of, network, optimizer_for, train, weights
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

import rondel.torch
from rondel.torch.distributed import hooks

SIZE = 4
pytestmark = pytest.mark.ranks(SIZE)
needs_meshes = pytest.mark.skipif(torch.__version__ < "2.6", reason="this torch has no FSDP2")


def shares(rank, size=SIZE):
    return batches()[:, rank::size]


def on_all_ranks(model):
    gathered = [None] * SIZE
    dist.all_gather_object(gathered, weights(model))
    return gathered


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bucket_cap_mb": 1e-5, "gradient_as_bucket_view": True},
        {"static_graph": True},
    ],
    ids=["plain", "many_buckets", "static_graph"],
)
def test_ddp(rank, options):
    model = DistributedDataParallel(network(seed=rank), **options)
    check(on_all_ranks(train(model, shares(rank))))


def test_ddp_with_a_hook(rank):
    model = DistributedDataParallel(network(seed=rank))
    model.register_comm_hook(None, allreduce_hook)
    check(on_all_ranks(train(model, shares(rank))))


@pytest.mark.parametrize(
    ("hook", "dtype"),
    [(hooks.bf16_hook, torch.bfloat16), (hooks.fp16_hook, torch.float16)],
    ids=["bf16", "fp16"],
)
def test_a_compressing_hook_adds_in_float32(rank, hook, dtype):
    """In 16 bits, each of the small values would vanish beside the first."""
    model = DistributedDataParallel(nn.Linear(1, 1, bias=False))
    model.register_comm_hook(None, hook)
    eps = torch.finfo(dtype).eps
    model(torch.tensor([[eps * 0.375 if rank else 1 + eps / 4]])).backward()
    assert model.module.weight.grad.item() == (1 + eps) / SIZE


def test_a_compressing_hook_names_the_backend_that_it_needs(rank, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    gloo = dist.new_group(backend="gloo")
    dist.barrier()  # No rank may destroy that group while another is still connecting.
    bucket = SimpleNamespace(buffer=lambda: torch.ones(1))
    with pytest.raises(ValueError, match='needs the backend "rondel" for cpu tensors'):
        hooks.bf16_hook(gloo, bucket)


class Tables(nn.Module):
    """This model has sparse gradients, and a parameter that no step uses."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(4, 3, sparse=True)
        self.unused = nn.Parameter(torch.ones(2))
        self.bias = nn.Parameter(torch.ones(3))

    def forward(self, inputs):
        return self.table(inputs[:, :4].argmax(1)) + self.bias


def test_ddp_with_sparse_and_unused_parameters(rank):
    model = DistributedDataParallel(Tables(), find_unused_parameters=True)
    check(on_all_ranks(train(model, shares(rank))), weights(train(Tables(), batches())))
    assert model.module.unused.grad is None


def test_ddp_with_uneven_inputs(rank):
    model = DistributedDataParallel(network())
    with model.join():
        train(model, shares(rank)[: 3 if rank else 2])
    alone = network()
    optimizer = optimizer_for(alone)
    train(alone, batches()[:2], optimizer)
    rest = torch.cat([shares(peer)[2:] for peer in range(1, SIZE)], 1)
    train(alone, rest, optimizer, lambda *arguments: loss_of(*arguments) * 3 / SIZE)
    check(on_all_ranks(model), weights(alone))


def test_ddp_can_average_over_the_ranks_that_have_not_joined(rank):
    model = DistributedDataParallel(nn.Linear(1, 1, bias=False))
    with model.join(divide_by_initial_world_size=False):
        for step in range(rank + 1):
            model.zero_grad()
            model(torch.full([1], 12.0 * rank)).backward()
            assert model.module.weight.grad == 6 * (step + SIZE - 1)


@pytest.mark.parametrize(("hook", "extra"), [("ALLREDUCE", 2**-14), ("FP16_COMPRESS", 0)])
def test_ddp_with_a_built_in_hook(rank, hook, extra):
    model = DistributedDataParallel(nn.Linear(1, 1, bias=False))
    model._register_builtin_comm_hook(getattr(dist.BuiltinCommHookType, hook))
    model(torch.full([1], rank + 1 + 2**-14)).backward()
    assert model.module.weight.grad == 2.5 + extra


def test_compiled_ddp(rank):
    model = DistributedDataParallel(network(seed=rank))
    train(torch.compile(model, backend="eager"), shares(rank))
    check(on_all_ranks(model))


def test_a_compiled_function_makes_calls(rank):
    @torch.compile(backend="eager")
    def step(value):
        value = value + rank
        dist.all_reduce(value, async_op=True).wait()
        value = value + rank
        dist.broadcast(value, 1)
        dist.barrier()
        value = value + rank
        dist.recv(value, rank - 1) if rank % 2 else dist.send(value, rank + 1)
        return value * 2

    assert step(torch.zeros(1)) == 2 * (7 + rank - rank % 2)


def test_ddp_raises_the_engines_error(rank):
    model = DistributedDataParallel(network())
    loss = loss_of(model, shares(rank)[0])
    with pytest.raises(RuntimeError, match="rank 0 passed barrier"):
        dist.barrier() if rank == 0 else loss.backward()


def test_zero_redundancy(rank):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = DistributedDataParallel(network(seed=rank))
    optimizer = optimizer_for(model, ZeroRedundancyOptimizer, optimizer_class=torch.optim.SGD)
    check(on_all_ranks(train(model, shares(rank), optimizer)))


def mesh_of(**extents):
    from torch.distributed.device_mesh import init_device_mesh

    return init_device_mesh("cpu", tuple(extents.values()), mesh_dim_names=tuple(extents))


def sharded(model, mesh):
    from torch.distributed.fsdp import fully_shard

    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    return model


@needs_meshes
@pytest.mark.parametrize("extents", [{"shard": 4}, {"copy": 2, "shard": 2}], ids=["1d", "2d"])
def test_fsdp2(rank, extents):
    model = sharded(network(), mesh_of(**extents))
    assert len(model[0].weight.to_local()) == 12 // extents["shard"]
    check(on_all_ranks(train(model, shares(rank))))


@needs_meshes
def test_tensor_parallel(rank):
    from torch.distributed.tensor import parallel

    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    model = parallel.parallelize_module(network(), mesh_of(model=4), plan)
    check(on_all_ranks(train(model, batches())))


@needs_meshes
def test_a_sharded_checkpoint(rank, shared_path):
    from torch.distributed import checkpoint

    mesh = mesh_of(shard=4)
    checkpoint.save(sharded(network(), mesh).state_dict(), checkpoint_id=shared_path)
    model = sharded(network(seed=1), mesh)
    checkpoint.load(model.state_dict(), checkpoint_id=shared_path)
    check(on_all_ranks(model), weights(network()))


@needs_meshes
def test_a_checkpoint_from_rank_0_is_saved_in_the_background(rank, shared_path):
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

    mesh = mesh_of(shard=4)
    first, second = (sharded(network(seed=1), mesh) for _ in range(2))
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(first, {} if rank else network().state_dict(), options=options)
    checkpoint.async_save(first.state_dict(), checkpoint_id=shared_path).result()
    checkpoint.load(second.state_dict(), checkpoint_id=shared_path)
    check(on_all_ranks(second), weights(network()))


@pytest.mark.parametrize("ddp_first", [False, True])
def test_ddp_beside_a_distributed_optimizer_is_refused(rank, ddp_first):
    plain = network()
    model = DistributedDataParallel(plain) if ddp_first else None
    optimizer = rondel.torch.DistributedOptimizer(optimizer_for(plain))
    model = model or DistributedDataParallel(plain)
    with pytest.raises(RuntimeError, match="would both reduce"):
        train(model, shares(rank), optimizer)
