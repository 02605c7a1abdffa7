"""The cases of test_ray.py. They share one Ray, which is slow to start."""

import importlib
import os
import runpy
import socket
import sys
from pathlib import Path

import pytest
import ray
import sitecustomize
import torch
import torch.distributed as dist
from joined_batch import batches, check, network, optimizer_for, saved, train, weights
from ray.train import ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer, prepare_model

EXAMPLES = Path(__file__).parents[2] / "examples/jobs"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def train_and_save(config):
    rank = dist.get_rank()
    assert dist.get_backend() == "rondel"
    model = train(prepare_model(network(seed=rank)), batches().chunk(2, 1)[rank])
    torch.save(weights(model), config["folder"] / f"weights-{rank}.pt")


def case_train():
    TorchTrainer(
        train_and_save,
        train_loop_config={"folder": Path.cwd()},
        torch_config=TorchConfig(backend="rondel"),
        scaling_config=ScalingConfig(num_workers=2),
    ).fit()
    check(saved(Path(), 2))


@ray.remote(num_cpus=1)
class Actor:
    def with_init(self, rank, port):
        import rondel.torch as hvd

        hvd.init(rank=rank, size=2, rendezvous=f"127.0.0.1:{port}", secret="known to both actors")
        model = network()
        optimizer = hvd.DistributedOptimizer(optimizer_for(model), model.named_parameters())
        train(model, batches().chunk(2, 1)[rank], optimizer)
        hvd.shutdown()
        return weights(model)

    def with_group(self, rank, port):
        if dist.is_initialized():
            dist.destroy_process_group()
        dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
        assert dist.get_backend() == "rondel"
        model = torch.nn.parallel.DistributedDataParallel(network(seed=rank))
        return weights(train(model, batches().chunk(2, 1)[rank]))

    def barrier(self):
        dist.barrier()


def case_actors_of_which_one_is_replaced():
    def run(method, port):
        check(ray.get([getattr(each, method).remote(n, port) for n, each in enumerate(actors)]))

    taken_over = Actor.options(runtime_env={"env_vars": {"RONDEL_TAKE_OVER": "1"}})
    actors, port = [taken_over.remote() for _ in range(2)], free_port()
    run("with_init", free_port())
    run("with_group", port)
    ray.kill(actors[1])
    with pytest.raises(RuntimeError, match=r"rank 1 .*is gone"):
        ray.get(actors[0].barrier.remote())
    actors[1] = taken_over.remote()
    run("with_group", port)
    for each in actors:
        ray.kill(each)


def case_the_examples():
    for name in ("ray_train.py", "ray_actors.py"):
        runpy.run_path(EXAMPLES / name, run_name="__main__")


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    for module, (function, stub) in sitecustomize.STUBS.items():
        assert getattr(importlib.import_module(module), function) is stub
    ray.init(num_cpus=2, object_store_memory=100 << 20, include_dashboard=False)
    for name in sys.argv[1:]:
        globals()[f"case_{name}"]()
        os.write(1, f"passed: {name}\n".encode())
    ray.shutdown()
