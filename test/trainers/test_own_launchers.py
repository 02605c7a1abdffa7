"""Tests accelerate and Lightning where they start the ranks themselves."""

import socket
import sys
from pathlib import Path

import pytest
from joined_batch import check, saved

TAKE_OVER = {"RONDEL_TAKE_OVER": "1"}
slow = pytest.mark.slow

PRELUDE = """
    import os, sys
    import torch, torch.distributed as dist
    from joined_batch import ROWS, batches, loss_of, network, optimizer_for, save
    from torch.utils.data import DataLoader, DistributedSampler

    rows = batches().flatten(0, 1)
"""

ACCELERATE = """
    from accelerate import Accelerator, notebook_launcher

    def work():
        if "RONDEL_TAKE_OVER" in os.environ:
            accelerator = Accelerator()
        else:
            dist.init_process_group("rondel")
            accelerator = Accelerator(cpu=True)
        assert (dist.get_backend(), accelerator.num_processes) == ("rondel", 2)
        model, loader = network(seed=accelerator.process_index), DataLoader(rows, ROWS // 2)
        model, optimizer, loader = accelerator.prepare(model, optimizer_for(model), loader)
        for batch in loader:
            optimizer.zero_grad()
            accelerator.backward(loss_of(model, batch))
            optimizer.step()
        save(model, accelerator.process_index)
        accelerator.end_training()
"""

LIGHTNING = """
    import lightning
    from lightning.pytorch.strategies import DDPStrategy

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = network(seed=int(os.environ.get("LOCAL_RANK", 0)))

        def train_dataloader(self):
            return DataLoader(rows, ROWS // 2, sampler=DistributedSampler(rows, shuffle=False))

        def training_step(self, batch):
            assert dist.get_backend() == "rondel" and "RANK" not in os.environ
            return loss_of(self.model, batch)

        def configure_optimizers(self):
            return optimizer_for(self)

        def on_train_end(self):
            save(self.model, self.global_rank)

    if __name__ == "__main__":
        backend = None if "RONDEL_TAKE_OVER" in os.environ else "rondel"
        strategy = DDPStrategy(process_group_backend=backend, start_method=sys.argv[1])
        options = dict(max_epochs=1, logger=False, enable_checkpointing=False)
        lightning.Trainer(accelerator="cpu", devices=2, strategy=strategy, **options).fit(Module())
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def train(mpirun, tmp_path):
    def run(script, *arguments, env, via=()):
        job = mpirun(
            None, PRELUDE + script, *arguments, env=env | {"OMP_NUM_THREADS": "1"}, via=via
        )
        assert job.returncode == 0
        assert job.stderr.count("rondel: ") == job.stderr.count("rondel: taking over") == len(env)
        assert "rondel[" not in job.stderr
        check(saved(tmp_path, 2))

    return run


@pytest.mark.parametrize("env", [TAKE_OVER, pytest.param({}, marks=slow)], ids=["taken", "asked"])
def test_accelerate_launch(train, port, env):
    """Only --multi_gpu makes it start several processes, also where there is no GPU."""
    launch = [Path(sys.executable).with_name("accelerate"), "launch", "--multi_gpu"]
    flags = ["--num_processes=2", f"--main_process_port={port}"]
    train(ACCELERATE + "\n    work()", env=env, via=[*launch, *flags])


@pytest.mark.parametrize("env", [pytest.param(TAKE_OVER, marks=slow), {}], ids=["taken", "asked"])
def test_notebook_launcher(train, port, env):
    train(
        ACCELERATE + f"\n    notebook_launcher(work, num_processes=2, use_port='{port}')", env=env
    )


@pytest.mark.parametrize(
    ("method", "env"),
    [
        ("popen", {}),
        pytest.param("popen", TAKE_OVER, marks=slow),
        pytest.param("spawn", {}, marks=slow),
        pytest.param("fork", TAKE_OVER, marks=slow),
    ],
)
def test_lightning(train, method, env):
    train(LIGHTNING, method, env=env)
