"""Tests the engine's start under the wrong launcher, and with little room in /dev/shm."""

import pytest

TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "RANK": "0", "LOCAL_RANK": "0"}
BATCH = {
    "SLURM_JOBID": "7",
    "SLURM_NODELIST": "localhost",
    "SLURM_NTASKS": "4",
    "SLURM_PROCID": "0",
}
SRUN = BATCH | {"SLURM_STEP_ID": "0", "SLURM_STEPID": "0"}


@pytest.mark.parametrize(
    "variables",
    [
        TORCHRUN | {"WORLD_SIZE": "1"},
        BATCH | {"WORLD_SIZE": "4"},
        SRUN | {"SLURM_STEP_NUM_TASKS": "1"},
    ],
    ids=["torchrun", "a batch script", "srun"],
)
def test_a_single_process_works(any_user, sum_script, variables):
    assert any_user.call("python", sum_script, env=variables).out == "size 1\n"


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"RANK": "3", "WORLD_SIZE": "4"}, "unset RANK and WORLD_SIZE"),
        (SRUN | {"SLURM_STEP_NUM_TASKS": "4"}, "srun has started 4 tasks"),
        ({"LOCAL_RANK": "1", "WORLD_SIZE": "4"}, "RANK is unset and WORLD_SIZE is 4"),
        ({"RANK": "x", "WORLD_SIZE": "4", "RONDEL_TRANSPORT": "mpi"}, "RANK is x"),
        ({"RANK": "3", "WORLD_SIZE": "4", "RONDEL_TRANSPORT": "mpi"}, "each would train alone"),
    ],
    ids=["no address", "no node", "no rank", "a bad rank", "MPI is asked for"],
)
def test_one_of_several_never_runs_alone(any_user, sum_script, variables, cause):
    job = any_user.call("python", sum_script, env=variables)
    assert (job.returncode, job.out) == (1, "")
    assert cause in job.err


def test_mpirun_outranks_stale_variables(user, sum_script):
    stale = ["RANK=0", "WORLD_SIZE=8", "SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=3"]
    assert user.rondel("run", "-n", 1, "env", *stale, "python", sum_script).out == "size 1\n"


def test_a_communicator_of_one_is_allowed(any_user):
    source = """import os, rondel
rondel.init([int(os.environ["RANK"])])
os.write(1, b"%d" % rondel.size())"""
    job = any_user.rondel(
        "run", "--nproc-per-node", 2, "-x", "TORCHELASTIC_RUN_ID=none", "python", "-c", source
    )
    assert (job.returncode, job.out) == (0, "11")


def test_the_variables_of_another_mpi(user, sum_script):
    hydra = {"PMI_RANK": "1", "PMI_SIZE": "2", "OMPI_MCA_ess_singleton_isolated": "1"}
    job = user.call("python", sum_script, env=hydra)
    assert job.returncode == 1 and "(PMI_SIZE=2)" in job.err


@pytest.mark.slow
def test_another_mpis_real_launcher(any_user, sum_script, flavour, other_mpi):
    launcher = [other_mpi("mpich") / "bin/mpirun"]
    if flavour == "mpich":
        launcher = [other_mpi("openmpi5") / "bin/mpirun", "--allow-run-as-root", "--oversubscribe"]
    assert any_user.call(*launcher, "-n", 1, "python", sum_script).out == "size 1\n"
    job = any_user.call(*launcher, "-n", 2, "python", sum_script)
    assert job.returncode != 0 and "size 1" not in job.out
    assert "one of 2 started by" in job.err


@pytest.mark.parametrize(
    "size", ["full", *(pytest.param(size, marks=pytest.mark.slow) for size in ("1m", "64m"))]
)
def test_eight_ranks_with_little_shm(any_user, sum_script, flavour, size):
    within = any_user.shm("1m", full=True) if size == "full" else any_user.shm(size)
    if flavour == "mpich" and size != "64m":
        any_user.doctor("-n", 8, within=within).only("problem", "shm", "MPICH dies")
        return
    job = any_user.rondel("run", "-n", 8, "python", sum_script, within=within)
    assert (job.returncode, job.out, job.err) == (0, "size 8\n" * 8, "")
