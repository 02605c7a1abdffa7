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

# It prints the name of the ABI's plug-in, and the library's file.
MPI_PROBE = r"""#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    MPI_Request request;
    Dl_info library = {0};
    if (argc > 1 && argv[1]) return MPI_Ibarrier(MPI_COMM_WORLD, &request);
#if defined(MPI_ABI_VERSION) && MPI_ABI_VERSION > 0
    puts("mpi_abi");
#elif defined(OPEN_MPI)
    puts("openmpi");
#else
    puts("mpich");
#endif
    return !dladdr(dlsym(RTLD_NEXT, "PMPI_Init"), &library) || puts(library.dli_fname) < 0;
}"""
HWLOC_PROBE = """#include <hwloc.h>
_Static_assert(HWLOC_API_VERSION >= 0x20000, "hwloc 2 is needed");
int main(void) { return (int)hwloc_get_api_version(); }"""
CUDA_PROBE = ".version 7.0\n.target sm_50\n.address_size 64\n"


@dataclass
class Library:
    cflags: list[str] = field(default_factory=list)
    libs: list[str] = field(default_factory=list)


@dataclass
class Mpi:
    abi: str  # the name of its plug-in
    cflags: list[str]
    file: Path | None = None  # the library, if there is more than its headers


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
        elif flag.startswith("-D"):
            library.cflags.append(flag)
        elif flag.startswith("-L"):
            library.libs += [flag, f"-Wl,-rpath,{flag[2:]}"]
        elif flag.startswith(("-l", "-Wl,")):
            library.libs.append(flag)
    return library


def probe(compiler: list[str], program: str, library: Library, run: bool = False) -> str | None:
    """Link the program, and with `run` return what it prints. Return None if either fails."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text(program)
        flags = [*setting("CPPFLAGS"), *setting("CFLAGS"), *setting("LDFLAGS"), *library.cflags]
        output = output_of([*compiler, *flags, str(source), "-o", f"{folder}/probe", *library.libs])
        return output_of([f"{folder}/probe"]) if run and output is not None else output


def links(compiler: list[str], program: str, library: Library) -> bool:
    return probe(compiler, program, library) is not None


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


def find_mpi(compiler: list[str]) -> list[Mpi]:
    """MPICC=no leaves MPI out, and any other value of MPICC, or MPI_LIBS, makes it required."""
    if os.environ.get("MPICC") == "no":
        return []
    if setting("MPI_LIBS"):
        mpi = Library(setting("MPI_CFLAGS"), setting("MPI_LIBS"))
    else:
        mpi = library_of(shlex.split(output_of([*setting("MPICC", "mpicc"), "-show"]) or ""))
    if found := probe(compiler, MPI_PROBE, Library(mpi.cflags, [*mpi.libs, "-ldl"]), run=True):
        abi, file = found.splitlines()[-2:]
        return [Mpi(abi, mpi.cflags, Path(os.path.abspath(file)))]
    if setting("MPICC") or setting("MPI_LIBS"):
        missing("MPI", "libopenmpi-dev", "openmpi", ", or set MPICC to a shared library's mpicc")
    print("No MPI was found, so this build of Rondel will not run under mpirun.", file=sys.stderr)
    return []


def hwloc_candidates(mpis: list[Mpi]) -> Iterator[Library]:
    if setting("HWLOC_LIBS"):
        yield Library(setting("HWLOC_CFLAGS"), setting("HWLOC_LIBS"))
        return
    # The hwloc that is installed with MPI comes first, since a process can load only one.
    for folder in [mpi.file.parent for mpi in mpis if mpi.file]:
        if (folder.parent / "include/hwloc.h").exists():
            yield library_of([f"-I{folder.parent}/include", f"-L{folder}", "-lhwloc"])
    if flags := output_of([*setting("PKG_CONFIG", "pkg-config"), "--cflags", "--libs", "hwloc"]):
        yield library_of(shlex.split(flags))
    yield Library(libs=["-lhwloc"])


def find_hwloc(compiler: list[str], mpis: list[Mpi]) -> Library:
    for hwloc in hwloc_candidates(mpis):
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
