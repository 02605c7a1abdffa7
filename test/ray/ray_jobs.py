"""The cases of test_ray.py. They share one Ray, which is slow to start."""

import importlib
import os
import runpy
import socket
import sys
from pathlib import Path
from unittest import mock

import pytest
import ray
import sitecustomize
import torch
import torch.distributed as dist
from events import HANG_SECONDS
from joined_batch import batches, check, network, optimizer_for, saved, train, weights
from ray.train import ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer, prepare_model

import horovod.ray
import rondel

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


def executor(**options):
    settings = horovod.ray.RayExecutor.create_settings(HANG_SECONDS, None, None, HANG_SECONDS)
    return horovod.ray.RayExecutor(settings, **options)


class Adder:
    def __init__(self, start, step):
        rondel.init()
        self.value = start + step * rondel.rank()

    def total(self):
        return int(rondel.allreduce(self.value, op=rondel.Sum))


def sum_unless(failing_rank, fail=None):
    rondel.init()
    if rondel.rank() == failing_rank:
        fail()
    return int(rondel.allreduce(rondel.rank() + 1, op=rondel.Sum))


def case_an_executor():
    job = executor(num_hosts=1, num_workers_per_host=2, use_gpu=True)
    job.start(Adder, [10], {"step": 5}, extra_env_vars={"EXTRA": 7})
    assert job.execute(Adder.total) == [25, 25]
    assert job.execute_single(lambda adder: adder.value) == 10
    names = ("EXTRA", "HOROVOD_RANK", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE")
    assert job.run(lambda: "".join(os.environ[name] for name in names)) == ["7002", "7112"]
    assert set(job.run(os.getenv, ["CUDA_VISIBLE_DEVICES"])) in ({"0,1"}, {"1,0"})
    assert ray.get(job.run_remote(sum_unless, kwargs={"failing_rank": None})) == [3, 3]

    with pytest.raises(ZeroDivisionError):
        job.run(sum_unless, [1, lambda: 1 / 0])
    assert job.execute(Adder.total) == [25, 25]
    with pytest.raises(rondel.RondelError, match="raised KeyError: 'absent'"):
        ray.get(job.run_remote(sum_unless, [0, lambda: {}["absent"]])[1])
    assert job.execute(Adder.total) == [25, 25]
    job.shutdown()
    with pytest.raises(ValueError, match=r"call start\(\) first"):
        job.run(print)


def case_an_executor_in_a_placement_group():
    group = ray.util.placement_group([{"CPU": 2}])
    with mock.patch.object(ray.util, "get_current_placement_group", return_value=group):
        with pytest.raises(ValueError, match="has room for 2 of the 3 workers"):
            executor(num_workers=3).start()
        job = executor(num_workers=2)
        job.start()
    assert job.run(sum_unless, [None]) == [3, 3]
    with pytest.raises((ray.exceptions.RayActorError, rondel.RondelError)):
        job.run(sum_unless, [1, lambda: os._exit(1)])
    job.shutdown()
    assert ray.util.placement_group_table(group)["state"] == "CREATED"
    ray.util.remove_placement_group(group)


def case_what_an_executor_refuses():
    for options in ({}, {"num_workers": 0}, {"num_workers": 1, "gpus_per_worker": 1}):
        with pytest.raises(ValueError, match="_worker"):
            executor(**options)
    for use in (lambda: executor(min_workers=1), horovod.ray.ElasticRayExecutor):
        with pytest.raises(NotImplementedError, match="no elastic jobs on Ray"):
            use()
    job = executor(num_hosts=2)
    job.settings.placement_group_timeout_s = 0
    with pytest.raises(TimeoutError, match="no room for"):
        job.start()


def case_the_examples():
    for name in ("ray_train.py", "ray_actors.py"):
        runpy.run_path(EXAMPLES / name, run_name="__main__")


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    for module, (function, stub) in sitecustomize.STUBS.items():
        assert getattr(importlib.import_module(module), function) is stub
    # Ray only counts these GPUs, and nothing runs on them.
    ray.init(num_cpus=2, num_gpus=2, object_store_memory=100 << 20, include_dashboard=False)
    for name in sys.argv[1:]:
        globals()[f"case_{name}"]()
        os.write(1, f"passed: {name}\n".encode())
    ray.shutdown()
