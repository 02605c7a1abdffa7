"""Starting MPI jobs from pytest."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from textwrap import dedent

import pytest

# As in env.sh: as root, on few cores, on this host alone, with no search for fabrics.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^openib,ofi,uct,usnic,tcp",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}

# Taken before a test can start MPI in this process, or set a variable. Unbuffered, Python writes a
# line in pieces, and those of two ranks would mix.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith("RONDEL_") and name != "PYTHONUNBUFFERED"
} | MPI_SETTINGS


def run_job(ranks, command, seconds, env=None, cwd=None):
    """Run a command on some ranks, or with None without mpirun. It must end in time."""
    if ranks is not None:
        command = [os.environ.get("MPIRUN", "mpirun"), "-n", str(ranks), *command]
    with tempfile.TemporaryDirectory() as session:
        # Jobs that run side by side would race to make and remove one session folder.
        folders = {"OMPI_MCA_orte_tmpdir_base": session, "PRTE_MCA_prte_tmpdir_base": session}
        folders["RONDEL_DUMP_DIR"] = session
        job = subprocess.run(
            ["timeout", "--kill-after=10", str(seconds), *map(str, command)],
            env=ENVIRONMENT | folders | (env or {}),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    job.timed_out = job.returncode in (124, -9)
    return job


@pytest.fixture
def mpirun(tmp_path):
    """Run Python source, or the script at a Path, in tmp_path."""

    def run(ranks, script, *arguments, seconds=60, env=None, via=()):
        if not isinstance(script, Path):
            source, script = dedent(script), tmp_path / "job.py"
            script.write_text(source)
        job = run_job(ranks, [sys.executable, *via, script, *arguments], seconds, env, tmp_path)
        print(job.stdout, job.stderr, sep="\n")
        assert not job.timed_out, f"the job still ran after {seconds} s"
        return job

    return run


@pytest.fixture
def take_over(mpirun, tmp_path):
    """As mpirun, by `rondel run --take-over`. The script can import from this folder."""

    def run(ranks, script, *arguments, seconds=60, env=None, via=()):
        path = [*filter(None, [ENVIRONMENT.get("PYTHONPATH")]), str(Path(__file__).parent)]
        env = {"PYTHONPATH": os.pathsep.join([*path, str(tmp_path / "modules")])} | (env or {})
        command = ["-m", "rondel", "run", "-n", ranks, "--take-over", sys.executable, *via]
        return mpirun(None, script, *arguments, seconds=seconds, env=env, via=command)

    return run


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: run only if TEST_SLOW is 1")


def pytest_collection_modifyitems(config, items):
    if os.environ.get("TEST_SLOW") != "1":
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
