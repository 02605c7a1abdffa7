"""The wheel on a root file system that has no compiler, MPI, hwloc or UCX."""

import re
import sys
from pathlib import Path

import pytest
from installations import HOROVOD_WHEEL, WHEEL, Installation, bare_root

RONDEL_RUN = ["rondel", "run", "-n", "2"]
TORCHRUN = ["python", "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    return Installation(home / "venv", bare_root(home)).install(WHEEL, HOROVOD_WHEEL)


def test_the_root_is_as_bare_as_it_should_be(bare):
    script = """if True:
        import os, shutil, sys
        print(*sys.version_info[:2], os.confstr("CS_GNU_LIBC_VERSION"), os.path.exists("/usr/lib"))
        print(*filter(shutil.which, ["cc", "gcc", "clang", "nvcc", "mpicc", "mpirun", "mpiexec"]))
    """
    assert bare.check("python", "-c", script) == "3 10 glibc 2.28 False\n\n"
    libraries = [path.name for path in Path(sys.prefix).glob("lib/*.so*")]
    assert not [name for name in libraries if re.match(r"lib(mpi|hwloc|ucp)", name)]


def test_ranks_connect_through_the_ucx_of_the_wheel(bare):
    assert bare.loaded(r"/libuc[ptsm]", *RONDEL_RUN) == set(bare.lib.glob("ucx/*"))


def test_ranks_meet_over_tcp_as_those_of_several_hosts_do(bare):
    meet = 'RONDEL_RENDEZVOUS=127.0.0.1:29400 RONDEL_SECRET=0123456789abcdef exec "$@"'
    assert bare.loaded(r"/libcrypto", *RONDEL_RUN, "sh", "-c", meet, "sh")


def test_the_example_trains_under_rondel_run(bare):
    assert bare.trains("torch_loop.py", *RONDEL_RUN, "python")


@pytest.mark.parametrize("example", ["torch_loop.py", "torch_ddp.py"])
def test_the_example_trains_under_torchrun(bare, example):
    assert bare.trains(example, *TORCHRUN)


def test_a_script_runs_alone(bare):
    script = "import rondel; rondel.init(); print(rondel.size(), rondel.allreduce(2.5))"
    assert bare.check("python", "-c", script) == "1 2.5\n"


def test_the_doctor_and_the_bench_run(bare):
    bare.check("rondel", "doctor")
    table = bare.check(*RONDEL_RUN, "rondel-bench", "-b", "4K", "-e", "4K")
    assert re.search(r"^ +4096 +1024 +float32", table, re.MULTILINE)


def test_horovodrun_runs(bare):
    script = "import horovod.torch as hvd; hvd.init(); print(hvd.allgather_object(hvd.rank()))"
    assert bare.check("horovodrun", "-np", "2", "python", "-c", script).count("[0, 1]") == 2


@pytest.mark.parametrize("prefix", ["OMPI_COMM_WORLD", "PMI"])
def test_a_rank_of_an_mpi_launcher_does_not_run_alone(bare, prefix):
    script = f"""if True:
        import os, rondel
        os.environ.update({prefix}_RANK="0", {prefix}_SIZE="2")
        rondel.init()
    """
    job = bare.run("python", "-c", script)
    assert job.returncode == 1
    assert re.search(r"needs MPI, and no MPI library \(.*libmpi.so.12", job.stderr)
