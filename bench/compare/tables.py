"""Writes the results as Markdown tables into the marked block of a page."""

import itertools
import math
import statistics
from dataclasses import dataclass

from commands import COMPRESSIONS, MPIS
from results import BenchError, Part

BEGIN = "<!-- ./dev bench writes from here -->"
END = "<!-- ./dev bench writes up to here -->"


@dataclass
class Comparison:
    """A table with a row for each workload and each of Rondel's series that was measured.

    A column shows the fastest of its series.
    """

    title: str
    part: str
    series: list[str]
    others: dict[str, list[str]]
    baselines: dict[str, list[str]]


@dataclass
class Variants:
    """A table with a row for each workload and series, and the series' ratios to the baselines.

    With ALONE among the series, it also shows what each of the others adds to that.
    """

    title: str
    part: str
    series: list[str]
    baselines: list[str]


@dataclass
class Times:
    """A table with a row for each workload, and a column for each series."""

    title: str
    part: str
    series: list[str]


@dataclass
class Slowdown(Times):
    """It has two series, and also shows the second's time divided by the first's."""


def columns(*names: str) -> dict[str, list[str]]:
    return {name: [name] for name in names}


ALONE, FLOOR = "Step alone", "Floor"
TENSORS = {"Rondel": "ordinary", "Rondel, plan": "planned", "Rondel, shared": "shared"}
ALL_MPIS = ["Open MPI 4", *(f"{mpi}, tuned" for mpi in MPIS)]
BEST_MPI, GLOO = {"Best MPI": ALL_MPIS}, columns("Gloo")
HOROVODS = columns("Horovod", "Horovod, tuned")
HOROVOD_STEPS = [f"Step with {library}" for library in HOROVODS]
BESIDE_GLOO = [ALONE, "DistributedOptimizer", "DDP on Rondel", "DDP on Gloo"]
BESIDE_HOROVOD = [ALONE, "Step with Rondel", *HOROVOD_STEPS]

Table = Comparison | Variants | Times
TABLES: list[Table] = [
    Variants("PyTorch's steps beside Gloo", "ddp", BESIDE_GLOO, ["DDP on Gloo"]),
    Variants("PyTorch's steps beside Horovod", "horovod", BESIDE_HOROVOD, HOROVOD_STEPS),
    Variants("TensorFlow's steps beside Horovod", "tensorflow", BESIDE_HOROVOD, HOROVOD_STEPS),
    Comparison("Calls from C beside MPI", "mpi", [*TENSORS], BEST_MPI | columns(FLOOR), BEST_MPI),
    Times("Each MPI", "mpi", ALL_MPIS),
    Comparison("PyTorch's calls beside Horovod", "torch", ["Rondel"], HOROVODS, HOROVODS),
    Comparison("PyTorch's calls beside Gloo", "torch", ["Rondel, newest"], GLOO, GLOO),
    Comparison("TensorFlow's calls beside Horovod", "tensorflow", ["Rondel"], HOROVODS, HOROVODS),
    Comparison("A busy host", "busy", ["Rondel"], GLOO, GLOO),
    Variants("A slow link", "link", [*COMPRESSIONS, "Open MPI 4"], ["Uncompressed"]),
    Slowdown("The two transports", "transport", ["Rondel on MPI", "Rondel on UCX"]),
    Slowdown("Idle groups", "idle", ["No idle group", "512 idle groups"]),
    Variants("Losing a rank", "elastic", ["Rondel", "torchrun on Gloo"], ["torchrun on Gloo"]),
    Slowdown("An elastic job with no fault", "elastic", ["Ordinary job", "Elastic job"]),
]


