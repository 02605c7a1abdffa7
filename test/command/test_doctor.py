"""rondel doctor names the cause of each broken set-up. Faults that do not interfere share a run."""

import ipaddress
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rondel
from rondel._command.doctor import gpu, host_report, network, software

# It knows only the doctor's questions, and so cannot run a job.
DRIVER = """#include <signal.h>
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { int n = atoi(getenv("CODE")); return n < 0 ? raise(-n) : n; }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int bytes, int device) { strcpy(name, "Mock"); return 0; }
int ncclGetVersion(int *version) { *version = 21805; return 0; }
"""
HYDRA = "#!/bin/sh\necho 'HYDRA build details: Version: 4.2.1'\n"


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-xc", "-", "-o", "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, cwd=folder, check=True)
    (folder / "libnccl.so.2").symlink_to("libcuda.so.1")
    return str(folder)


def test_a_healthy_host(any_user, flavour):
    job = any_user.rondel("doctor", env={"RONDEL_TIMELINE": "mine.json"})
    assert job.returncode == 0
    assert "Data path: 2 ranks on 1 host, shared memory" in job.out
    assert "Problems: 0." in job.out
    assert not list(any_user.folder.glob("mine*"))
    if flavour != "default":
        assert f"/{flavour}/bin/mpi" in job.out


def test_a_container_with_low_limits(user, driver):
    report = user.doctor(
        within=[*user.shm("1m", full=True), "taskset", "-c", min(os.sched_getaffinity(0))],
        env={"LD_LIBRARY_PATH": driver, "CODE": "100", "CUDA_VISIBLE_DEVICES": "9"}
        | {"RONDEL_SHM": "0", "RONDEL_FUSSION": "1"},
    )
    assert "--shm-size" in report.only("warning", "shm", "0 MiB free")["fix"]
    report.only("warning", "nccl", "2.18.5 dies of SIGBUS")
    report.only("warning", "gpu", "CUDA_VISIBLE_DEVICES='9'")
    report.only("warning", "binding", "2 ranks must take turns")
    report.only("warning", "self-test", "RONDEL_FUSSION is not a Rondel setting")
    assert report.ok and "1 host, MPI point-to-point" in report.data_path


def test_an_environment_with_mistakes(user, driver):
    user.write("bin/mpirun", HYDRA)
    user.write("bin/python", "#!/bin/sh\necho prefix: /elsewhere\n")
    user.write("torch/__init__.py", "__version__ = '1.13.1+cpu'")
    user.write("tensorflow/__init__.py", "raise ImportError('libcudart.so.11.0: no such file')")
    user.write("keras/__init__.py", "import os; os.abort()")
    user.write("mpi4py/__init__.py", "class rc: pass")
    user.write("mpi4py/MPI.py", "def Get_library_version(): return 'MPICH Version: 3.4.1'")
    report = user.doctor(
        *("-n", 1),
        env={"PATH": f"{user.folder}/bin:{user.env['PATH']}", "RONDEL_FUSION_BYTES": "lots"}
        | {"LD_LIBRARY_PATH": driver, "CODE": "34", "OMP_NUM_THREADS": "9999"},
    )
    assert "rondel run" in report.only("warning", "mpi", "belongs to MPICH 4.2.1")["fix"]
    assert sys.prefix in report.only("warning", "python", "another environment")["fix"]
    assert "--upgrade torch" in report.only("problem", "frameworks", "1.13.1+cpu is too old")["fix"]
    report.only("problem", "frameworks", "libcudart.so.11.0")
    report.only("problem", "frameworks", "keras is installed, but cannot be imported: it died")
    report.only("warning", "frameworks", "mpi4py loads MPICH 3.4.1")
    report.only("warning", "binding", "OMP_NUM_THREADS=9999")
    assert "LD_LIBRARY_PATH" in report.only("problem", "gpu", "stub")["fix"]
    assert "RONDEL_FUSION_BYTES" in report.only("problem", "self-test", '"lots"')["fix"]
    assert not report.ok and report.data_path is None


def test_keras_on_another_backend(monkeypatch, tmp_path):
    (tmp_path / "keras.py").write_text(
        "__version__, ops = '3.4.0', None\nclass backend: backend = lambda: 'jax'"
    )
    monkeypatch.chdir(tmp_path)
    finding = software.check_framework("keras", {}, 60)
    assert finding.level == "warning" and "KERAS_BACKEND=tensorflow" in finding.fix


def test_the_wrong_launcher_and_no_loopback(user):
    report = user.doctor("--mpirun", user.write("hydra", HYDRA), within=user.namespace("net", ":"))
    report.only("problem", "mpi", "is the launcher of MPICH 4.2.1")
    assert report.only("problem", "network", "loopback")["fix"] == "ip link set lo up"


def test_no_mpi_is_no_fault(user):
    report = user.doctor(within=user.without_mpi())
    report.only("ok", "mpi", "so rondel run starts the ranks itself")
    report.only("ok", "ucx", "library: UCX 1.")
    report.only("ok", "self-test", "rightly on UCX")
    assert (report.ok, report.transport) == (True, "ucx") and "; UCX 1." in report.data_path


