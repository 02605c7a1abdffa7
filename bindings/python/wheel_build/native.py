"""Build the package's binaries with ninja. As a script, put them in the source tree."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import ninja
import sources
import toolchain
from ninja.ninja_syntax import Writer, escape
from sources import ROOT, literal
from toolchain import Cuda, setting

PACKAGE = ROOT / "bindings/python/rondel"
KERNELS = ROOT / "ops/cuda/kernels"
WITHOUT_CUDA_H = "-DRONDEL_WITHOUT_CUDA_H"

MACOS = sys.platform == "darwin"
ORIGIN = "@loader_path" if MACOS else "$ORIGIN"
# The library has its own name, so that an installed librondel is never loaded in its place.
ENGINE_NAME = "librondel-python.so"
ENGINE = f"_lib/{ENGINE_NAME}"


def shell(words: list[str]) -> str:
    return str(escape(shlex.join(words)))


class Rules:
    """Writes the rules of a build.ninja. Binaries are named by their path in the package."""

    def __init__(self, writer: Writer, compiler: list[str], cuda: Cuda | None) -> None:
        self.writer = writer
        self.variables = sources.variables({"HAVE_CUDA"} if cuda else set())
        self.binaries: list[str] = []
        self.compiler = compiler
        writer.rule("compile", "$tool -MMD -MF $out.d -c $in -o $out", depfile="$out.d", deps="gcc")
        writer.rule("link", "$tool $in -o $out $flags")

    def compile_command(self) -> list[str]:
        return [
            *self.compiler,
            *("-D_GNU_SOURCE", f"-I{ROOT}", f"-I{ROOT}/core", "-fPIC"),
            *literal(self.variables["AM_CFLAGS"] + self.variables["common_flags"]),
            *("-O2", *setting("CPPFLAGS"), *setting("CFLAGS")),
        ]

    def compile(self, source: Path, target: str, cflags: list[str]) -> str:
        tool = shell(self.compile_command() + cflags)
        self.writer.build(target, "compile", str(source), variables={"tool": tool})
        return target

    def objects(self, variable: str, cflags: list[str]) -> list[str]:
        return [
            self.compile(ROOT / name, f"objects/{name}.o", cflags)
            for name in self.variables[variable]
            if name.endswith(".c")
        ]

    def gpu_image(self, cuda: Cuda) -> str:
        files = [str(KERNELS / "kernels.ptx")]
        if cuda.nvcc:
            self.writer.rule("nvcc", f"{shell(cuda.nvcc)} $in -o $out")
            self.writer.build("kernels.fatbin", "nvcc", files[0])
            files.append("kernels.fatbin")
        self.writer.rule("embed", "sh $in >$out")
        self.writer.build("image.c", "embed", [str(KERNELS / "embed.sh"), *files])
        return self.compile(Path("image.c"), "objects/image.o", [WITHOUT_CUDA_H])

    def link(self, binary: str, objects: list[str], flags: list[str]) -> None:
        flags = [*flags, *setting("LDFLAGS"), "-pthread", "-lm", "-ldl"]
        if binary != ENGINE:
            folder = os.path.relpath(Path(ENGINE).parent, Path(binary).parent)
            objects, flags = [*objects, ENGINE], [f"-Wl,-rpath,{ORIGIN}/{folder}", *flags]
        variables = {"tool": shell(self.compiler), "flags": shell(flags)}
        self.writer.build(binary, "link", objects, variables=variables)
        self.binaries.append(binary)


def engine_link_flags() -> list[str]:
    if MACOS:
        return ["-shared", f"-Wl,-install_name,@rpath/{ENGINE_NAME}"]
    return ["-shared", f"-Wl,-soname,{ENGINE_NAME},-z,nodelete,-z,defs,-Bsymbolic", "-lrt"]


def write_rules(writer: Writer) -> list[str]:
    compiler = toolchain.find_compiler()
    python = toolchain.find_python()
    mpi = toolchain.find_mpi(compiler)
    hwloc = toolchain.find_hwloc(compiler, mpi)
    cuda = toolchain.find_cuda()
    rules = Rules(writer, compiler, cuda)

    cflags = [*mpi.cflags, *hwloc.cflags, WITHOUT_CUDA_H]
    engine = rules.objects("libengine_la_SOURCES", cflags) + rules.objects("process_sources", [])
    if cuda:
        engine.append(rules.gpu_image(cuda))
    rules.link(ENGINE, engine, engine_link_flags() + mpi.libs + hwloc.libs)

    bench = rules.objects("bench_sources", [])
    bench.append(rules.compile(ROOT / "bench/mpi/rival.c", "objects/rival.o", mpi.cflags))
    rules.link("_lib/rondel-bench", bench, mpi.libs)

    module = ["-bundle", "-undefined", "dynamic_lookup"] if MACOS else ["-shared"]
    cflags = [*python, *mpi.cflags, *(["-DRONDEL_WITH_CUDA"] if cuda else [])]
    rules.link(
        "_core.abi3.so", rules.objects("python_extension_sources", cflags), module + mpi.libs
    )
    rules.link("tensorflow/_ops.so", rules.objects("tensorflow_op_sources", []), module)
    return rules.binaries


def build(folder: Path) -> list[str]:
    """Build what is out of date in the folder, and return the binaries' paths."""
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "build.ninja", "w", encoding="utf-8") as file:
        binaries = write_rules(Writer(file, width=1 << 20))
    program = shutil.which("ninja", path=os.pathsep.join([ninja.BIN_DIR, *os.get_exec_path()]))
    jobs = str(os.cpu_count() or 1)
    if subprocess.call([program or "ninja", "--quiet", "-j", jobs], cwd=folder) != 0:
        sys.exit("Rondel cannot be built: the compiler's messages are above.")
    return binaries


def build_in_place(folder: Path) -> None:
    for binary in build(folder):
        target = PACKAGE / binary
        target.parent.mkdir(exist_ok=True)
        target.unlink(missing_ok=True)  # A running process may have it mapped.
        shutil.copy(folder / binary, target)


if __name__ == "__main__":
    build_in_place(Path(sys.argv[1]))
