"""Tests scripts that know nothing of Rondel under `rondel run --take-over`."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import torch
from joined_batch import check, saved
from pytest_jobs import run_job

from _rondel_hooks import autoload, environment, takeover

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
        dist.monitored_barrier(group, timeout=600.0)
        model = torch.nn.parallel.DistributedDataParallel(network(seed=rank))
        rows = batches().flatten(0, 1)
        save(train(model, [*shares(rows[:ROWS], "fork"), *shares(rows[ROWS:], "spawn")]))
        dist.destroy_process_group()
        init_process_group()
        assert dist.get_backend() == "rondel"
"""


def rondel_messages(job):
    return [line for line in job.stderr.splitlines() if line.startswith("rondel:")]


def test_an_nccl_script_with_forked_and_spawned_workers(take_over, tmp_path):
    job = take_over(2, NCCL_SCRIPT)
    assert job.returncode == 0
    check(saved(tmp_path, 2))
    (line,) = rondel_messages(job)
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
    assert not rondel_messages(job)


def test_the_variables_keep_the_users_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "a:b")
    path = environment.for_takeover()["PYTHONPATH"]
    assert path.split(":") == [environment.STARTUP, "a", "b"]
    monkeypatch.setenv("PYTHONPATH", path)
    assert environment.for_takeover()["PYTHONPATH"] == path


def test_a_python_with_torch_but_not_rondel_is_stopped(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)

    def run():
        command = [tmp_path / "bare/bin/python", "-c", "print('ran')"]
        env = {"PYTHONPATH": f"{environment.STARTUP}:{tmp_path}"}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    assert run().stdout == "ran\n"
    (tmp_path / "torch.py").touch()
    job = run()
    assert (job.returncode, job.stdout) == (1, "")
    assert "has torch but not Rondel" in job.stderr


@pytest.mark.parametrize("ranks_by_host", [[2, 2], [3, 1], [1, 1, 4]])
def test_the_group_rank_is_the_hosts_index(monkeypatch, ranks_by_host):
    for name, value in environment.for_takeover(ranks_by_host).items():
        monkeypatch.setenv(name, value)
    expected = [host for host, ranks in enumerate(ranks_by_host) for _ in range(ranks)]
    assert [takeover.host_index(rank) for rank in range(len(expected))] == expected


SUM = """
    import os, sys, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    one = torch.ones(1)
    dist.all_reduce(one)
    torch.optim.SGD([one], lr=1).step()
    os.write(1, f"{os.environ['WORLD_SIZE']} {one.item()} {sys.argv[1:]}\\n".encode())
"""
TORCHRUN = ["-m", "torch.distributed.run", "--standalone"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--nproc-per-node=2"],
        *(pytest.param(flags, marks=pytest.mark.slow) for flags in ([], ["--run-path"])),
    ],
)
def test_torchrun_as_the_command_becomes_the_script(take_over, flags):
    job = take_over(2, SUM, "a b", via=[*TORCHRUN, *flags])
    assert (job.returncode, job.stdout) == (0, "2 2.0 ['a b']\n" * 2)
    assert len(rondel_messages(job)) == 1


@pytest.mark.slow
def test_the_older_launcher_passes_the_local_rank(take_over):
    job = take_over(2, SUM, via=["-m", "torch.distributed.launch"])
    assert sorted(job.stdout.splitlines()) == [f"2 2.0 ['--local-rank={rank}']" for rank in (0, 1)]


def test_torchrun_with_another_number_is_refused(take_over):
    job = take_over(1, SUM, via=[*TORCHRUN, "--nproc-per-node=2"])
    assert (job.returncode, job.stdout) == (1, "")
    assert "is to start 2 processes, but rondel run has started 1" in job.stderr


@pytest.mark.slow
def test_an_unknown_launcher_that_renumbers_the_ranks_is_refused(take_over):
    job = take_over(2, "    import os; os.environ.update(RANK='0', WORLD_SIZE='1')" + SUM)
    assert job.returncode != 0 and "was given rank=0 and world_size=1" in job.stderr


def test_a_step_without_a_group_is_refused(take_over):
    script = """
        import torch
        torch.optim.SGD([torch.ones(1)], lr=1).step()
        print("trained")
    """
    job = take_over(2, script)
    assert job.returncode != 0 and "trained" not in job.stdout
    assert "so each rank would train alone" in job.stderr


@pytest.mark.slow
def test_steps_are_allowed_with_rondels_own_calls(take_over):
    script = """
        import torch, rondel
        rondel.init()
        torch.optim.SGD([torch.ones(1)], lr=1).step()
    """
    assert take_over(2, script).returncode == 0


@pytest.mark.skipif(torch.__version__ < "2.5", reason="torch loads backends by itself from 2.5 on")
def test_a_wrapper_that_replaces_the_path_is_taken_over_too(mpirun, tmp_path):
    # Declare the entry point as an installed package does.
    (metadata := tmp_path / "hooks-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: hooks\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[torch.backends]\nrondel = _rondel_hooks:autoload\n"
    )
    path = os.pathsep.join([str(tmp_path), str(Path(environment.__file__).parents[1])])
    run = ["-m", "rondel", "run", "-n", 2, "--take-over", "env", f"PYTHONPATH={path}"]
    job = mpirun(None, SUM, via=[*run, sys.executable])
    assert (job.returncode, job.stdout) == (0, "2 2.0 []\n" * 2)


@pytest.mark.slow
def test_independent_copies_get_a_warning(take_over):
    (line,) = rondel_messages(take_over(2, "import torch"))
    assert line.endswith("ran as 2 independent copies")


@pytest.mark.slow
def test_ranks_that_each_start_the_whole_job_are_told_what_to_do(take_over):
    script = """
        import torch

        def work(rank):
            torch.distributed.init_process_group("gloo", rank=rank, world_size=2)

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, nprocs=2)
    """
    job = take_over(3, script)
    assert job.returncode != 0
    assert "if the script starts its own ranks, run it without that launcher" in job.stderr


def test_a_bad_value_of_the_variable_is_reported(monkeypatch):
    monkeypatch.setenv(environment.SWITCH, "yes")
    with pytest.warns(UserWarning, match='RONDEL_TAKE_OVER is "yes", but must be 0 or 1'):
        autoload()


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ([], 2, "there is no command"),
        (["/no/such/program"], 2, "cannot run /no/such/program"),
        (["sh", "-c", 'echo "$RONDEL_TAKE_OVER $0" >&2; exit 7', "-n  $x"], 7, "1 -n  $x"),
    ],
)
def test_the_command_becomes_its_argument(words, status, text):
    job = run_job(None, [sys.executable, "-m", "rondel", "take-over", *words])
    assert job.returncode == status and text in job.stderr
