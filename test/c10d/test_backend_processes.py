"""Tests importing the backend, and starting and ending a process that uses it."""

import os
import re
from pathlib import Path

import pytest
import torch

from rondel._command.doctor.software import check_framework

autoloads = pytest.mark.skipif(torch.__version__ < "2.5", reason="this torch has no autoloading")


@autoloads
def test_importing_torch_registers_the_backend_and_loads_no_mpi(mpirun):
    """This needs the installed wheel, for its entry point."""
    script = """
        import sys
        import torch
        from torch.distributed import all_reduce, get_world_size, init_process_group

        assert "rondel" not in sys.modules
        init_process_group("rondel")
        value = torch.ones(1)
        all_reduce(value)
        print("alone", value.item(), get_world_size())
    """
    assert mpirun(None, script).stdout == "alone 1.0 1\n"


@pytest.mark.slow
@pytest.mark.parametrize("autoload", ["1", "0"])
def test_the_doctor_says_whether_torch_finds_the_backend(monkeypatch, autoload):
    monkeypatch.setenv("TORCH_DEVICE_BACKEND_AUTOLOAD", autoload)
    finding = check_framework("torch", {}, 600)
    assert torch.__version__ in finding.text
    if autoload == "1" and torch.__version__ >= "2.5":
        assert finding.level == "ok"
    else:
        assert finding.level == "warning" and "import rondel.torch.distributed" in finding.fix


def test_the_entry_point_never_raises(mpirun):
    script = """
        import sys, warnings
        from _rondel_hooks import autoload

        warnings.simplefilter("error")
        sys.modules["torch"] = sys.modules["rondel"] = None
        autoload()
    """
    job = mpirun(None, script)
    assert job.returncode == 0
    assert 'cannot register the backend "rondel"' in job.stderr


def test_a_rank_that_finishes_early(mpirun, tmp_path):
    """The others go on sending, and what needs that rank fails and names it."""
    script = """
        import os
        import pytest, torch, torch.distributed as dist
        import rondel.torch.distributed
        from events import wait_until

        dist.init_process_group("rondel")
        rank, value = dist.get_rank(), torch.tensor([dist.get_rank()])
        if rank == 2:
            dist.isend(value, 1, tag=5)
            dist.destroy_process_group()
            raise SystemExit

        futures = [dist.barrier(async_op=True), dist.irecv(torch.ones(1), 2)]
        futures = [work.get_future() for work in futures]
        if rank == 0:
            polled = dist.irecv(torch.ones(1), 2, tag=6)
            wait_until(polled.is_completed)
            assert "rank 2 has exited" in str(polled.exception())
        else:
            with pytest.raises(RuntimeError, match="new_group.* rank 2 has exited"):
                dist.new_group([1, 2], use_local_synchronization=True)
        for future in futures:
            with pytest.raises(RuntimeError, match="cannot complete: rank 2 has exited"):
                future.wait()

        # Neither exits before the other is here.
        if rank == 0:
            dist.recv(value)
            assert value == 1
            dist.send(value, 1)
        else:
            dist.send(value, 0)
            dist.recv(value, 0)
            dist.recv(value, 2, tag=5)
            assert value == 2
        os.write(1, b"done\\n")
    """
    (tmp_path / "tmp").mkdir()
    job = mpirun(3, script, env={"TMPDIR": str(tmp_path / "tmp")})
    assert (job.returncode, job.stdout) == (0, "done\ndone\n")
    assert not list(tmp_path.glob("tmp/rondel-*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("raise KeyError('no data')", "KeyError: 'no data'"),
        ("sys.exit(3)", "rank 2 aborted: it exited with status 3"),
    ],
)
def test_a_rank_that_fails_ends_the_job(mpirun, ending, reason):
    script = f"""
        import sys
        import torch, torch.distributed as dist
        import rondel.torch.distributed

        dist.init_process_group("rondel")
        if dist.get_rank() == 2:
            dist.irecv(torch.ones(1), 0).get_future()
            {ending}
        dist.barrier()
    """
    job = mpirun(3, script)
    assert job.returncode != 0
    assert reason in job.stderr


@pytest.mark.slow
def test_the_ddp_example(mpirun):
    example = Path(__file__).parents[2] / "examples/torch_ddp.py"
    data = [f"--data={folder}"] if (folder := os.environ.get("TEST_DATASET")) else []
    job = mpirun(2, example, "--epochs=1", *data, env={"OMP_NUM_THREADS": "1"})
    assert job.returncode == 0
    assert float(re.fullmatch(r"epoch 1: .* accuracy (\S+)\n", job.stdout)[1]) > 0.75
