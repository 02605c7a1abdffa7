"""Scripts that know nothing of Rondel, under `rondel run --take-over`."""

import subprocess
import venv

import pytest
from joined_batch import check, saved

from rondel import _takeover

NCCL_SCRIPT = """
    import os

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    assert (os.environ["LOCAL_RANK"], os.environ["LOCAL_WORLD_SIZE"]) == (str(rank), "2")

    import torch
    from joined_batch import ROWS, batches, network, save, train
    from torch.distributed import init_process_group
    from torch.utils.data import DataLoader, DistributedSampler
    import torch.distributed as dist

    def shares(rows, start):
        sampler = DistributedSampler(rows, shuffle=False)
        yield from DataLoader(
            rows, ROWS // size, sampler=sampler, num_workers=1, multiprocessing_context=start
        )

    if __name__ == "__main__":
        init_process_group("nccl", "file:///no/such/folder/store", rank=rank, world_size=size)
        for backend in ("gloo", "nccl", "cpu:gloo,cuda:nccl", None):
            group = dist.new_group(backend=backend)
            assert dist.get_backend(group) == "rondel"
        dist.monitored_barrier(group, timeout=60.0)
        model = torch.nn.parallel.DistributedDataParallel(network(seed=rank))
        rows = batches().flatten(0, 1)
        save(train(model, [*shares(rows[:ROWS], "fork"), *shares(rows[ROWS:], "spawn")]))
        dist.destroy_process_group()
        init_process_group()
        assert dist.get_backend() == "rondel"
"""


def said(job):
    return [line for line in job.stderr.splitlines() if line.startswith("rondel:")]


def test_an_nccl_script_with_forked_and_spawned_workers(take_over, tmp_path):
    job = take_over(2, NCCL_SCRIPT, seconds=600)
    assert job.returncode == 0
    check(saved(tmp_path, 2))
    (line,) = said(job)
    assert line.startswith('rondel: taking over "nccl": 2 ranks')


def test_other_pythons_stay_light_and_keep_their_sitecustomize(take_over, tmp_path):
    (tmp_path / "modules").mkdir()
    (tmp_path / "modules/sitecustomize.py").write_text("WHOSE = 'mine'")
    script = """
        import os, sitecustomize, sys
        assert not {"torch", "numpy", "rondel"} & set(sys.modules)
        os.write(1, f"{sitecustomize.WHOSE} {os.environ['RANK']}\\n".encode())
    """
    job = take_over(2, script, env={"RANK": "7"})
    assert sorted(job.stdout.splitlines()) == ["mine 0", "mine 1"]
    assert not said(job)


def test_the_variables_keep_the_users_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "a:b")
    path = _takeover.environment()["PYTHONPATH"]
    assert path.split(":") == [_takeover.STARTUP, "a", "b"]
    monkeypatch.setenv("PYTHONPATH", path)
    assert _takeover.environment()["PYTHONPATH"] == path


def test_a_python_with_torch_but_not_rondel_is_stopped(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)

    def run():
        command = [tmp_path / "bare/bin/python", "-c", "print('ran')"]
        env = {"PYTHONPATH": f"{_takeover.STARTUP}:{tmp_path}"}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    assert run().stdout == "ran\n"
    (tmp_path / "torch.py").touch()
    job = run()
    assert (job.returncode, job.stdout) == (1, "")
    assert "has torch but not Rondel" in job.stderr


@pytest.mark.slow
def test_independent_copies_get_a_warning(take_over):
    (line,) = said(take_over(2, "import torch", seconds=600))
    assert line.endswith("ran as 2 independent copies")


@pytest.mark.slow
def test_a_script_that_starts_its_own_ranks_is_told_what_to_do(take_over):
    script = """
        import torch

        def work(rank):
            torch.distributed.init_process_group("gloo", rank=rank, world_size=2)

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, nprocs=2)
    """
    job = take_over(1, script, seconds=600)
    assert job.returncode != 0
    assert "Start each rank with `rondel run -n N`" in job.stderr
