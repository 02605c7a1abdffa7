"""Writes the results as Markdown tables into the marked block of a page."""

import itertools
import math
import statistics
from dataclasses import dataclass

from commands import COMPRESSIONS, MPIS
from results import BenchError, Part

BEGIN = "<!-- ./dev bench writes from here -->"
END = "<!-- ./dev bench writes up to here -->"
UNITS = {"µs": 1, "ms": 1000}


@dataclass
class Comparison:
    """A table with a row for each workload. A column shows the fastest of its series."""

    title: str
    part: str
    ours: str
    others: dict[str, list[str]]
    baselines: dict[str, list[str]]


@dataclass
class Variants:
    """A table with a row for each workload and series, and the series' ratio to a baseline.

    With ALONE among the series, it also shows what each of the others adds to that.
    """

    title: str
    part: str
    series: list[str]
    baseline: str
    unit: str = "ms"

    @property
    def ours(self) -> str:
        return self.series[0]


def columns(*names: str) -> dict[str, list[str]]:
    return {name: [name] for name in names}


ALONE, FLOOR = "Step alone", "Floor"
ALL_MPIS = ["Open MPI 4", *(f"{mpi}, tuned" for mpi in MPIS)]
BEST_MPI, GLOO = {"Best MPI": ALL_MPIS}, columns("Gloo")
HOROVODS = columns("Horovod", "Horovod, tuned")
BESIDE_GLOO = [ALONE, "DistributedOptimizer", "DDP on Rondel", "DDP on Gloo"]
BESIDE_HOROVOD = [ALONE, *(f"Step with {library}" for library in ("Rondel", *HOROVODS))]

Table = Comparison | Variants
TABLES: list[Table] = [
    Variants("PyTorch's steps beside Gloo", "ddp", BESIDE_GLOO, "DDP on Gloo"),
    Variants("PyTorch's steps beside Horovod", "horovod", BESIDE_HOROVOD, "Step with Horovod"),
    Variants("TensorFlow's steps", "tensorflow", BESIDE_HOROVOD, "Step with Horovod"),
    Comparison("MPI", "mpi", "Rondel", columns(*ALL_MPIS, FLOOR), BEST_MPI),
    Comparison("MPI and plans", "mpi", "Rondel, plan", BEST_MPI | columns(FLOOR), BEST_MPI),
    Comparison(
        "MPI and shared tensors", "mpi", "Rondel, shared", BEST_MPI | columns(FLOOR), BEST_MPI
    ),
    Comparison("PyTorch", "torch", "Rondel", HOROVODS, HOROVODS),
    Comparison("Newest PyTorch", "torch", "Rondel, newest", GLOO, GLOO),
    Comparison("TensorFlow", "tensorflow", "Rondel", HOROVODS, HOROVODS),
    Comparison("A busy host", "busy", "Rondel", GLOO, GLOO),
    Variants("A slow link", "link", [*COMPRESSIONS, "Open MPI 4"], "Uncompressed"),
    Variants("Idle groups", "idle", ["No idle group", "512 idle groups"], "No idle group", "µs"),
]


def label(workload: str) -> str:
    if not workload.isdigit():
        return workload
    power = min((int(workload).bit_length() - 1) // 10, 2)
    return f"{int(workload) / 1024**power:g} {('B', 'KiB', 'MiB')[power]}"


def decimals(value: float) -> int:
    return 2 if abs(value) < 10 else 1 if abs(value) < 100 else 0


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


def comparison_rows(table: Comparison, part: Part) -> list[list[str]]:
    shown = columns(table.ours) | table.others
    head = ["Workload", *(f"{column} (µs)" for column in shown)]
    for name in table.baselines:
        head += [f"{name} ÷ Rondel", f"{name} ÷ Rondel, at best"]
    head += [f"Rondel ÷ {FLOOR}"] * (FLOOR in shown)
    rows = [head, ["---"] + ["--:"] * (len(head) - 1)]
    for workload in part.workloads(table.ours):
        us = {name: min(part.median(x, workload) for x in shown[name]) for name in shown}
        cells = [label(workload), *map(figure, us.values())]
        for baseline in table.baselines.values():
            cells += ratio_cells(part, table.ours, baseline, workload)
        rows.append(cells + ([figure(us[table.ours] / us[FLOOR])] if FLOOR in us else []))
    return rows


def added_us(part: Part, series: str, workload: str) -> float:
    """Take the median of the rounds' differences, since the rounds vary more than those do."""
    pairs = zip(part.rounds(series, workload), part.rounds(ALONE, workload), strict=True)
    return statistics.median(step - alone for step, alone in pairs)


def added_cells(table: Variants, part: Part, series: str, workload: str) -> list[str]:
    if series == ALONE:
        return ["", ""]
    ours, theirs = (added_us(part, each, workload) for each in (series, table.baseline))
    return [figure(ours / UNITS[table.unit]), f"{100 * ours / theirs:.0f}" if theirs > 0 else ""]


def variant_rows(table: Variants, part: Part) -> list[list[str]]:
    head = ["Workload", "What runs", f"Time ({table.unit})"]
    if ALONE in table.series:
        head += [f"Added ({table.unit})", "Added (% of what the baseline adds)"]
    head += ["Baseline ÷ time", "Baseline ÷ time, at best"]
    rows = [head, ["---"] * 2 + ["--:"] * (len(head) - 2)]
    for workload, series in itertools.product(part.workloads(table.ours), table.series):
        cells = [workload, series, figure(part.median(series, workload) / UNITS[table.unit])]
        if ALONE in table.series:
            cells += added_cells(table, part, series, workload)
        if series == table.baseline:
            rows.append([*cells, "the baseline", ""])
        else:
            rows.append(cells + ratio_cells(part, series, [table.baseline], workload))
    return rows


def markdown(table: Table, part: Part) -> str:
    rows = (
        variant_rows(table, part) if isinstance(table, Variants) else comparison_rows(table, part)
    )
    lines = "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
    return f"### {table.title}\n\n{part.setting}\n\n{lines}"


def measured(parts: dict[str, Part]) -> list[tuple[Table, Part]]:
    found = [(table, parts[table.part]) for table in TABLES if table.part in parts]
    return [(table, part) for table, part in found if table.ours in part.us]


def rewrite(page: str, parts: dict[str, Part]) -> str:
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchError(f"the page has no block from {BEGIN} to {END}")
    try:
        blocks = [markdown(*each) for each in measured(parts)]
    except (KeyError, ValueError) as error:
        raise BenchError(f"the results lack a column or a row ({error}): measure again") from None
    return "\n\n".join([before + BEGIN, *blocks, END + after])
