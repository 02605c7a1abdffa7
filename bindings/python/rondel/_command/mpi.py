"""The MPI library that Rondel has loaded, and the launcher that goes with it."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rondel import _core
from rondel._command.cli import CommandError

OPEN_MPI = "Open MPI"
MPICH = "MPICH"  # This includes its derivatives, which have the same launcher.

# Debian installs both families in one folder, and plain "mpirun" is either.
LAUNCHER_NAMES = {
    OPEN_MPI: ("mpirun.openmpi", "mpirun", "mpiexec"),
    MPICH: ("mpirun.mpich", "mpiexec.hydra", "mpirun", "mpiexec"),
}
PACKAGES = {OPEN_MPI: ("openmpi-bin", "openmpi"), MPICH: ("mpich", "mpich")}


@dataclass(frozen=True)
class Mpi:
    """A library or a launcher."""

    family: str
    version: str
    path: Path

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])

    def matches(self, other: "Mpi") -> bool:
        return self.family == other.family and (self.family == MPICH or self.major == other.major)

    def __str__(self) -> str:
        return f"{self.family} {self.version} ({self.path})"


class SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def identify(banner: str, path: Path) -> Mpi:
    family = OPEN_MPI if re.search("Open ?(MPI|RTE)|Spectrum MPI", banner) else MPICH
    version = re.search(r"\d+(\.\d+)+", banner)
    return Mpi(family, version[0] if version else "0", path)


@functools.cache
def library() -> Mpi:
    """Identify the loaded library, which LD_LIBRARY_PATH may have changed since the build."""
    describe = ctypes.CDLL(_core.__file__).PMPI_Get_library_version  # It is legal before MPI_Init.
    banner, found = ctypes.create_string_buffer(1 << 16), SymbolInfo()
    describe(banner, ctypes.byref(ctypes.c_int()))
    ctypes.CDLL(None).dladdr(describe, ctypes.byref(found))
    return identify(banner.value.decode(errors="replace"), Path(os.fsdecode(found.file)).resolve())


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


def candidates(loaded: Mpi) -> Iterator[str]:
    beside = [prefix / "bin" for prefix in loaded.path.parents[1:4]]
    for folder in [*beside, *map(Path, os.get_exec_path())]:
        for name in LAUNCHER_NAMES[loaded.family]:
            yield str(folder.absolute() / name)


def launcher(program: str | None = None) -> Mpi:
    """Find the library's launcher: the one that the user names, or beside it, or on PATH."""
    loaded = library()
    for candidate in [program] if program else candidates(loaded):
        if (found := identify_launcher(candidate)) and found.matches(loaded):
            return found
    if program:
        kind = f"the launcher of {found.family} {found.version}" if found else "no MPI launcher"
        raise CommandError(f"{program} is {kind}, and Rondel has loaded {loaded}: omit --mpirun")
    debian, conda = PACKAGES[loaded.family]
    raise CommandError(
        f"there is no mpirun for {loaded}, beside it or on PATH: install {debian} "
        f"(Debian, Ubuntu) or {conda} (conda-forge), or name it with --mpirun"
    )
