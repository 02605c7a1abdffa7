"""Read the lists of sources and the compiler's flags from automake's files."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]

ASSIGNMENT = re.compile(r"(\w+)\s*\+?=(.*)")


def version() -> str:
    header = (ROOT / "core/rondel.h").read_text("utf-8")
    return ".".join(re.findall(r"#define RONDEL_VERSION_\w+ (\d+)", header))


def active_lines(makefile: str, conditions: set[str]) -> Iterator[str]:
    """Yield the lines that apply when just these conditionals are true, with includes expanded."""
    branches: list[bool] = []
    for line in (ROOT / makefile).read_text("utf-8").replace("\\\n", " ").splitlines():
        match line.split():
            case ["if", condition]:
                branches.append((condition.lstrip("!") in conditions) != (condition[0] == "!"))
            case ["else"]:
                branches[-1] = not branches[-1]
            case ["endif"]:
                branches.pop()
            case ["include", fragment] if all(branches):
                yield from active_lines(fragment, conditions)
            case _ if all(branches):
                yield line


def variables(conditions: set[str]) -> defaultdict[str, list[str]]:
    """Return the words of each variable of Makefile.am, without expanding references."""
    words = defaultdict[str, list[str]](list)
    for line in active_lines("Makefile.am", conditions):
        if assignment := ASSIGNMENT.fullmatch(line):
            words[assignment[1]] += assignment[2].split()
    return words


def literal(words: list[str]) -> list[str]:
    """Leave out what configure would fill in."""
    return [word for word in words if not word.startswith("$")]
