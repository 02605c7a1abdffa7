"""Writes the results as Markdown tables into the marked block of a page."""

import math
import statistics
from dataclasses import dataclass

from commands import MPIS
from results import BenchError, Part

BEGIN = "<!-- ./dev bench writes from here -->"
END = "<!-- ./dev bench writes up to here -->"


@dataclass
class Comparison:
    """A comparison is one table. A baseline is the fastest of some of its columns in each row."""

    title: str
    part: str
    ours: str
    others: list[str]
    baselines: dict[str, list[str]]


ALL_MPIS = [column for mpi in MPIS for column in (mpi, f"{mpi}, tuned")]
HOROVODS = {column: [column] for column in ("Horovod", "Horovod, tuned")}
COMPARISONS = [
    Comparison("MPI", "mpi", "Rondel", [*ALL_MPIS, "Floor"], {"Best MPI": ALL_MPIS}),
    Comparison("PyTorch", "torch", "Rondel", list(HOROVODS), HOROVODS),
    Comparison("Newest PyTorch", "torch", "Rondel, newest", ["Gloo"], {"Gloo": ["Gloo"]}),
    Comparison("TensorFlow", "tensorflow", "Rondel", list(HOROVODS), HOROVODS),
]


def label(workload: str) -> str:
    if not workload.isdigit():
        return workload
    power = min((int(workload).bit_length() - 1) // 10, 2)
    return f"{int(workload) / 1024**power:g} {('B', 'KiB', 'MiB')[power]}"


def decimals(value: float) -> int:
    return 2 if value < 10 else 1 if value < 100 else 0


def figure(value: float) -> str:
    return f"{value:,.{decimals(value)}f}"


def ratio_figure(ratio: float) -> str:
    """Round down, so that a ratio below 1 never reads as 1.00."""
    scale = 10 ** decimals(ratio)
    return figure(math.floor(ratio * scale + 1e-9) / scale)


def ratio_cells(part: Part, ours: str, baseline: list[str], workload: str) -> list[str]:
    """Return the ratio of the medians with its range, and the ratio of the fastest rounds."""
    theirs = min((part.rounds(column, workload) for column in baseline), key=statistics.median)
    fastest = min(part.fastest(column, workload) for column in baseline)
    ratios = [a / b for a, b in zip(theirs, part.rounds(ours, workload), strict=True)]
    of_medians, at_best = (
        f"**{ratio_figure(ratio)}**" if ratio < 1 else ratio_figure(ratio)
        for ratio in (
            statistics.median(theirs) / part.median(ours, workload),
            fastest / part.fastest(ours, workload),
        )
    )
    low, high = ratio_figure(min(ratios)), ratio_figure(max(ratios))
    return [f"{of_medians} ({low}\N{EN DASH}{high})", at_best]


def table(comparison: Comparison, part: Part) -> str:
    columns = [comparison.ours, *comparison.others]
    head = ["Workload", *(f"{column} (µs)" for column in columns)]
    for name in comparison.baselines:
        head += [f"{name} ÷ Rondel", f"{name} ÷ Rondel, at best"]
    rows = [head, ["---"] + ["--:"] * (len(head) - 1)]
    for workload in part.workloads(comparison.ours):
        cells = [label(workload), *(figure(part.median(column, workload)) for column in columns)]
        for baseline in comparison.baselines.values():
            cells += ratio_cells(part, comparison.ours, baseline, workload)
        rows.append(cells)
    lines = "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
    return f"### {comparison.title}\n\n{part.setting}\n\n{lines}"


def measured(parts: dict[str, Part]) -> list[tuple[Comparison, Part]]:
    return [(each, parts[each.part]) for each in COMPARISONS if each.part in parts]


def rewrite(page: str, parts: dict[str, Part]) -> str:
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchError(f"the page has no block from {BEGIN} to {END}")
    try:
        blocks = [table(*each) for each in measured(parts)]
    except (KeyError, ValueError) as error:
        raise BenchError(f"the results lack a column or a row ({error}): measure again") from None
    return "\n\n".join([before + BEGIN, *blocks, END + after])
