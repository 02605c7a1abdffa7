"""This pytest plugin starts jobs: with mpirun, or with TEST_TRANSPORT=ucx without MPI."""

import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from textwrap import dedent

import pytest
from events import HANG_SECONDS

ON_UCX = os.environ.get("TEST_TRANSPORT") == "ucx"

# As in env.sh, allow root and oversubscription, stay on this host, and do not search for fabrics.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^openib,ofi,uct,usnic,tcp",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}

# This is copied before a test can start MPI or set a variable. Unbuffered, Python writes a
# line in pieces, and those of two ranks would mix.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith("RONDEL_") and name != "PYTHONUNBUFFERED"
} | MPI_SETTINGS
if ON_UCX:
    ENVIRONMENT["RONDEL_TRANSPORT"] = "ucx"

# A script can import from this folder.
SCRIPT_PATH = [*filter(None, [ENVIRONMENT.get("PYTHONPATH")]), str(Path(__file__).parent)]

# A job that would end only when its shutdown times out must count as a hang.
SCRIPT_SETTINGS = {
    "PYTHONPATH": os.pathsep.join(SCRIPT_PATH),
    "RONDEL_SHUTDOWN_SECONDS": str(10 * HANG_SECONDS),
}


def launcher():
    if ON_UCX:
        return [sys.executable, "-m", "rondel", "run", "--no-bind"]
    return [os.environ.get("MPIRUN", "mpirun")]


def run_job(ranks, command, env=None, cwd=None, seconds=HANG_SECONDS):
    """Run a command on some ranks, or directly if `ranks` is None, and end it if it hangs."""
    if ranks is not None:
        command = [*launcher(), "-n", str(ranks), *command]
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

    def run(ranks, script, *arguments, seconds=HANG_SECONDS, env=None, via=()):
        if not isinstance(script, Path):
            source, script = dedent(script), tmp_path / "job.py"
            script.write_text(source)
        command = [sys.executable, *via, script, *arguments]
        job = run_job(ranks, command, SCRIPT_SETTINGS | (env or {}), tmp_path, seconds)
        print(job.stdout, job.stderr, sep="\n")
        assert not job.timed_out, f"the job still ran after {seconds} s"
        return job

    return run


@pytest.fixture
def take_over(mpirun, tmp_path):
    """Like the mpirun fixture, but launches the script with `rondel run --take-over`."""

    def run(ranks, script, *arguments, seconds=HANG_SECONDS, env=None, via=()):
        path = os.pathsep.join([*SCRIPT_PATH, str(tmp_path / "modules")])
        env = {"PYTHONPATH": path} | (env or {})
        command = ["-m", "rondel", "run", "-n", ranks, "--take-over", sys.executable, *via]
        return mpirun(None, script, *arguments, seconds=seconds, env=env, via=command)

    return run


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: run only if TEST_SLOW is 1")
    config.addinivalue_line(
        "markers", "mpi: about MPI itself, and left out if TEST_TRANSPORT is ucx"
    )


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Hide the frameworks' modules from the garbage collector, which would scan them often."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    left_out = {"slow": os.environ.get("TEST_SLOW") != "1", "mpi": ON_UCX}
    for mark in filter(left_out.get, left_out):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(mark)])
        items[:] = [item for item in items if not item.get_closest_marker(mark)]
