"""Tests the package's rondel-bench, which finds its MPI at run time if there is one."""

import json

import pytest

BENCH = ["python", "-c", "from rondel._command import bench; bench()"]


@pytest.mark.parametrize(
    ("options", "transport", "has_rival"),
    [
        ([], "mpi", True),
        (["--mpi-args=-q", "-x", "RONDEL_TRANSPORT=ucx"], "ucx", True),
        (["--no-mpi"], "ucx", False),
    ],
)
def test_the_transport_and_the_rival(user, options, transport, has_rival):
    sizes = ["--collective", "all", "-b", "4K", "-e", "4K", "-n", 2]
    job = user.rondel("run", "-n", 2, *options, *BENCH, *sizes, "--json")
    rows = [json.loads(line) for line in job.out.splitlines()]
    assert (job.returncode, len(rows)) == (0, 14)
    for row in rows:
        assert (row["ranks"], row["transport"]) == (2, transport) and not row["wrong"]
        assert (row["mpi_us"] is not None) == has_rival


def test_without_mpi_one_rank_reports(user):
    def bench(*options):
        return user.rondel("run", "-n", 2, "--no-mpi", *BENCH, *options)

    job = bench("-d", "int7")
    assert (job.returncode, job.err.count('"int7" is not one of')) == (2, 1)
    job = bench("--memory", "-b", "64M", "-e", "64M", "-n", 1, "-w", 0)
    assert job.out.count("# MPI: none\n") == job.out.count("transport: ucx\n") == 1
    assert 0 < float(job.out.split()[-2]) < 64
