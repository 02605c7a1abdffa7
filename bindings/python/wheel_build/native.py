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
from bundle import find_bundle
from ninja.ninja_syntax import Writer, escape
from sources import ROOT, literal
from toolchain import Cuda, Mpi, setting

PACKAGE = ROOT / "bindings/python/rondel"
KERNELS = ROOT / "ops/cuda/kernels"
WITHOUT_CUDA_H = "-DRONDEL_WITHOUT_CUDA_H"

MACOS = sys.platform == "darwin"
ORIGIN = "@loader_path" if MACOS else "$ORIGIN"
# The library has its own name, so that an installed librondel is never loaded in its place.
ENGINE_NAME = "librondel-python.so"
ENGINE = f"_lib/{ENGINE_NAME}"
# A module may leave symbols undefined, and finds them in the process that loads it.
MODULE = ["-bundle", "-undefined", "dynamic_lookup"] if MACOS else ["-shared"]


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
        writer.rule("print", "printf '%s\\n' $line >$out")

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

    def objects(self, variable: str, cflags: list[str], folder: str = "objects") -> list[str]:
        return [
            self.compile(ROOT / name, f"{folder}/{name}.o", cflags)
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
        variables = {"tool": shell(self.compiler), "flags": shell(flags)}
        self.writer.build(binary, "link", objects, variables=variables)
        self.binaries.append(binary)

    def link_to_engine(self, binary: str, objects: list[str], flags: list[str]) -> None:
        folder = os.path.relpath(Path(ENGINE).parent, Path(binary).parent)
        self.link(binary, [*objects, ENGINE], [f"-Wl,-rpath,{ORIGIN}/{folder}", *flags])

    def plugins(self, mpi: Mpi) -> None:
        """Build the engine's plug-in and the bench's, which core/mpi/loader.c describes."""
        cflags, folder = [*mpi.cflags, "-DRONDEL_MPI_PLUGIN"], f"objects-{mpi.abi}"
        for part, variable in ("mpi", "mpi_plugin_sources"), ("bench", "bench_mpi_sources"):
            self.link(f"_lib/{part}/{mpi.abi}.so", self.objects(variable, cflags, folder), MODULE)
        if mpi.file:
            record = f"_lib/mpi/{mpi.abi}.path"
            self.writer.build(record, "print", variables={"line": shell([str(mpi.file)])})
            self.binaries.append(record)


def engine_link_flags() -> list[str]:
    if MACOS:
        return ["-shared", f"-Wl,-install_name,@rpath/{ENGINE_NAME}"]
    return ["-shared", f"-Wl,-soname,{ENGINE_NAME},-z,nodelete,-z,defs,-Bsymbolic", "-lrt"]


def write_rules(writer: Writer) -> list[str]:
    compiler = toolchain.find_compiler()
    python = toolchain.find_python()
    bundle = find_bundle()
    mpis = bundle.mpis() if bundle else toolchain.find_mpi(compiler)
    hwloc = bundle.hwloc() if bundle else toolchain.find_hwloc(compiler, mpis)
    cuda = toolchain.find_cuda()
    rules = Rules(writer, compiler, cuda)

    cflags = [*hwloc.cflags, WITHOUT_CUDA_H]
    engine = rules.objects("libengine_la_SOURCES", cflags) + rules.objects("process_sources", [])
    engine += rules.objects("mpi_loader_sources", [])
    if cuda:
        engine.append(rules.gpu_image(cuda))
    rules.link(ENGINE, engine, engine_link_flags() + hwloc.libs)
    for mpi in mpis:
        rules.plugins(mpi)

    bench = rules.objects("bench_sources", [])
    bench.append(rules.compile(ROOT / "bench/mpi/loader.c", "objects/bench/mpi/loader.c.o", []))
    rules.link_to_engine("_lib/rondel-bench", bench, [])

    cflags = [*python, *(["-DRONDEL_WITH_CUDA"] if cuda else [])]
    rules.link_to_engine("_core.abi3.so", rules.objects("python_extension_sources", cflags), MODULE)
    rules.link_to_engine("tensorflow/_ops.so", rules.objects("tensorflow_op_sources", []), MODULE)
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
    binaries = build(folder)
    shutil.rmtree(PACKAGE / "_lib", ignore_errors=True)  # It may have another MPI's plug-ins.
    for binary in binaries:
        target = PACKAGE / binary
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # A running process may have it mapped.
        shutil.copy(folder / binary, target)


if __name__ == "__main__":
    build_in_place(Path(sys.argv[1]))
