"""Checks of MPI, the Python environment and its frameworks."""

import importlib.util
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from rondel import _core
from rondel._command import mpi
from rondel._command.doctor.findings import Finding, ok, problem, warning
from rondel._command.doctor.probes import run_alone

OLDEST = {"torch": (2, 1), "tensorflow": (2, 15), "keras": (2, 15)}
PIP = f"{sys.executable} -m pip install"
REINSTALL = f"run {PIP} --force-reinstall --no-deps on Rondel's wheel or source folder"

# The version is printed before Rondel's part can fail.
IMPORT_FRAMEWORK = """import {0}
print("version:", {0}.__version__, flush=True)
{1}
import rondel.{0}
{2}"""
# These statements run before Rondel's module is imported, and after it.
PROBES = {
    "torch": (
        "import torch.distributed as d\n"
        "if not d.is_available(): print('lacks: distributed')\n"
        "elif 'rondel' not in d.Backend.backend_list: print('lacks: autoload')",
        "",
    ),
    "tensorflow": ("", "if rondel.tensorflow._calls.library.xla_problem: print('lacks: xla')"),
    "keras": ("if keras.backend.backend() != 'tensorflow': print('lacks: tensorflow')", ""),
}
LACKS = {
    "distributed": (
        'was built without torch.distributed, so init_process_group("rondel") cannot work',
        "use rondel.torch, or install another build",
    ),
    "autoload": (
        'does not load the backend "rondel" by itself',
        "import rondel.torch.distributed before init_process_group(), or use torch 2.5 or later "
        "with TORCH_DEVICE_BACKEND_AUTOLOAD unset",
    ),
    "xla": (
        "does not take Rondel's calls under XLA",
        "pass jit_compile=False, or make the calls outside the compiled function",
    ),
    "tensorflow": (
        "runs on another backend than TensorFlow, which rondel.keras needs",
        "to use rondel.keras, set KERAS_BACKEND=tensorflow",
    ),
}
ASK_MPI4PY = """import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print("library:", MPI.Get_library_version())"""


def check_launcher(launcher: mpi.Mpi, versions: dict[str, str]) -> Finding:
    versions["MPI"] = f"{launcher.family} {launcher.version}"
    return ok("mpi", f"launcher: {launcher}")


def check_plain_mpirun(launcher: mpi.Mpi | None) -> Iterator[Finding]:
    plain = mpi.identify_launcher("mpirun")
    if plain and plain.family not in mpi.families():
        yield warning(
            "mpi",
            f"the mpirun on PATH belongs to {plain}, and cannot start Rondel's ranks",
            "use rondel run" + (f", or {launcher.path}" if launcher else ""),
        )


def check_python(versions: dict[str, str], seconds: float) -> Iterator[Finding]:
    versions.update(Python=platform.python_version(), Rondel=_core.VERSION)
    where = f"{sys.executable}, with Rondel {_core.VERSION} in {Path(_core.__file__).parent}"
    yield ok("python", f"Python {platform.python_version()}: {where}")
    plain = shutil.which("python") or shutil.which("python3")
    if not plain or Path(plain).parent == Path(sys.executable).parent:
        return
    outcome = run_alone([plain, "-c", "import sys; print('prefix:', sys.prefix)"], seconds)
    if f"prefix: {sys.prefix}" not in outcome.output.splitlines():
        yield warning(
            "python",
            f"{plain}, which is first on PATH, is another environment than the one checked here",
            f"activate {sys.prefix}, or start jobs with {sys.executable}",
        )


def check_framework(name: str, versions: dict[str, str], seconds: float) -> Finding:
    source = IMPORT_FRAMEWORK.format(name, *PROBES[name])
    outcome = run_alone([sys.executable, "-c", source], seconds)
    found = re.search(r"^version: ((\d+)\.(\d+)\S*)", outcome.output, re.MULTILINE)
    if outcome.status is None:
        return problem("frameworks", f"importing {name} took over {seconds} s", "raise --timeout")
    if not found:
        text = f"{name} is installed, but cannot be imported: {outcome.cause}"
        backend = "set KERAS_BACKEND to an installed framework, or " if name == "keras" else ""
        return problem("frameworks", text, f"{backend}{PIP} --force-reinstall {name}")
    versions[name] = found[1]
    if (int(found[2]), int(found[3])) < OLDEST[name]:
        oldest = ".".join(map(str, OLDEST[name]))
        text = f"{name} {found[1]} is too old: Rondel needs {oldest} or later"
        return problem("frameworks", text, f"{PIP} --upgrade {name}")
    lack = re.search(r"^lacks: (\w+)$", outcome.output, re.MULTILINE)
    if lack and (outcome.status == 0 or lack[1] == "tensorflow"):
        text, fix = LACKS[lack[1]]
        return warning("frameworks", f"{name} {found[1]} {text}", fix)
    if outcome.status != 0:
        text = f"rondel.{name} does not load with {name} {found[1]}: {outcome.cause}"
        return problem("frameworks", text, REINSTALL)
    return ok("frameworks", f"{name} {found[1]}: rondel.{name} loads")


def check_frameworks(versions: dict[str, str], seconds: float) -> Iterator[Finding]:
    # A folder of that name in the working directory would pass for a namespace package.
    present = [name for name in OLDEST if getattr(importlib.util.find_spec(name), "origin", None)]
    for name in present:
        yield check_framework(name, versions, seconds)
    if absent := [name for name in OLDEST if name not in present]:
        yield ok("frameworks", f"not installed in this environment: {', '.join(absent)}")


def check_mpi4py(launcher: mpi.Mpi, seconds: float) -> Iterator[Finding]:
    if not importlib.util.find_spec("mpi4py"):
        return
    outcome = run_alone([sys.executable, "-c", ASK_MPI4PY], seconds)
    install = f"{PIP} --force-reinstall --no-cache-dir --no-binary mpi4py mpi4py"
    fix = f"put the mpicc of {launcher} on PATH, and run {install}"
    if outcome.status != 0:
        yield warning("frameworks", f"mpi4py cannot be imported: {outcome.cause}", fix)
        return
    theirs = mpi.identify(outcome.output.partition("library:")[2], Path())
    if (theirs.family, theirs.version) != (launcher.family, launcher.version):
        text = f"mpi4py loads {theirs.family} {theirs.version}, which is not the launcher's MPI"
        yield warning("frameworks", text, fix)
