"""Check that the C code is layered. Run it from the top folder.

Given source files, it checks their includes and the sizes of their folders. Given object files
under --build, it checks the calls between them.
"""

import argparse
import graphlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

PUBLIC_HEADER = Path("core/rondel.h")

# A folder of the engine may use itself and those before it.
ENGINE = [
    *("core/util", "core/containers", "core/os", "core/host", "core/launch"),
    *("core/transport", "core/rendezvous", "core/elastic", "core/exit", "core/mpi"),
    *("core/ucx", "core/net", "core/node"),
    "timeline",
    *("ops/cpu", "ops", "ops/shm", "ops/mpi", "ops/adasum"),
    *("ops/cuda/kernels", "ops/cuda/driver", "ops/cuda/nccl"),
    *("ops/cuda/round", "ops/cuda/paths", "ops/cuda"),
    *("coordinator/call", "coordinator/protocol", "coordinator/request", "coordinator/run"),
    *("coordinator/p2p", "coordinator/group", "coordinator/progress", "coordinator/watchdog"),
    "coordinator/api",
]

# The same holds here. The bindings use the engine only through its public header.
BINDINGS = [
    *("bindings/common", "bindings/xla", "bindings/tensorflow"),
    *("bindings/python/extension/gradients", "bindings/python/extension"),
]

# These top folders use only themselves and the public header.
PROGRAMS = {"bench", "examples"}

# The only folder of the engine that may call MPI.
MPI_FOLDER = "core/mpi"

MOST_FILES = 20
SOURCE_SUFFIXES = {".c", ".h", ".cc", ".cu", ".cuh", ".py", ".pyi"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def may_use(user: Path, used: Path) -> bool:
    top = user.parts[0]
    if top == "test" or PUBLIC_HEADER in (user, used):
        return True
    if top in PROGRAMS:
        return used.parts[0] == top
    order = BINDINGS if top == "bindings" else ENGINE
    return str(used.parent) in order[: order.index(str(user.parent)) + 1]


def cycles(uses: Mapping[Path, set[Path]], what: str) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        yield f"a cycle of {what}: " + " -> ".join(map(str, reversed(error.args[1])))


def resolve(name: str, source: Path) -> Path | None:
    """The project's file that an include finds, on any path that the build uses."""
    for folder in (source.parent, Path(), PUBLIC_HEADER.parent):
        path = Path(os.path.relpath(folder / name))
        if path.is_file() and path.parts[0] != "..":
            return path
    return None


def include_problems(sources: list[Path]) -> Iterator[str]:
    includes: dict[Path, set[Path]] = {source: set() for source in sources}
    for source in sources:
        known = source.parts[0] in {*PROGRAMS, "test"} or str(source.parent) in ENGINE + BINDINGS
        if not known and source != PUBLIC_HEADER:
            yield f"{source}: {source.parent}/ is not in the layout table of {sys.argv[0]}"
            continue
        for number, line in enumerate(source.read_text("utf-8").splitlines(), 1):
            match = INCLUDE.match(line)
            if match and (target := resolve(match[1], source)):
                includes[source].add(target)
                if not may_use(source, target):
                    yield f"{source}:{number}: {source.parent}/ may not include {target}"
    yield from cycles(includes, "includes")


def size_problems(sources: list[Path]) -> Iterator[str]:
    for folder in sorted({source.parent for source in sources if source.parts[0] != "test"}):
        count = sum(path.suffix in SOURCE_SUFFIXES for path in folder.iterdir())
        if count > MOST_FILES:
            yield f"{folder}/ has {count} source files, but the limit is {MOST_FILES}: split it"


def symbols(build: Path, name: Path, option: str) -> list[str]:
    command = ["nm", "--extern-only", "--format=just-symbols", option, str(build / name)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def call_problems(build: Path, objects: list[Path]) -> Iterator[str]:
    home = {symbol: name for name in objects for symbol in symbols(build, name, "--defined-only")}
    calls: dict[Path, set[Path]] = {name: set() for name in objects}
    for name in objects:
        in_engine = str(name.parent) in ENGINE
        for symbol in symbols(build, name, "--undefined-only"):
            if symbol in home:
                calls[name].add(home[symbol])
                if not may_use(name, home[symbol]):
                    yield f"{name}: {name.parent}/ may not use {symbol} of {home[symbol]}"
            elif symbol.startswith("MPI_") and in_engine and str(name.parent) != MPI_FOLDER:
                yield f"{name}: only {MPI_FOLDER}/ may call {symbol}"
    yield from cycles(calls, "calls")


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, help="the files are one binary's objects in here")
    parser.add_argument("files", nargs="+", type=Path)
    options = parser.parse_args()
    if options.build:
        return "\n".join(call_problems(options.build, options.files)) or None
    c_like = [path for path in options.files if path.suffix not in {".py", ".pyi"}]
    return "\n".join([*include_problems(c_like), *size_problems(options.files)]) or None


if __name__ == "__main__":
    sys.exit(main())
