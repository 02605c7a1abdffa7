"""Find the compiler, MPI, hwloc and CUDA, under the same environment variables as configure."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

CUDA_ARCHS = ("70", "75", "80", "90", "100", "120")

MPI_PROBE = """#include <mpi.h>
int main(void) { MPI_Request request; return MPI_Ibarrier(MPI_COMM_WORLD, &request); }"""
HWLOC_PROBE = """#include <hwloc.h>
_Static_assert(HWLOC_API_VERSION >= 0x20000, "hwloc 2 is needed");
int main(void) { return (int)hwloc_get_api_version(); }"""
CUDA_PROBE = ".version 7.0\n.target sm_50\n.address_size 64\n"


@dataclass
class Library:
    cflags: list[str] = field(default_factory=list)
    libs: list[str] = field(default_factory=list)


@dataclass
class Cuda:
    nvcc: list[str] | None  # the command that makes a fatbin; without it, the driver compiles


def setting(name: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(name) or default)


def output_of(command: list[str]) -> str | None:
    """Return what the command prints, or None if it is missing or fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError:
        return None
    return done.stdout if done.returncode == 0 else None


def missing(what: str, debian: str, conda: str, otherwise: str = "") -> NoReturn:
    sys.exit(
        f"Rondel cannot be built: {what} is missing. "
        f"Install {debian} (Debian, Ubuntu) or {conda} (conda-forge){otherwise}."
    )


def library_of(flags: list[str]) -> Library:
    """Split flags between compiler and linker. Each -L adds an rpath, to spare LD_LIBRARY_PATH."""
    library = Library()
    for flag in flags:
        if flag.startswith("-I") and flag != "-I/usr/include":
            library.cflags += ["-isystem", flag[2:]]
        elif flag.startswith("-L"):
            library.libs += [flag, f"-Wl,-rpath,{flag[2:]}"]
        elif flag.startswith(("-l", "-Wl,")):
            library.libs.append(flag)
    return library


def links(compiler: list[str], program: str, library: Library) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text(program)
        flags = [*setting("CPPFLAGS"), *setting("CFLAGS"), *setting("LDFLAGS"), *library.cflags]
        command = [*compiler, *flags, str(source), "-o", f"{folder}/probe", *library.libs]
        return output_of(command) is not None


def find_compiler() -> list[str]:
    for compiler in [setting("CC")] if setting("CC") else [["cc"], ["gcc"], ["clang"]]:
        if links(compiler, "#include <stdio.h>\nint main(void) { return 0; }", Library()):
            return compiler
    missing("a working C compiler", "build-essential", "c-compiler", ", or set CC")


def find_python() -> list[str]:
    folder = sysconfig.get_path("include")
    if not Path(folder, "Python.h").exists():
        missing("Python.h", "python3-dev", "python")
    return ["-isystem", folder]


def find_mpi(compiler: list[str]) -> Library:
    if setting("MPI_LIBS"):
        mpi = Library(setting("MPI_CFLAGS"), setting("MPI_LIBS"))
    else:
        mpi = library_of(shlex.split(output_of([*setting("MPICC", "mpicc"), "-show"]) or ""))
    if not links(compiler, MPI_PROBE, mpi):
        missing("MPI", "libopenmpi-dev", "openmpi", ", or set MPICC to your library's mpicc")
    return mpi


def hwloc_candidates(mpi: Library) -> Iterator[Library]:
    if setting("HWLOC_LIBS"):
        yield Library(setting("HWLOC_CFLAGS"), setting("HWLOC_LIBS"))
        return
    # The hwloc that is installed with MPI comes first, since a process can load only one.
    for flag in mpi.libs:
        prefix = Path(flag[2:]).parent
        if flag.startswith("-L") and (prefix / "include/hwloc.h").exists():
            yield library_of([f"-I{prefix}/include", flag, "-lhwloc"])
    if flags := output_of([*setting("PKG_CONFIG", "pkg-config"), "--cflags", "--libs", "hwloc"]):
        yield library_of(shlex.split(flags))
    yield Library(libs=["-lhwloc"])


def find_hwloc(compiler: list[str], mpi: Library) -> Library:
    for hwloc in hwloc_candidates(mpi):
        if links(compiler, HWLOC_PROBE, hwloc):
            return hwloc
    missing("hwloc 2", "libhwloc-dev", "libhwloc")


def fatbin_command(nvcc: str) -> list[str]:
    """The architectures are chosen as in m4/rondel_cuda.m4, which says why."""
    known = (output_of([nvcc, "--list-gpu-code"]) or "").split()
    archs = setting("CUDA_ARCHS") or [arch for arch in CUDA_ARCHS if f"sm_{arch}" in known]
    ptx = f"compute_{(archs or CUDA_ARCHS)[0]}"
    code = ",".join([*(f"sm_{arch}" for arch in archs), ptx])
    return [nvcc, *setting("NVCCFLAGS"), "-fatbin", f"-arch={ptx}", f"-code={code}"]


def makes_a_fatbin(command: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.ptx")
        source.write_text(CUDA_PROBE)
        return output_of([*command, str(source), "-o", f"{folder}/probe"]) is not None


def find_cuda() -> Cuda | None:
    """NVCC=no leaves CUDA out, and any other value of NVCC makes that compiler required."""
    wanted = os.environ.get("NVCC")
    if wanted == "no" or not sys.platform.startswith("linux"):
        return None
    homes = [f"{home}/bin" for home in (os.environ.get("CUDA_HOME"), "/usr/local/cuda") if home]
    nvcc = shutil.which(wanted or "nvcc", path=os.pathsep.join([*os.get_exec_path(), *homes]))
    if nvcc and makes_a_fatbin(command := fatbin_command(nvcc)):
        return Cuda(command)
    if wanted:
        sys.exit(
            f"Rondel cannot be built: {nvcc or wanted} does not work: it takes CUDA 11.4 or later, "
            'and a C++ compiler that it accepts (NVCCFLAGS="-ccbin ...").'
        )
    return Cuda(None)
