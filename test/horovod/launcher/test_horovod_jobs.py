"""Tests jobs that horovodrun and horovod.run() start, and the package's installation."""

import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from events import HANG_SECONDS
from horovod_jobs import HOROVODRUN, PACKAGE, WITH_PACKAGE
from pytest_jobs import run_job

import horovod

PLACES = """
import os, sys, rondel
from horovod._basics import init
init()
names = ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")
assert [int(os.environ[f"HOROVOD_{x}"]) for x in names] == [rondel.rank(), 2] * 2
sys.stdout.write(f"sum {rondel.allreduce(1, op=rondel.Sum)} of {sys.argv[1:]}\\n")
"""


def test_horovodrun(mpirun, tmp_path):
    flags = ["--gloo", "--tcp", "--output-filename", "logs", "-prefix-timestamp"]
    flags += ["--binding-args=--bind-to none", "--mpi-args=--tag-output --allow-run-as-root"]
    via = [*HOROVODRUN, "-np", 2, "-H", "localhost:2", *flags, sys.executable]
    job = mpirun(None, PLACES, "a b", "$c", env=WITH_PACKAGE, via=via)
    assert job.returncode == 0
    lines = re.findall(r"\d\d:\d\d.*\[1,(\d)\]<stdout>:(.*)", job.stdout)
    assert sorted(lines) == [(rank, "sum 2 of ['a b', '$c']") for rank in "01"]
    assert "sum 2" in next(tmp_path.glob("logs/**/rank.1/stdout")).read_text()


def test_horovodrun_without_mpi(mpirun, tmp_path):
    flags = ["--gloo", "--output-filename", "logs", "-prefix-timestamp"]
    script = f"{PLACES}print('UCX' in rondel.describe(), file=sys.stderr)"
    job = mpirun(
        None, script, env=WITH_PACKAGE, via=[*HOROVODRUN, "-np", 2, *flags, sys.executable]
    )
    assert job.returncode == 0 and "note" not in job.stderr and "[1]<stderr>:True" in job.stderr
    lines = re.findall(r"\d\d:\d\d.*\[(\d)\]<stdout>:(.*)", job.stdout)
    assert sorted(lines) == [(rank, "sum 2 of []") for rank in "01"]
    assert (tmp_path / "logs/rank.1/stdout").read_text() == "sum 2 of []\n"


def test_run_without_mpi_on_another_thread(mpirun):
    script = """
        import horovod, rondel
        from concurrent.futures import ThreadPoolExecutor

        def work():
            rondel.init()
            return rondel.rank(), "UCX" in rondel.describe()

        print(ThreadPoolExecutor().submit(horovod.run, work, np=2, use_gloo=True).result())
    """
    assert mpirun(None, script, env=WITH_PACKAGE).stdout == "[(0, True), (1, True)]\n"


def test_a_ranks_status_is_the_jobs(mpirun):
    via = [*HOROVODRUN, "-np", 1, sys.executable]
    assert mpirun(None, "raise SystemExit(7)", env=WITH_PACKAGE, via=via).returncode == 7


def test_run_gives_results_in_rank_order(mpirun):
    job = mpirun(
        None,
        """
        import json, horovod, rondel
        from horovod._basics import init
        offset = 100

        def work(factor, *, word):
            init()
            return [offset + factor * rondel.rank(), int(rondel.allreduce(1, op=rondel.Sum)), word]

        print(json.dumps(horovod.run(work, args=(2,), kwargs={"word": "é"}, np=3)))
        """,
        env=WITH_PACKAGE,
    )
    assert json.loads(job.stdout) == [[100, 3, "é"], [102, 3, "é"], [104, 3, "é"]]


AFTER_INIT = """
    import horovod, rondel
    rondel.init()

    def work():
        rondel.init()
        return rondel.size()

    print(horovod.run(work, np=3))
"""


@pytest.mark.parametrize("ranks", [None, 1])
def test_run_from_a_process_that_has_called_init(mpirun, ranks):
    assert mpirun(ranks, AFTER_INIT, env=WITH_PACKAGE).stdout == "[3, 3, 3]\n"


def test_run_on_each_rank_of_a_job_says_why_not(mpirun):
    job = mpirun(2, "import horovod; horovod.run(print)", env=WITH_PACKAGE)
    assert "ValueError: this is one of several processes started by mpi" in job.stderr


