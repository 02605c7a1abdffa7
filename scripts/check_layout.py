"""Check that the includes of the given files go one way. Run from the top."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC_HEADER = Path("core/rondel.h")

# What each folder may include, besides itself and the public header.
MAY_USE = {
    "core": set(),
    "timeline": {"core"},
    "ops": {"core", "timeline"},
    "coordinator": {"core", "timeline", "ops"},
    "bindings": set(),
    "bench": set(),
    "examples": set(),
    "test": {"core", "timeline", "ops", "coordinator", "bench", "examples"},
}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def resolve(name: str, source: Path) -> Path | None:
    """The project's file that an include finds, on any path that the build uses."""
    for folder in (source.parent, Path(), PUBLIC_HEADER.parent):
        path = Path(os.path.relpath(folder / name))
        if path.is_file() and path.parts[0] != "..":
            return path
    return None


def problems(source: Path) -> Iterator[str]:
    folder = source.parts[0]
    if folder not in MAY_USE:
        yield f"{source}: {folder} is not in the layout table of {sys.argv[0]}"
        return
    allowed = MAY_USE[folder] | {folder}
    for number, line in enumerate(source.read_text("utf-8").splitlines(), 1):
        match = INCLUDE.match(line)
        target = resolve(match[1], source) if match else None
        if target and target != PUBLIC_HEADER and target.parts[0] not in allowed:
            yield f"{source}:{number}: {folder}/ may not include {target}"


if __name__ == "__main__":
    found = [problem for name in sys.argv[1:] for problem in problems(Path(name))]
    sys.exit("\n".join(found) or None)