def label(workload: str) -> str:
    prefix, separator, size = workload.rpartition(" ")
    if not size.isdigit():
        return workload
    power = min((int(size).bit_length() - 1) // 10, 2)
    return f"{prefix}{separator}{int(size) / 1024**power:g} {('B', 'KiB', 'MiB')[power]}"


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
    return [of_medians + f" ({low}\N{EN DASH}{high})" * (len(ratios) > 1), at_best]


def heading(labels: list[str], figures: list[str]) -> list[list[str]]:
    return [labels + figures, ["---"] * len(labels) + ["--:"] * len(figures)]


def comparison_rows(table: Comparison, part: Part) -> list[list[str]]:
    several = len(table.series) > 1
    head = [f"{column} (µs)" for column in ("Rondel", *table.others)]
    for name in table.baselines:
        head += [f"{name} ÷ Rondel", f"{name} ÷ Rondel, at best"]
    head += [f"Rondel ÷ {FLOOR}"] * (FLOOR in table.others)
    rows = heading(["Workload"] + ["Tensors"] * several, head)
    present = [series for series in table.series if series in part.us]
    for workload, series in itertools.product(part.workloads(table.series[0]), present):
        ours = part.median(series, workload)
        us = {name: min(part.median(x, workload) for x in xs) for name, xs in table.others.items()}
        cells = [label(workload), TENSORS[series]] if several else [label(workload)]
        cells += map(figure, [ours, *us.values()])
        for baseline in table.baselines.values():
            cells += ratio_cells(part, series, baseline, workload)
        rows.append(cells + ([figure(ours / us[FLOOR])] if FLOOR in us else []))
    return rows


def time_rows(table: Times, part: Part) -> list[list[str]]:
    divides = isinstance(table, Slowdown)
    head = [f"{series} (µs)" for series in table.series]
    rows = heading(["Workload"], head + [" ÷ ".join(table.series[::-1])] * divides)
    for workload in part.workloads(table.series[0]):
        us = [part.median(series, workload) for series in table.series]
        rows.append([label(workload), *map(figure, us + [us[1] / us[0]] * divides)])
    return rows


def added_us(part: Part, series: str, workload: str) -> float:
    """Take the median of the rounds' differences, since the rounds vary more than those do."""
    pairs = zip(part.rounds(series, workload), part.rounds(ALONE, workload), strict=True)
    return statistics.median(step - alone for step, alone in pairs)


def added_cells(part: Part, series: str, baseline: str, workload: str) -> list[str]:
    if series == ALONE:
        return ["", ""]
    ours, theirs = (added_us(part, each, workload) for each in (series, baseline))
    return [figure(ours / 1000), f"{100 * ours / theirs:.0f}" if theirs > 0 else ""]


def variant_rows(table: Variants, part: Part) -> list[list[str]]:
    names = [baseline.removeprefix("Step with ") for baseline in table.baselines]
    head = ["Time (ms)"]
    if ALONE in table.series:
        head += ["Added (ms)", f"Added (% of what {names[0]} adds)"]
    for name in names:
        head += [f"{name} ÷ time", f"{name} ÷ time, at best"]
    rows = heading(["Workload", "What runs"], head)
    for workload, series in itertools.product(part.workloads(table.series[0]), table.series):
        cells = [workload, series, figure(part.median(series, workload) / 1000)]
        if ALONE in table.series:
            cells += added_cells(part, series, table.baselines[0], workload)
        for baseline in table.baselines:
            compared = series not in table.baselines
            cells += ratio_cells(part, series, [baseline], workload) if compared else ["", ""]
        rows.append(cells)
    return rows


def rows_of(table: Table, part: Part) -> list[list[str]]:
    if isinstance(table, Comparison):
        return comparison_rows(table, part)
    return variant_rows(table, part) if isinstance(table, Variants) else time_rows(table, part)


def markdown(table: Table, part: Part) -> str:
    lines = "\n".join(f"| {' | '.join(cells)} |" for cells in rows_of(table, part))
    return f"### {table.title}\n\n{part.setting}\n\n{lines}"


def measured(parts: dict[str, Part]) -> list[tuple[Table, Part]]:
    found = [(table, parts[table.part]) for table in TABLES if table.part in parts]
    return [(table, part) for table, part in found if table.series[0] in part.us]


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