def test_a_ucx_that_does_not_work(user):
    broken = {"UCX_MAX_RNDV_RAILS": "many", "UCX_LOG_LEVEL": "fatal"}
    report = user.doctor(env=broken)
    assert "UCX_MAX" in report.only("warning", "self-test", "only MPI's launcher can start")["fix"]
    assert (report.ok, report.transport) == (True, "mpi")
    user.doctor("--no-mpi", env=broken).only("problem", "self-test", "the job on UCX failed")


@pytest.mark.parametrize(
    ("code", "with_cuda", "level", "cause"),
    [
        (0, True, "ok", "2 x Mock, with a driver for CUDA 12.4"),
        (0, False, "problem", "built without CUDA"),
        (803, True, "problem", "different versions"),
        (-11, True, "problem", "Segmentation fault"),
    ],
)
def test_drivers(monkeypatch, driver, code, with_cuda, level, cause):
    monkeypatch.setenv("LD_LIBRARY_PATH", driver)
    monkeypatch.setenv("CODE", str(code))
    monkeypatch.setattr(rondel._core, "WITH_CUDA", with_cuda)
    finding, _ = gpu.check({}, 60)
    assert finding.level == level and cause in finding.text


def test_a_driver_that_is_too_old(monkeypatch):
    monkeypatch.setattr(rondel._core, "WITH_CUDA", True)
    assert gpu.check_driver(0, "11.4", ["Mock"]).level == "ok"
    finding = gpu.check_driver(0, "11.3", ["Mock"])
    assert finding.level == "problem" and "needs 11.4" in finding.text


@pytest.mark.slow
def test_a_driver_that_cannot_run_a_job(user, driver):
    report = user.doctor(env={"LD_LIBRARY_PATH": driver, "CODE": "0"})
    if rondel.cuda_built():
        report.only("problem", "self-test", "on device tensors the job failed")
    assert not report.ok and "CUDA" not in report.data_path


@pytest.mark.slow
def test_a_bad_mpi_parameter(user):
    report = user.doctor(env={"OMPI_MCA_pml": "absent"})
    assert "OMPI_MCA_pml" in report.only("problem", "self-test", "absent")["fix"]


def test_hosts_that_differ():
    reports = {
        name: host_report.HostReport(versions=versions, complete=True)
        for name, versions in {
            "a": {"MPI": "4", "Python": "3.12", "torch": "2.1"},
            "b": {"MPI": "5", "Python": "3.12"},
            "c": {"MPI": "4", "Python": "3.12"},
        }.items()
    }
    assert [(each.level, each.text) for each in host_report.compare(reports)] == [
        ("problem", "the hosts differ in MPI: 4 on a, c; 5 on b"),
        ("warning", "the hosts differ in torch: 2.1 on a; none on b, c"),
    ]


@pytest.mark.parametrize(
    ("second", "ways"), [("10.0.0.2", ["10.0.0.0/24"]), ("10.0.1.2", ["eth0"])]
)
def test_ways_between_hosts(second, ways):
    def host(own):
        addresses = {"lo": "127.0.0.1/8", "docker0": "172.17.0.1/16", "eth0": f"{own}/24"}
        return [(name, ipaddress.ip_interface(text)) for name, text in addresses.items()]

    assert network.common_networks([host("10.0.0.1"), host(second)]) == ways


def test_a_cluster_with_one_small_shm(any_user):
    login = "mount -o remount,size=64m /dev/shm;"
    report = any_user.doctor("-H", "h1,h2", within=any_user.two_hosts("--bridge", login=login))
    assert report.only("warning", "shm", "64 MiB")["hosts"] == ["h2"]
    assert report.only("ok", "mpi", "library")["hosts"] == ["h1", "h2"]
    assert report.only("ok", "ucx", "library")["hosts"] == ["h1", "h2"]
    report.only("ok", "self-test", "tcp/eth0")
    report.only("ok", "network", "all hosts are on 10.77.0.0/24")
    assert report.ok and "2 ranks on 2 hosts" in report.data_path


@pytest.mark.slow
def test_a_host_out_of_reach(any_user):
    report = any_user.doctor("-H", "h1,h2,h3", "--timeout", 10, within=any_user.two_hosts())
    finding = report.only("problem", "network", "cannot reach")
    assert finding["hosts"] == ["h3"] and "ssh h3 true" in finding["fix"]
    assert report.only("ok", "mpi", "launcher")["hosts"] == ["h1", "h2"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--no-mpi"]])
def test_a_host_without_rondel(user, options):
    login = f"mount -t tmpfs tmpfs {Path(rondel.__file__).parent};"
    report = user.doctor("-H", "h1,h2", *options, within=user.two_hosts(login=login))
    assert report.only("problem", "python", "Rondel does not start")["hosts"] == ["h2"]


@pytest.mark.slow
def test_an_interface_that_leads_nowhere(user):
    report = user.doctor("-H", "h1,h2", "--timeout", 20, within=user.two_hosts("--spare"))
    fix = report.only("problem", "network", "leads nowhere")["fix"]
    assert fix == "export RONDEL_INTERFACE=10.77.0.0/24"
