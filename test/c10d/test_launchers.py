"""Tests training under torchrun, and under the variables that other launchers set."""

import os
import shlex
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from joined_batch import check, saved
from pytest_jobs import SCRIPT_SETTINGS, run_job

TWO_HOSTS = Path(__file__).parents[1] / "hosts/two-hosts.sh"
slow = pytest.mark.slow

SCRIPT = """
    import os, sys
    import torch, torch.distributed as dist
    from joined_batch import batches, network, optimizer_for, save, train

    interface, *options = sys.argv[1:]
    if interface == "hvd":
        import rondel.torch as hvd

        hvd.init()
        rank, size = hvd.rank(), hvd.size()
        model = network(seed=rank)
        hvd.broadcast_parameters(model.state_dict(), 0)
        optimizer = hvd.DistributedOptimizer(optimizer_for(model), model.named_parameters())
    else:
        if interface == "rondel":
            import rondel.torch.distributed
        dist.init_process_group(interface)
        assert dist.get_backend() == "rondel"
        rank, size = dist.get_rank(), dist.get_world_size()
        model, optimizer = torch.nn.parallel.DistributedDataParallel(network(seed=rank)), None

    if "fail" in options and rank == size - 1 and not os.path.exists("failed"):
        open("failed", "w").close()
        raise KeyError("no data")
    save(train(model, batches().chunk(size, 1)[rank], optimizer), rank)
    os.write(1, f"{sys.modules['rondel'].describe()}\\n".encode())
"""


def torchrun(count, *flags):
    """Its rendezvous stays on loopback, on any free port."""
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    quick = "--monitor-interval=0.1"
    return ["-m", "torch.distributed.run", f"--nproc-per-node={count}", quick, *rendezvous, *flags]


def check_job(job, folder, size):
    assert job.returncode == 0
    assert job.stdout.count(f"{size} rank") == size
    assert size == 1 or job.stdout.count("; UCX") == size
    check(saved(folder, size))


@pytest.mark.parametrize("interface", ["rondel", "hvd"])
@pytest.mark.parametrize("size", [1, 2, 4])
@slow
def test_torchrun(mpirun, tmp_path, interface, size):
    check_job(mpirun(None, SCRIPT, interface, via=torchrun(size)), tmp_path, size)


@pytest.mark.parametrize(
    "interface",
    [
        pytest.param("rondel", marks=[slow] * ("TEST_ONE_SIZE" in os.environ)),
        pytest.param("hvd", marks=slow),
    ],
)
def test_torchrun_restarts_the_job_after_a_failure(mpirun, tmp_path, interface):
    job = mpirun(None, SCRIPT, interface, "fail", via=torchrun(2, "--max-restarts=1"))
    check_job(job, tmp_path, 2)
    assert "rank 1 aborted: KeyError: 'no data'" in job.stderr


@slow
def test_torchrun_blames_the_rank_that_has_failed(mpirun):
    job = mpirun(None, SCRIPT, "rondel", "fail", via=torchrun(2))
    assert job.returncode == 1 and 'raise KeyError("no data")' in job.stderr
    root_cause = " ".join(job.stderr.rpartition("Root Cause")[2].split())
    assert "rank : 1 (local_rank: 1) exitcode : 1" in root_cause


@slow
def test_the_take_over_command_serves_torchruns_workers(mpirun, tmp_path):
    command = ["-m", "rondel", "take-over", sys.executable, *torchrun(2)]
    job = mpirun(None, SCRIPT, "nccl", via=command)
    check_job(job, tmp_path, 2)
    assert job.stderr.count("rondel: ") == job.stderr.count('rondel: taking over "nccl"') == 1


@slow
def test_a_step_without_a_group_is_refused_under_torchrun(mpirun):
    script = "import torch; torch.optim.SGD([torch.ones(1)], lr=1).step(); print('trained')"
    job = mpirun(None, script, via=["-m", "rondel", "take-over", sys.executable, *torchrun(2)])
    assert "trained" not in job.stdout and "so each rank would train alone" in job.stderr


@slow
def test_torchrun_without_torch(mpirun):
    script = """
        import sys, rondel
        rondel.init()
        assert "torch" not in sys.modules
        print(rondel.allreduce(rondel.rank() + 1, op=rondel.Sum))
    """
    assert mpirun(None, script, via=torchrun(2)).stdout.split() == ["3", "3"]


@slow
def test_one_rank_may_import_torch_alone(mpirun):
    script = """
        import os, rondel
        if os.environ["RANK"] == "0":
            import torch
        rondel.init()
        print(rondel.size())
    """
    assert mpirun(None, script, via=torchrun(2)).stdout.split() == ["2", "2"]


