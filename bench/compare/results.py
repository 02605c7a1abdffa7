"""Holds the measured times, and saves and loads them as JSON."""

import json
import math
import re
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path

FORMAT, VERSION = "rondel-comparison", 1


class BenchError(Exception):
    pass


@dataclass
class Part:
    """A part holds times that were measured together, and only those can be compared."""

    setting: str  # a sentence that names the hardware and the number of rounds
    us: dict[str, dict[str, list[float]]]  # by series, workload and round

    def workloads(self, series: str) -> list[str]:
        """A size is named by its bytes."""
        return list(self.us[series])

    def tunings(self, column: str, workload: str) -> list[list[float]]:
        """Return the times of each series that is named COLUMN or "COLUMN: TUNING"."""
        return [us[workload] for name, us in self.us.items() if name.split(": ")[0] == column]

    def rounds(self, column: str, workload: str) -> list[float]:
        return min(self.tunings(column, workload), key=statistics.median)

    def fastest(self, column: str, workload: str) -> float:
        return min(map(min, self.tunings(column, workload)))

    def median(self, column: str, workload: str) -> float:
        return statistics.median(self.rounds(column, workload))


def save(path: Path, parts: dict[str, Part]) -> None:
    content = {name: asdict(part) for name, part in parts.items()}
    text = json.dumps({"format": FORMAT, "version": VERSION, "parts": content}, indent=1)
    # Put each workload's times on one line.
    text = re.sub(r"\[\n[\d\s.,e+-]*\]", lambda match: json.dumps(json.loads(match[0])), text)
    draft = path.with_suffix(".new")
    draft.write_text(text + "\n", "utf-8")
    draft.replace(path)


def load(path: Path) -> dict[str, Part]:
    try:
        content = json.loads(path.read_text("utf-8"))
        if (content["format"], content["version"]) != (FORMAT, VERSION):
            raise ValueError(f"it is {content['format']}, version {content['version']}")
        parts = {name: Part(**part) for name, part in content["parts"].items()}
        for part in parts.values():
            check(part)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BenchError(f"{path} is not {FORMAT}, version {VERSION}: {error!r}") from None
    return parts


def check(part: Part) -> None:
    for series, times in part.us.items():
        for workload, rounds in times.items():
            if not rounds or not all(0 < us < math.inf for us in rounds):
                raise ValueError(f"{series} has the times {rounds} for {workload}")
