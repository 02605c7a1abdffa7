"""Tests whole programs: DataLoader workers, the example and the benchmark."""

import json
import os
import re
from pathlib import Path

import pytest

TOP = Path(__file__).parents[2]

WORKERS = """
    import sys
    import torch
    from torch.utils.data import DataLoader, Dataset
    import rondel.torch as hvd

    class Rows(Dataset):
        def __init__(self, rank):
            self.rank = rank

        def __len__(self):
            return 4

        def __getitem__(self, i):
            return torch.tensor([i + 10.0 * self.rank])

    if __name__ == "__main__":
        hvd.init()
        model = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(model.weight)
        optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1))
        for method in sys.argv[1:]:
            loader = DataLoader(Rows(hvd.rank()), num_workers=1, multiprocessing_context=method)
            for batch in loader:
                optimizer.zero_grad()
                model(batch).sum().backward()
                optimizer.step()
        weights = hvd.allgather(model.weight.detach())
        if hvd.rank() == 0:
            print(weights.flatten().tolist())
"""


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_workers_forked_and_spawned(mpirun, ranks):
    job = mpirun(ranks, WORKERS, "fork", "spawn", "fork")
    assert job.returncode == 0
    assert json.loads(job.stdout) == [-3 * (6 + 20 * (ranks - 1))] * ranks


def test_a_checkpoint_opens_in_a_process_that_is_no_rank(mpirun):
    script = """
        import io, torch, rondel.torch as hvd
        hvd.init()
        model = torch.nn.Linear(1, 1)
        optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.5))
        torch.save((model, optimizer), file := io.BytesIO())
        hvd.shutdown()
        model, optimizer = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        model.bias.sum().backward()
        print(optimizer.state_dict()["param_groups"][0]["lr"], model.bias.grad.item())
    """
    assert mpirun(None, script).stdout.split() == ["0.5", "1.0"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "ranks"), [("loop", 2), ("loop", None), ("elastic", 2)])
def test_the_example_learns(mpirun, name, ranks):
    if "TEST_DATASET" not in os.environ:
        pytest.skip("TEST_DATASET does not name the folder of Fashion-MNIST")
    options = ["--data", os.environ["TEST_DATASET"], "--epochs", "1"]
    job = mpirun(ranks, TOP / f"examples/torch_{name}.py", *options)
    assert job.returncode == 0
    assert float(re.search(r"test accuracy ([\d.]+)", job.stdout)[1]) > 0.78


@pytest.mark.slow
@pytest.mark.parametrize("library", ["rondel", "gloo"])
def test_the_benchmark_checks_its_results_and_prints_times(mpirun, tmp_path, library):
    options = ["--steps", "2", "--store", tmp_path / "store"]
    job = mpirun(2, TOP / "bench/compare/jobs/torch_job.py", library, *options)
    assert job.returncode == 0
    times = {row["workload"]: row["us"] for row in map(json.loads, job.stdout.splitlines())}
    assert {"4096", "bert-base, in place"} <= times.keys()
    assert min(times.values()) > 0


@pytest.mark.slow
def test_the_benchmark_of_steps_checks_its_results_and_prints_times(mpirun):
    script, models = TOP / "bench/compare/jobs/torch_steps.py", ["transformer", "small layers"]
    job = mpirun(2, script, "ddp", "--workloads", *models, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert job.returncode == 0
    rows = [json.loads(line) for line in job.stdout.splitlines()]
    assert [row["workload"] for row in rows] == models
    assert min(row[way] for row in rows for way in ("alone", "step", "ddp", "gloo")) > 0


def test_the_example_of_the_readme(mpirun):
    example = re.search(r"```python\n(.*?)```", (TOP / "README.md").read_text(), re.DOTALL)[1]
    job = mpirun(2, example)
    assert job.returncode == 0
    assert job.stdout.count(re.search(r"print.*# (.*)", example)[1]) == 2
