"""The wheels that ./dev wheel has written, and the environments that the tests install them in."""

import os
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from pytest_jobs import run_job

ROOT = Path(__file__).parents[2]
(WHEEL,) = ROOT.glob("dist/rondel-*.whl")
(HOROVOD_WHEEL,) = ROOT.glob("dist/horovod-*.whl")

# Nothing may be found through the checkout, or through the environment that runs the tests.
CLEAN = {"PYTHONPATH": "", "VIRTUAL_ENV": "", "CONDA_PREFIX": "", "LD_LIBRARY_PATH": ""}

# Each rank prints the files that it has loaded.
REDUCE = """
import rondel
rondel.init()
assert rondel.allreduce(rondel.rank() + 1, op=rondel.Sum) == 3
print(*{line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps")}, sep="\\n")
"""


@dataclass
class Installation:
    """A virtual environment. It borrows PyTorch and NumPy from the one that runs the tests."""

    folder: Path
    wrapper: list = field(default_factory=list)  # what runs each command

    def install(self, *requirements):
        options = ["--without-pip", "--system-site-packages"]
        self.check(sys.executable, "-m", "venv", *options, self.folder)
        self.check(self.python, "-m", "pip", "install", "--no-index", *requirements)
        return self

    @property
    def bin(self):
        return self.folder / "bin"

    @property
    def python(self):
        return self.bin / "python"

    @property
    def lib(self):
        return next(self.folder.glob("lib/python*/site-packages/rondel/_lib"))

    def run(self, *command, env=None):
        job = run_job(None, [*self.wrapper, *command], CLEAN | (env or {}), "/")
        assert not job.timed_out, job.stderr
        return job

    def check(self, *command, env=None):
        job = self.run(*command, env=env)
        assert job.returncode == 0, job.stdout + job.stderr
        return job.stdout

    def loaded(self, name, *launcher, before="", env=None):
        """Reduce on two ranks, and return the files that they load whose paths match `name`."""
        files = self.check(*launcher, self.python, "-c", before + REDUCE, env=env).splitlines()
        return {Path(file) for file in files if re.search(name, file)}

    def trains(self, example, *launcher):
        options = ["--data", os.environ["TEST_DATASET"], "--epochs=1", "--batch=512"]
        script = ROOT / "examples" / example
        output = self.check(*launcher, script, *options, env={"OMP_NUM_THREADS": "1"})
        # Only rank 0 prints, so two jobs of one rank would print two lines.
        (accuracy,) = re.findall(r"test accuracy ([\d.]+)", output)
        return float(accuracy) > 0.7


def bare_root(home):
    """Return a command that runs another on a root file system with only glibc 2.28, a shell and
    this Python's environment. Its only network is loopback."""
    prefix, sysroot = Path(sys.prefix), Path(os.environ["TEST_SYSROOT"])
    etc = shutil.copytree(sysroot / "etc", home / "etc")
    (etc / "hosts").write_text("127.0.0.1 localhost\n")
    (etc / "passwd").write_text(f"user:x:{os.getuid()}:{os.getgid()}::{home}:/bin/sh\n")
    command = [prefix / "bin/bwrap", "--die-with-parent", "--unshare-net", "--unshare-pid"]
    command += ["--unshare-uts", "--hostname", "localhost", "--proc", "/proc", "--dev", "/dev"]
    command += ["--tmpfs", "/tmp", "--bind", home, home, "--ro-bind", etc, "/etc"]
    command += ["--symlink", prefix / "bin/bash", "/bin/sh", "--symlink", "lib64", "/lib"]
    command += ["--ro-bind", sysroot / "lib64", "/lib64"]
    for folder in "/sys", prefix, ROOT / "dist", ROOT / "examples", os.environ["TEST_DATASET"]:
        command += ["--ro-bind", folder, folder]
    path = f"{home}/venv/bin:{prefix}/bin:/bin"
    return [*command, "--clearenv", "--setenv", "PATH", path, "--setenv", "OMP_NUM_THREADS", "1"]
