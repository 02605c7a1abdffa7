"""Draws the results as one picture."""

from pathlib import Path

import matplotlib as mpl
from commands import MPIS
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from results import Part
from tables import ALONE, Variants, added_us, label, measured

COLOURS = {
    "Rondel": "#d55e00",
    "Rondel, plan": "#e69f00",
    "Rondel, shared": "#cc79a7",
    "Open MPI 4, tuned": "#0072b2",
    "Open MPI 5, tuned": "#56b4e9",
    "MPICH, tuned": "#009e73",
    "DistributedOptimizer": "#d55e00",
    "DDP on Rondel": "#e69f00",
    "DDP on Gloo": "#009e73",
    "Step with Rondel": "#d55e00",
    "Step with Horovod": "#0072b2",
    "Step with Horovod, tuned": "#56b4e9",
    "Floor": "#777777",
}


def draw_sweep(axes: Axes, part: Part) -> None:
    sizes = [int(workload) for workload in part.workloads("Rondel") if workload.isdigit()]
    lines = {"Floor": ":"} | {name: "o-" for name in part.us if name.startswith("Rondel")}
    for column, style in (lines | {f"{mpi}, tuned": ".-" for mpi in MPIS}).items():
        speeds = [size / part.median(column, str(size)) / 1e3 for size in sizes]
        axes.loglog(sizes, speeds, style, color=COLOURS[column], label=column)
    axes.set_xticks(sizes[1::2], [label(str(size)) for size in sizes[1::2]])
    axes.set_xticks([], minor=True)
    axes.set_xlim(sizes[1] / 1.5, sizes[-1] * 1.5)
    axes.set_ylim(bottom=0.1)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(title="Allreduce from C (higher is faster)", ylabel="Size ÷ time, GB/s")
    axes.legend(ncols=4, loc="lower right", frameon=False, fontsize="small")


def draw_bars(axes: Axes, table: Variants, part: Part) -> None:
    workloads, names = part.workloads(ALONE), [name for name in table.series if name != ALONE]
    height = 0.8 / len(names)
    for index, name in enumerate(names):
        places = [row - 0.4 + (index + 0.5) * height for row in range(len(workloads))]
        times = [added_us(part, name, workload) / 1e3 for workload in workloads]
        bars = axes.barh(places, times, height, color=COLOURS[name], label=name)
        axes.bar_label(bars, fmt="%.0f", padding=2, fontsize="x-small")
    axes.set_yticks(range(len(workloads)), [x.replace(" ", "\n") for x in workloads])
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_title(table.title.replace(" beside", "\nbeside"))
    axes.set_xlabel("ms added to a step\n(lower is faster)")
    axes.legend(frameon=False, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.16))


def draw(parts: dict[str, Part], path: Path) -> None:
    frameworks = [
        (table, part)
        for table, part in measured(parts)
        if isinstance(table, Variants) and ALONE in table.series
    ]
    style = {"svg.hashsalt": "rondel", "svg.fonttype": "none", "font.size": 9}
    with mpl.rc_context(style | {"axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(9, 8), layout="constrained")
        top, bottom = figure.subfigures(2, height_ratios=(4, 5))
        if "mpi" in parts:
            draw_sweep(top.add_subplot(), parts["mpi"])
        for index, each in enumerate(frameworks):
            draw_bars(bottom.add_subplot(1, len(frameworks), index + 1), *each)
        figure.savefig(path, metadata={"Date": None})
