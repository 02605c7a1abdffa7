"""These fixtures run the command as a user would, on each MPI library."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from background_jobs import MPI_FLAVOURS
from events import HANG_SECONDS
from pytest_jobs import ENVIRONMENT

import rondel
from rondel._command import main, mpi
from rondel._command.default_hosts import SCHEDULER_VARIABLES

ROOT = Path(__file__).parents[2]
TWO_HOSTS = ROOT / "test/hosts/two-hosts.sh"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rondel")

# Stay on loopback, but leave it to the command to allow root and oversubscription.
LOOPBACK = {name: ENVIRONMENT[name] for name in ("OMPI_MCA_btl", "OMPI_MCA_oob_tcp_if_include")}
CLEAN = {
    name: value
    for name, value in ENVIRONMENT.items()
    if not name.startswith(("OMPI_", "PRTE_", "OMP_", "SLURM_", "TF_", "CUDA_"))
} | {"OMPI_MCA_pml": "ob1"}

# Like ssh, it passes no environment on. The last digit of an address is its host's.
SSH = """#!/bin/bash
while [[ $1 == -* ]]; do shift; done
exec env -i HOME=~ PATH="$PATH" TWO_HOSTS_STAGE=built \\
    {two_hosts} "h${{1: -1}}" "{login}" "${{@:2}}"
"""


@dataclass
class User:
    folder: Path
    env: dict[str, str]

    def start(self, *command, env=None, **options):
        return subprocess.Popen(
            list(map(str, command)),
            env={k: v for k, v in (self.env | (env or {})).items() if v is not None},
            cwd=self.folder,
            **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            | options,
            text=True,
            errors="surrogateescape",
        )

    def call(self, *command, env=None, feed=""):
        job = self.start(
            shutil.which("timeout"), "--kill-after=15", HANG_SECONDS, *command, env=env
        )
        job.out, job.err = job.communicate(feed)
        print(job.out.encode(errors="replace"), job.err, sep="\n")
        assert job.returncode not in (124, -9), "it hung"
        return job

    def rondel(self, *arguments, within=(), **options):
        return self.call(*within, sys.executable, "-m", "rondel", *arguments, **options)

    def doctor(self, *arguments, **options):
        job = self.rondel("doctor", "--json", *arguments, **options)
        report = Report(**json.loads(job.out))
        assert job.returncode == (0 if report.ok else 1)
        assert all(bool(each["fix"]) == (each["level"] != "ok") for each in report.findings)
        return report

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def namespace(self, kind, script):
        """Give a prefix that runs the script and then a command in a private namespace."""
        if self.call("sh", "-c", f"unshare --{kind} true").returncode:
            pytest.skip(f"a private {kind} namespace needs root and unshare")
        return ["unshare", f"--{kind}", "sh", "-ec", f'{script}; exec "$@"', "sh"]

    def shm(self, size, full=False):
        fill = "; cat /dev/zero >/dev/shm/fill 2>/dev/null || :" if full else ""
        return self.namespace("mount", f"mount -t tmpfs -o size={size} tmpfs /dev/shm{fill}")

    def without_mpi(self):
        """Give a prefix under which no launcher of an MPI runs."""
        folders = [Path(sys.prefix, "bin"), *map(Path, self.env["PATH"].split(":"))]
        programs = {(x / name).resolve() for x in folders for name in mpi.LAUNCHER_NAMES}
        hiding = [f"mount --bind /dev/null {shlex.quote(str(x))}" for x in programs if x.exists()]
        return self.namespace("mount", "; ".join(hiding))

    def two_hosts(self, *options, login=""):
        """Give a prefix that runs a command on h1. Each login to h2 begins with `login`."""
        self.env["PATH"] += ":/usr/sbin:/sbin"
        if (trial := self.call(TWO_HOSTS, "true")).returncode:
            pytest.skip(f"two hosts need root and iproute2: {trial.err.strip()}")
        ssh = self.write("log-in", SSH.format(two_hosts=TWO_HOSTS, login=login))
        agents = ("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent", "HYDRA_LAUNCHER_EXEC")
        unset = [f"-u{name}" for name in LOOPBACK]
        return [TWO_HOSTS, *options, "env", *unset, *(f"{name}={ssh}" for name in agents)]


@dataclass
class Report:
    ok: bool
    transport: str | None
    data_path: str | None
    findings: list[dict]

    def only(self, level, topic, words=""):
        [finding] = [
            each
            for each in self.findings
            if (each["level"], each["topic"]) == (level, topic) and words in each["text"]
        ]
        return finding


def prefix_of(name):
    if not (CACHE / name / "bin/mpicc").exists():
        pytest.skip(f"./dev build {name} installs this MPI")
    return CACHE / name


@pytest.fixture(scope="session")
def other_mpi():
    return prefix_of


@pytest.fixture(scope="session", params=MPI_FLAVOURS)
def flavour(request):
    return request.param


@pytest.fixture(scope="session")
def site(flavour, tmp_path_factory):
    """Give the folder of a package built on the flavour's MPI. That MPI is not put on PATH."""
    tested = Path(rondel.__file__).parents[1]
    if flavour in ("default", "no-mpi"):
        return tested
    copy, built = tmp_path_factory.mktemp(flavour) / "site", ROOT / "build/python" / flavour
    shutil.copytree(tested, copy, ignore=shutil.ignore_patterns("_lib"))
    subprocess.run(
        [sys.executable, "-c", f"import native; native.build(native.Path({str(built)!r}))"],
        cwd=ROOT / "bindings/python/wheel_build",
        env=os.environ | {"MPICC": str(prefix_of(flavour) / "bin/mpicc"), "NVCC": "no"},
        check=True,
    )
    shutil.copytree(built / "_lib", copy / "rondel/_lib")
    shutil.copy(built / "_core.abi3.so", copy / "rondel")
    return copy


@pytest.fixture
def user(tmp_path):
    path = f"{Path(sys.executable).parent}:{CLEAN['PATH']}"
    # Jobs that run side by side would race to make and remove one session folder.
    own = {"PATH": path, "OMPI_MCA_orte_tmpdir_base": str(tmp_path)}
    return User(
        tmp_path, CLEAN | LOOPBACK | own | {"PYTHONPATH": str(Path(rondel.__file__).parents[1])}
    )


@pytest.fixture
def any_user(user, site, flavour):
    """Give a user of each MPI library in turn."""
    user.env["PYTHONPATH"] = str(site)
    if flavour == "no-mpi":
        user.env["RONDEL_TRANSPORT"] = "ucx"
    return user


@pytest.fixture
def dry_run(monkeypatch, capfd):
    for name in SCHEDULER_VARIABLES:
        monkeypatch.delenv(name, raising=False)

    def run(arguments, family=mpi.OPEN_MPI):
        found = family and mpi.Mpi(family, "4.1", Path("/x/mpirun"))
        monkeypatch.setattr(mpi, "launcher", lambda _=None: found)
        status = main(["run", "--dry-run", *shlex.split(arguments)])
        out, err = capfd.readouterr()
        assert status == (2 if err else 0)
        return err or out.rstrip()

    return run


@pytest.fixture
def sum_script(user):
    """Write a script that checks a sum and prints its job's size."""
    return user.write(
        "sum.py",
        """import sys, numpy, rondel
rondel.init()
total = rondel.allreduce(numpy.ones(1 << 20, numpy.float32), op=rondel.Sum)
assert (total == rondel.size()).all()
sys.stdout.write(f"size {rondel.size()}\\n")
""",
    )
