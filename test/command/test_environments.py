"""Tests rondel run where an operator, another launcher or MPI itself has set variables."""

import json
import shlex
import sys

import pytest

from rondel._command import default_hosts, mpi, outer_launcher

SRUN = "SLURM_JOB_ID=7 SLURM_STEP_NUM_TASKS=2"


@pytest.fixture
def export(monkeypatch):
    def export(settings):
        for setting in settings.split():
            monkeypatch.setenv(*setting.split("=", 1))

    return export


@pytest.fixture
def workers(tmp_path):
    (tmp_path / "workers").write_text("launcher slots=0\nw0.job.svc slots=2\nw1.job.svc:2\n")
    return tmp_path / "workers"


@pytest.mark.parametrize("variable", default_hosts.HOSTFILE_VARIABLES)
def test_an_mpi_jobs_hostfile_has_the_hosts(dry_run, export, workers, variable):
    export(f"{variable}={workers} K_MPI_JOB_ROLE=launcher NVIDIA_VISIBLE_DEVICES= PATH=/absent")
    line = dry_run("-x SEED=7 --take-over train")
    assert "-n 4 " in line and "-H w0.job.svc:2,w1.job.svc:2 " in line
    assert "-x SEED " in line and "-x PYTHONPATH " in line
    assert not any(word in line for word in ("K_MPI_JOB_ROLE", "NVIDIA_VISIBLE", "isolated"))
    assert "-hosts w0.job.svc:2,w1.job.svc:1 " in dry_run("-n 3 train", mpi.MPICH)
    assert "-H w0.job.svc:3,w1.job.svc:3 " in dry_run("--nproc-per-node 3 --nnodes 2 t.py")
    for here in ("-H localhost:2", "--standalone -n 2"):
        assert "-H localhost:2 " in dry_run(f"{here} train")


def test_a_default_hostfile_that_is_missing_or_outranked(dry_run, export, workers):
    export("HYDRA_HOST_FILE=/absent")
    assert "HYDRA_HOST_FILE is set: cannot read the hostfile /absent" in dry_run("-n 2 train")
    export("OMPI_MCA_orte_default_dash_host=a:1,b:1")
    assert "-H a:1,b:1 " in dry_run("-n 2 train")
    export("SLURM_JOB_ID=7")
    assert "-H " not in dry_run("-n 2 train")


@pytest.mark.parametrize(
    "text", ["-hostfile f", "--hostfile=f", "-H a,b", "--mca orte_default_hostfile f"]
)
def test_hosts_in_the_launchers_options_get_the_variables(dry_run, text):
    assert "-x SEED " in dry_run(f"-n 2 -x SEED=7 --mpi-args='{text}' train")


def test_hosts_in_open_mpis_own_files_get_the_variables(dry_run, export, tmp_path):
    export(f"HOME={tmp_path}")
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi/mca-params.conf").write_text("# orte_default_hostfile = f\n")
    assert "-x SEED " not in dry_run("-n 2 -x SEED=7 train")
    (tmp_path / ".openmpi/mca-params.conf").write_text("orte_default_hostfile = f\n")
    assert "-x SEED " in dry_run("-n 2 -x SEED=7 train")


@pytest.mark.parametrize(("options", "host"), [([], "h2"), (["--standalone"], "h1")])
def test_the_ranks_of_an_mpi_job_get_their_settings(any_user, options, host):
    any_user.write("workers", "h2 slots=2\n")
    operator = {
        "OMPI_MCA_orte_default_hostfile": str(any_user.folder / "workers"),
        "HYDRA_HOST_FILE": str(any_user.folder / "workers"),
    }
    job = any_user.rondel(
        *("run", "-n", 2, *options, "-x", "SEED=7", "sh", "-c", "echo $(hostname) $SEED"),
        within=any_user.two_hosts(),
        env=operator,
    )
    assert (job.returncode, job.out) == (0, f"{host} 7\n" * 2)


