"""Find an MPI whose launcher Rondel has a plug-in for.

The ranks choose their plug-in and their library themselves, by the launcher that has started them.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rondel._command.cli import LIBRARIES, CommandError

OPEN_MPI = "Open MPI"
MPICH = "MPICH"  # This includes its derivatives, which have the same launcher.

PLUGINS = LIBRARIES / "mpi"
FAMILY_OF_PLUGIN = {"openmpi": OPEN_MPI, "mpich": MPICH, "mpi_abi": MPICH}
# Debian installs both families in one folder, and plain "mpirun" is either.
LAUNCHER_NAMES = ("mpirun", "mpiexec", "mpirun.openmpi", "mpirun.mpich", "mpiexec.hydra")
PACKAGES = {OPEN_MPI: "openmpi", MPICH: "mpich"}


@dataclass(frozen=True)
class Mpi:
    """A library or a launcher."""

    family: str
    version: str
    path: Path

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])

    def __str__(self) -> str:
        return f"{self.family} {self.version} ({self.path})"


def identify(banner: str, path: Path) -> Mpi:
    family = OPEN_MPI if re.search("Open ?(MPI|RTE)|Spectrum MPI", banner) else MPICH
    version = re.search(r"\d+(\.\d+)+", banner)
    return Mpi(family, version[0] if version else "0", path)


def families() -> list[str]:
    """List the families that this installation has a plug-in for."""
    present = (each for name, each in FAMILY_OF_PLUGIN.items() if (PLUGINS / f"{name}.so").exists())
    return list(dict.fromkeys(present))


@functools.cache
def identify_launcher(program: str) -> Mpi | None:
    """Identify a launcher. Return None if the program is none, or does not run."""
    if not (found := shutil.which(program)):
        return None
    try:
        banner = subprocess.check_output(
            [found, "--version"], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=30
        ).decode(errors="replace")
    except (OSError, subprocess.SubprocessError):
        return None
    known = re.search("MPI|RTE|HYDRA", banner)
    return identify(banner, Path(found).absolute()) if known else None


def candidates() -> Iterator[str]:
    """Look beside the library of a build from source, in this environment, and on PATH."""
    built_on = [Path(os.fsdecode(x.read_bytes().strip())) for x in sorted(PLUGINS.glob("*.path"))]
    beside = [prefix / "bin" for path in built_on for prefix in path.resolve().parents[1:4]]
    for folder in [*beside, Path(sys.prefix, "bin"), *map(Path, os.get_exec_path())]:
        for name in LAUNCHER_NAMES:
            yield str(folder.absolute() / name)


def launcher(program: str | None = None) -> Mpi | None:
    """Check the launcher that the user names, or else find one, if there is any."""
    usable = families()
    for candidate in [program] if program else candidates() if usable else []:
        if (found := identify_launcher(candidate)) and found.family in usable:
            return found
    if not program:
        return None
    if not found:
        raise CommandError(f"{program} is no MPI launcher: omit --mpirun")
    raise CommandError(
        f"{program} is the launcher of {found.family} {found.version}, for which this Rondel "
        "was not built: omit --mpirun"
    )


def absence() -> str:
    """Say why launcher() has found none."""
    if not families():
        return "this Rondel was built without MPI"
    return f"there is no mpirun of {' or '.join(families())} in this environment or on PATH"


def remedy() -> str:
    if not families():
        return "install MPI, and then Rondel again"
    return "run " + " or ".join(f"pip install {PACKAGES[family]}" for family in families())
