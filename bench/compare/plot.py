"""Draws the results as one picture."""

from pathlib import Path

import matplotlib as mpl
from commands import MPIS
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from results import Part
from tables import Comparison, label, measured

COLOURS = {
    "Rondel": "#d55e00",
    "Open MPI 4": "#0072b2",
    "Open MPI 5": "#56b4e9",
    "MPICH": "#009e73",
    "Horovod": "#0072b2",
    "Horovod, tuned": "#56b4e9",
    "Gloo": "#009e73",
    "Floor": "#777777",
}


def draw_sweep(axes: Axes, part: Part) -> None:
    sizes = [int(workload) for workload in part.workloads("Rondel") if workload.isdigit()]
    lines = [("Floor", "Floor", ":"), ("Rondel", "Rondel", "o-")]
    for mpi in MPIS:
        lines += [(f"{mpi}, tuned", mpi, ".-"), (mpi, mpi, "--")]
    for column, colour, style in lines:
        speeds = [size / part.median(column, str(size)) / 1e3 for size in sizes]
        width = 1 if style == "--" else 2
        axes.loglog(sizes, speeds, style, color=COLOURS[colour], label=column, linewidth=width)
    axes.set_xticks(sizes[1::2], [label(str(size)) for size in sizes[1::2]])
    axes.set_xticks([], minor=True)
    axes.set_xlim(sizes[1] / 1.5, sizes[-1] * 1.5)
    axes.set_ylim(bottom=0.1)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(title="Allreduce from C (higher is faster)", ylabel="Size ÷ time, GB/s")
    axes.legend(ncols=4, loc="lower right", frameon=False, fontsize="small")


def draw_bars(axes: Axes, comparison: Comparison, part: Part) -> None:
    workloads = [x for x in part.workloads(comparison.ours) if not x.isdigit() and "tiny" not in x]
    columns = {"Rondel": comparison.ours} | {name: name for name in comparison.baselines}
    height = 0.8 / len(columns)
    for index, (name, column) in enumerate(columns.items()):
        places = [row - 0.4 + (index + 0.5) * height for row in range(len(workloads))]
        times = [part.median(column, workload) / 1e3 for workload in workloads]
        bars = axes.barh(places, times, height, color=COLOURS[name], label=name)
        axes.bar_label(bars, fmt="%.0f", padding=2, fontsize="x-small")
    axes.set_yticks(range(len(workloads)), [x.replace(", ", "\n") for x in workloads])
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set(title=comparison.title, xlabel="ms (lower is faster)")
    axes.legend(frameon=False, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.16))


def draw(parts: dict[str, Part], path: Path) -> None:
    frameworks = [each for each in measured(parts) if each[0].part != "mpi"]
    style = {"svg.hashsalt": "rondel", "svg.fonttype": "none", "font.size": 9}
    with mpl.rc_context(style | {"axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(9, 8), layout="constrained")
        top, bottom = figure.subfigures(2, height_ratios=(4, 5))
        if "mpi" in parts:
            draw_sweep(top.add_subplot(), parts["mpi"])
        for index, each in enumerate(frameworks):
            draw_bars(bottom.add_subplot(1, len(frameworks), index + 1), *each)
        figure.savefig(path, metadata={"Date": None})