@pytest.mark.parametrize(
    ("settings", "sign"),
    [
        (f"{SRUN} SLURM_PROCID=0", "srun (SLURM_STEP_NUM_TASKS=2)"),
        (f"{SRUN} SLURM_PROCID=1 SLURM_PTY_PORT=1", "srun ("),
        (f"{SRUN} SLURM_PROCID=1 PET_NNODES=1", "srun ("),
        ("PET_NNODES=2 PET_NODE_RANK=0 RANK=0 WORLD_SIZE=4", "a PyTorchJob (PET_NNODES=2)"),
        ("PET_NNODES=1:4", "a PyTorchJob (PET_NNODES=1:4)"),
        ("RANK=0 WORLD_SIZE=2", "(WORLD_SIZE=2)"),
        ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2", "mpirun ("),
        ("PMI_RANK=1 PMI_SIZE=2", "(PMI_SIZE=2)"),
        ("NODE_RANK=1", "(NODE_RANK=1)"),
        ("PBS_JOBID=7 PBS_NODENUM=1", "(PBS_NODENUM=1)"),
    ],
)
def test_one_of_several_refuses(dry_run, export, settings, sign):
    export(settings)
    for arguments in ("-n 2", "--nproc-per-node 2 --nnodes 2", "-H localhost:2"):
        message = dry_run(f"{arguments} t.py")
        assert message.startswith("rondel run: this is one of several") and sign in message
    assert "-H localhost:2 " in dry_run("--standalone --nproc-per-node 2 t.py")


@pytest.mark.parametrize(
    "settings",
    [
        "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0 WORLD_SIZE=4",
        "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1",
        f"{SRUN} SLURM_PROCID=0 SLURM_PTY_PORT=1 PMI_RANK=0 PMI_SIZE=2",
        f"{SRUN} SLURM_PROCID=1 OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1",
        "PET_NNODES=1 PET_NODE_RANK=0 RANK=0 WORLD_SIZE=2",
        "RANK=16",
    ],
    ids=["a batch script", "one task", "srun --pty", "one rank", "one pod", "the user's own"],
)
def test_one_alone_starts_the_job(dry_run, export, settings):
    export(settings)
    assert "/x/mpirun -n 2 " in dry_run("-n 2 train")


def test_only_the_first_of_several_may_name_other_hosts(dry_run, export):
    export("PET_NNODES=2")
    assert "one of several" in dry_run("-H a:2,b:2 train")
    export("PET_NODE_RANK=0 RANK=0 WORLD_SIZE=4")
    line = dry_run("-H a:2,b:2 train")
    assert "-H a:2,b:2 " in line and "-uRANK " in line and "-x RANK " not in line
    export("PET_NODE_RANK=1")
    assert "one of several" in dry_run("-H a:2,b:2 train")


def test_a_rank_that_has_called_init_means_a_separate_job(dry_run, export):
    export(f"SLURM_JOB_ID=7 PMI_RANK=1 PMI_SIZE=2 {outer_launcher.CLAIMED_RANK}=1")
    line = dry_run("-n 2 train")
    assert "-H localhost:2 " in line and "-uPMI_RANK " in line


def test_torchruns_flags_and_variables(dry_run, export):
    start = "--nproc-per-node 2 --rdzv-backend c10d --rdzv_endpoint a:1"
    assert "/x/mpirun -n 2 " in dry_run(f"{start} --node_rank 0 t.py")
    assert "--node-rank 1 is for a command that each node" in dry_run(f"{start} --node-rank 1 t.py")
    assert "--rdzv-endpoint is for a command that each node" in dry_run(f"{start} --nnodes 2 t.py")
    export("PET_NPROC_PER_NODE=3")
    assert "/x/mpirun -n 3 " in dry_run("t.py")
    export("PET_NPROC_PER_NODE=auto")
    assert "PET_NPROC_PER_NODE: 'auto' is not a whole number" in dry_run("t.py")


def test_each_rank_of_a_job_refuses_to_start_another(any_user):
    job = any_user.rondel("run", "-n", 2, "python", "-m", "rondel", "run", "-n", 1, "echo", "ran")
    assert job.returncode != 0 and "ran" not in job.out.split()
    assert "one of several processes started by mpi" in job.err


STARTER = """import os, sys
if os.environ.get("RANK", "0") == "0":
    status = os.system(sys.argv[1])  # Unlike os.environ, this passes on what MPI has set.
    sys.exit(status != 0)"""


@pytest.mark.parametrize(
    "outer", [[], ["-m", "rondel", "run", "--nproc-per-node", 2]], ids=["alone", "a rank"]
)
def test_a_process_that_has_called_init_starts_a_job(any_user, sum_script, outer):
    starter = any_user.write("starter.py", f"import rondel; rondel.init()\n{STARTER}")
    inner = [sys.executable, "-m", "rondel", "run", "--standalone", "-n", "3", str(sum_script)]
    inner.insert(-1, sys.executable)
    job = any_user.call("python", *outer, starter, shlex.join(inner))
    assert (job.returncode, job.out) == (0, "size 3\n" * 3)


def test_the_doctor_works_after_mpi4py_has_started_mpi(user):
    pytest.importorskip("mpi4py", reason="it starts MPI with a daemon, unlike init()")
    starter = user.write("starter.py", f"from mpi4py import MPI\n{STARTER}")
    job = user.call("python", starter, "python -m rondel doctor --json")
    assert json.loads(job.out)["data_path"].startswith("2 ranks")


def test_a_users_own_rank_variable_is_passed_on(user):
    assert user.rondel("run", "-n", 1, "printenv", "RANK", env={"RANK": "16"}).out == "16\n"