@slow
def test_a_ranks_child_is_refused(mpirun):
    script = """
        import subprocess, sys
        import torch.distributed as dist, rondel.torch.distributed

        dist.init_process_group("rondel")
        if dist.get_rank() == 1:
            assert subprocess.run([sys.executable, __file__]).returncode == 1
        dist.barrier()
    """
    job = mpirun(None, script, via=torchrun(2))
    assert job.returncode == 0 and "this process is a child of rank 1" in job.stderr


# ---- Two hosts ----


@pytest.fixture
def on_first_host(tmp_path):
    """Save the script as job.py, and pass the words to two-hosts.sh."""
    env = SCRIPT_SETTINGS | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    env |= {"HOME": str(tmp_path), "OMP_NUM_THREADS": "1"}
    if (trial := run_job(None, [TWO_HOSTS, "true"], env)).returncode:
        pytest.skip(f"two hosts need root and iproute2: {trial.stderr.strip()}")

    def run(script, *words):
        (tmp_path / "job.py").write_text(dedent(script))
        job = run_job(None, [TWO_HOSTS, *words], env, tmp_path)
        print(job.stdout, job.stderr, sep="\n")
        assert not job.timed_out
        return job

    return run


@pytest.fixture
def on_two_hosts(on_first_host):
    """Run a command on both hosts. It is made from the host's number, 0 or 1."""

    def run(script, words_for, *options):
        first, second = (shlex.join(map(str, words_for(host))) for host in (0, 1))
        both = f"{shlex.join([str(TWO_HOSTS), 'h2', second])} & {first} && wait $!"
        return on_first_host(script, *options, "bash", "-c", both)

    return run


@slow
@pytest.mark.skipif("TEST_SLURM" not in os.environ, reason="./dev test unpacks Slurm")
@pytest.mark.parametrize("master", [[], ["MASTER_ADDR=h1", "MASTER_PORT=23456"]])
def test_plain_srun(on_first_host, tmp_path, master):
    srun = [TWO_HOSTS.parents[1] / "launch/with-slurm.sh", "srun", "--mpi=none", "-N2", "-n2"]
    job = on_first_host(SCRIPT, "env", *master, *srun, sys.executable, "job.py", "rondel")
    check_job(job, tmp_path, 2)
    assert (tmp_path / ".rondel-secret").exists() == (not master)


@slow
@pytest.mark.parametrize(("interface", "network"), [("rondel", "--bridge"), ("hvd", "--ipv6")])
def test_torchrun_on_two_nodes(on_two_hosts, tmp_path, interface, network):
    def words_for(host):
        flags = ["--nnodes=2", "--nproc-per-node=2", f"--node-rank={host}", "--master-addr=h1"]
        return [sys.executable, "-m", "torch.distributed.run", *flags, "job.py", interface]

    job = on_two_hosts(SCRIPT, words_for, network)
    check_job(job, tmp_path, 4)
    assert job.stdout.count("on 2 hosts") == 4


@slow
def test_torchrun_on_two_nodes_restarts(on_two_hosts, tmp_path):
    def words_for(host):
        flags = ["--nnodes=2", "--max-restarts=3", "--rdzv-backend=c10d", "--rdzv-endpoint=h1"]
        return [sys.executable, "-m", "torch.distributed.run", *flags, "job.py", "rondel", "fail"]

    job = on_two_hosts(SCRIPT, words_for)
    check_job(job, tmp_path, 2)
    assert "rank 1 aborted: KeyError: 'no data'" in job.stderr


@slow
@pytest.mark.parametrize("interface", ["rondel", "hvd"])
def test_the_variables_of_a_pytorchjob(on_two_hosts, tmp_path, interface):
    def words_for(host):
        variables = ["MASTER_ADDR=h1", "MASTER_PORT=23456", "WORLD_SIZE=2", f"RANK={host}"]
        return ["env", *variables, "PET_NNODES=2", sys.executable, "job.py", interface]

    check_job(on_two_hosts(SCRIPT, words_for), tmp_path, 2)
    assert not (tmp_path / ".rondel-secret").exists()


@slow
def test_a_store_of_rondels_own_listens_on_one_address(on_two_hosts):
    script = """
        import subprocess
        import torch.distributed as dist, rondel.torch.distributed

        dist.init_process_group("rondel")
        store = dist.distributed_c10d._get_default_store()
        store.set(f"from {dist.get_rank()}", "here")
        assert store.get("from 0") == store.get("from 1") == b"here"
        subprocess.run(["ss", "-Hltn", "sport", "=", "23456"], check=True)
        dist.barrier()
    """

    def words_for(host):
        variables = ["RONDEL_RENDEZVOUS=h1:23000", "MASTER_PORT=23456", "WORLD_SIZE=2"]
        return ["env", *variables, f"RANK={host}", sys.executable, "job.py"]

    job = on_two_hosts(script, words_for, "--bridge", "--spare")
    assert job.returncode == 0
    assert [line.split()[3] for line in job.stdout.splitlines()] == ["10.77.0.1:23456"]
