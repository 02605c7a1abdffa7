"""A process that a rank starts cannot take the rank's place, and is told so."""

import sys

import pytest

CHILD = """
import sys, rondel
sys.stdin.read()
try:
    rondel.init()
    print("size", rondel.size())
except rondel.RondelError as error:
    print(error)
"""

PARENT = f"""
import os, subprocess, sys
if sys.argv[1] == "mpi4py":
    from mpi4py import MPI
import rondel

def start(**options):
    return subprocess.Popen([sys.executable, "-c", {CHILD!r}], stdin=subprocess.PIPE, **options)

children = [start(close_fds=False)]
rondel.init()
children += [start(), start(env=dict(os.environ), close_fds=False)]
for child in children:
    child.communicate()
    assert child.returncode == 0
rondel.barrier()
"""


def test_children_of_ranks_are_refused(mpirun):
    job = mpirun(2, PARENT, "plain")
    assert job.returncode == 0
    assert [job.stdout.count(f"is a child of rank {rank} ") for rank in (0, 1)] == [3, 3]


def test_so_are_they_without_mpi(mpirun):
    via = ["-m", "rondel", "run", "--no-mpi", "-n", "2", sys.executable]
    job = mpirun(None, PARENT, "plain", via=via)
    assert job.returncode == 0
    assert [job.stdout.count(f"is a child of rank {rank} ") for rank in (0, 1)] == [3, 3]


@pytest.mark.slow
@pytest.mark.mpi
def test_so_are_they_if_mpi4py_has_started_mpi(mpirun):
    job = mpirun(2, PARENT, "mpi4py")
    assert (job.returncode, job.stdout.count("is a child of rank")) == (0, 6)


def test_children_of_a_lone_process_are_jobs_of_one_rank(mpirun):
    job = mpirun(None, PARENT, "plain")
    assert (job.returncode, job.stdout) == (0, "size 1\n" * 3)


def test_a_wrapper_may_start_the_rank(mpirun):
    script = f"""import subprocess, sys
sys.exit(subprocess.call([sys.executable, "-c", {CHILD!r}], close_fds=False))
"""
    job = mpirun(2, script)
    assert (job.returncode, job.stdout) == (0, "size 2\n" * 2)