@pytest.mark.slow
def test_run_on_two_hosts():
    script = """
import horovod, os, rondel
from horovod._basics import init

def work():
    init()
    return os.uname().nodename, rondel.cross_size()

print(horovod.run(work, num_proc=2, hosts="h1:1,h2:1", network_interface="eth0"))
"""
    two_hosts = PACKAGE.parents[1] / "test/hosts/two-hosts.sh"
    env = WITH_PACKAGE | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    if (trial := run_job(None, [two_hosts, "true"], env)).returncode:
        pytest.skip(f"two hosts need root and iproute2: {trial.stderr.strip()}")
    off_loopback = ["env", "-uOMPI_MCA_btl", "-uOMPI_MCA_oob_tcp_if_include"]
    job = run_job(None, [two_hosts, *off_loopback, sys.executable, "-c", script], env)
    assert job.stdout == "[('h1', 2), ('h2', 2)]\n", job.stderr


def test_run_names_a_ranks_exception(mpirun):
    job = mpirun(None, "import horovod; horovod.run(lambda: {}['key'])", env=WITH_PACKAGE)
    assert job.stderr.splitlines()[-1] == (
        "RuntimeError: the job failed: 0 of 1 ranks returned, and the status is 1; "
        "rank 0 raised KeyError: 'key'"
    )


def test_an_elastic_run_gives_the_results_of_its_last_ranks(mpirun, tmp_path):
    script = """
        import horovod, os, rondel, time
        from pathlib import Path
        from horovod._basics import init

        def work():
            worker = os.environ["_RONDEL_SUPERVISOR"].partition(":")[0]
            print("I am", worker)
            init()
            if worker == "0":
                while not Path("started").exists():
                    time.sleep(0.01)
                os.kill(os.getpid(), 9)
            elif worker == "1":
                Path("started").touch()
                rondel.shutdown()
                init()
            rondel.barrier()
            return rondel.rank(), worker, os.environ["HOROVOD_ELASTIC"]

        print(horovod.run(work, num_proc=2, min_num_proc=2, output_filename="logs"))
    """
    job = mpirun(None, script, env=WITH_PACKAGE | {"RONDEL_SILENCE_SECONDS": str(HANG_SECONDS)})
    assert "[2]<stdout>:I am 2\n" in job.stdout
    assert job.stdout.endswith("[(0, '2', '1'), (1, '1', '1')]\n")
    assert (tmp_path / "logs/worker.2/stdout").read_text() == "I am 2\n"


def test_run_refuses():
    with pytest.raises(ValueError, match="min_np: '0' is not a whole number of 1 or more"):
        horovod.run(print, min_num_proc=0)
    with pytest.raises(ValueError, match="2 ranks do not fit"):
        horovod.run(print, num_proc=2, hosts="localhost:1")


def test_without_rondel_the_import_says_so(mpirun):
    job = mpirun(None, "import horovod", env={"PYTHONPATH": str(PACKAGE)})
    assert 'run "pip install ." in Rondel\'s source folder' in job.stderr


def pip(python, *arguments):
    env = {"PYTHONPATH": "", "NVCC": "no", "CFLAGS": "-O0"}
    job = run_job(None, [python, "-m", "pip", *arguments], env, seconds=600)
    assert job.returncode == 0, job.stdout + job.stderr
    return job.stdout


def requirements(source, folder):
    pip(sys.executable, "wheel", "--no-build-isolation", "--no-deps", "-w", folder, source)
    with zipfile.ZipFile(*folder.glob("horovod-0.28.1+rondel-*.whl")) as wheel:
        metadata = wheel.read("horovod-0.28.1+rondel.dist-info/METADATA").decode()
    return set(re.findall("Requires-Dist: (.*)", metadata))


def test_rondel_is_never_asked_of_an_index(tmp_path):
    ours = f"rondel @ {PACKAGE.resolve().parents[1].as_uri()}"
    assert requirements(PACKAGE, tmp_path / "a") == {"cloudpickle", "pyyaml", ours}
    alone = shutil.copytree(PACKAGE, tmp_path / "alone")
    assert requirements(alone, tmp_path / "b") == {"cloudpickle", "pyyaml"}


@pytest.mark.slow
def test_one_command_installs_both(tmp_path):
    assert run_job(None, [sys.executable, "-m", "venv", tmp_path]).returncode == 0
    python, horovodrun = (Path(tmp_path, "bin", name) for name in ("python", "horovodrun"))
    assert re.search("Successfully installed .* rondel-", pip(python, "install", PACKAGE))
    command = [horovodrun, "-np", 2, "--gloo", python, "-c", PLACES]
    assert run_job(None, command, {"PYTHONPATH": ""}, "/").stdout.count("sum 2") == 2
    # Rondel is already installed, so pip leaves it alone.
    assert not re.search("Successfully installed .* rondel-", pip(python, "install", PACKAGE))
    assert "already satisfied: horovod" in pip(python, "install", "--no-index", "horovod==0.28.1")
