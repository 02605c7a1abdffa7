"""Check that the Python modules of bindings/ import each other one way. Run from the top.

Imports inside functions, under TYPE_CHECKING and by import_module("name") count too. The
__init__.py of a package counts only where it is imported by name.
"""

import ast
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOTS = (Path("bindings/python"), Path("bindings/horovod"))

# A module may import only from its own row and the rows above it. It belongs to the row with the
# longest matching name.
ORDER = (
    "_rondel_hooks.environment",
    "rondel",
    "rondel.elastic",
    "rondel.__init__",
    "rondel._command.cli",
    "rondel._command.trace",
    "rondel._command",
    "rondel._command.doctor",
    "rondel._command.__init__",
    "rondel.__main__",
    "rondel.tensorflow._compression",
    "rondel.tensorflow._calls",
    "rondel.tensorflow._gradients",
    "rondel.tensorflow._keras",
    "rondel.tensorflow",
    "rondel.keras",
    "rondel.tensorflow.keras",
    "rondel.torch",
    "rondel.torch._optimizer",
    "rondel.torch.elastic",
    "rondel.torch.__init__",
    "rondel.torch.distributed",
    "_rondel_hooks",
    "rondel.torch.distributed.__init__",
    "horovod",
    "hatch_build",
    "wheel_build",
)


def row_of(module: str) -> str:
    return max((row for row in ORDER if f"{module}.".startswith(f"{row}.")), key=len, default="")


def imported_names(module: str, path: Path) -> Iterator[tuple[int, str]]:
    """Yield each import's line and full name, which may end in an attribute."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.Import():
                yield from ((node.lineno, alias.name) for alias in node.names)
            case ast.ImportFrom():
                source = "." * node.level + (node.module or "")
                source = resolve_name(source, module.rpartition(".")[0])
                yield from ((node.lineno, f"{source}.{alias.name}") for alias in node.names)
            case ast.Call(args=[ast.Constant(str(name))]):
                if ast.unparse(node.func).endswith("import_module"):
                    yield node.lineno, name


def problems() -> Iterator[str]:
    paths = {
        ".".join(path.relative_to(root).with_suffix("").parts): path
        for root in ROOTS
        for path in sorted(root.rglob("*.py"))
    }
    graph: TopologicalSorter[str] = TopologicalSorter()
    for module, path in paths.items():
        if not (row := row_of(module)):
            yield f"{path}: {module} is not in the order of {sys.argv[0]}"
            continue
        for line, name in imported_names(module, path):
            owner = name.rpartition(".")[0]
            found = [
                x for x in (name, f"{name}.__init__", owner, f"{owner}.__init__") if x in paths
            ]
            # rondel._core is compiled, and imports nothing as it loads.
            if not found or "._core" in name:
                continue
            graph.add(module, found[0])
            if row_of(found[0]) in ORDER[ORDER.index(row) + 1 :]:
                yield f"{path}:{line}: {row} may not import {found[0]}"
    try:
        graph.prepare()
    except CycleError as error:
        yield f"these modules import each other: {' -> '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or None)
