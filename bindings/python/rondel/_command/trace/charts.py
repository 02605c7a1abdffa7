"""Build escaped HTML, and draw the page's two charts as boxes that the browser lays out."""

from collections.abc import Iterable, Iterator
from html import escape
from statistics import median_high

from rondel._command.trace import formatting
from rondel._command.trace.rank_totals import Column
from rondel._command.trace.report import Rank, Report


class Markup(str):
    """A string that tag() has made, and that needs no further escaping."""


def _join(content: Iterable[str | Iterable[str]]) -> str:
    return "".join(
        part if isinstance(part, Markup) else escape(part) if isinstance(part, str) else _join(part)
        for part in content
    )


def tag(name: str, /, *content: str | Iterable[str], **attributes: str | float) -> Markup:
    """Make an element. In attribute names, `_` becomes `-`, and a last one is dropped."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
    )
    closing = "" if name == "meta" else f"</{name}>"
    return Markup(f"<{name}{listed}>{_join(content)}{closing}")


MOST_ROWS = 24
TICKS = 5
PARTS = {"compute": "Compute", "waiting": "Waiting for peers", "transfer": "Exposed transfer"}


def chosen_ranks(report: Report) -> list[Rank]:
    """Choose the ranks to show: the slowest ones, and an even sample of the others."""
    slowest = {each.rank for each in report.slow_ranks[: MOST_ROWS // 2]}
    others = [rank.rank for rank in report.per_rank if rank.rank not in slowest]
    count = min(MOST_ROWS - len(slowest), len(others))
    shown = slowest | {others[i * len(others) // count] for i in range(count)}
    return [rank for rank in report.per_rank if rank.rank in shown]


def legend() -> Markup:
    keys = (tag("span", tag("i", class_=part), label) for part, label in PARTS.items())
    return tag("p", keys, class_="legend")


def _percent(part: float, whole: float) -> str:
    return f"{100 * part / whole if whole else 0:.3f}%"


def _row(report: Report, rank: Rank, plot: Markup, remark: str = "") -> Markup:
    slow = any(each.rank == rank.rank for each in report.slow_ranks)
    host = tag("small", formatting.printable(rank.host), title=formatting.printable(rank.host))
    label = tag("div", f"Rank {rank.rank} ", host, class_="label")
    aside = tag("div", remark, class_="aside")
    return tag("div", label, plot, aside, class_="row slow" if slow else "row")


def _axis(labels: list[tuple[str, str]]) -> Markup:
    ticks = (tag("span", text, style=f"left:{left}") for left, text in labels)
    return tag("div", tag("div"), tag("div", ticks, class_="axis"), class_="row")


def _bar(rank: Rank, longest_ms: float) -> Iterator[Markup]:
    times = rank.times
    for part, ms in zip(
        PARTS, (times.compute_ms, times.waiting_ms, times.transfer_ms), strict=True
    ):
        yield tag(
            "i",
            formatting.duration(ms) if ms > longest_ms / 9 else "",
            class_=part,
            style=f"width:{_percent(ms, longest_ms)}",
            title=f"{PARTS[part]}: {formatting.duration(ms)}",
        )


def per_rank(report: Report) -> list[Markup]:
    ranks = chosen_ranks(report)
    longest_ms = max(rank.times.total_ms for rank in ranks)
    rows = []
    for rank in ranks:
        bar = tag("div", _bar(rank, longest_ms), class_="bar")
        rows.append(_row(report, rank, bar, f"last in {rank.came_last:.0%} of calls"))
    return rows


def _describe(column: Column, by_steps: bool, parts: list[float]) -> str:
    if not by_steps:
        where = (
            f"{formatting.duration(column.begin / 1e3)} to {formatting.duration(column.end / 1e3)}"
        )
    elif column.end - column.begin == 1:
        where = f"Step {column.first_step}"
    else:
        where = f"Mean of steps {column.first_step} to {column.last_step}"
    steps = column.end - column.begin if by_steps else 1
    lines = zip(PARTS.values(), parts, strict=True)
    return "\n".join(
        [where, *(f"{name}: {formatting.duration(us / steps / 1e3)}" for name, us in lines)]
    )


def _height(column: Column) -> float:
    """Return the mean time of the column's steps, or 1 if the axis is time."""
    return column.split.total / (column.end - column.begin)


def _column(column: Column, by_steps: bool, extent: float, top: float) -> Markup:
    split = column.split
    parts = [split.compute, split.waiting, split.transfer]
    boxes = (
        tag("i", class_=part, style=f"height:{_percent(us, split.total)}")
        for part, us in zip(PARTS, parts, strict=True)
    )
    left, width = _percent(column.begin, extent), _percent(column.end - column.begin, extent)
    return tag(
        "div",
        boxes,
        class_="over" if by_steps and _height(column) > top else "",
        style=f"left:{left};width:{width};height:{_percent(min(_height(column), top), top)}",
        title=_describe(column, by_steps, parts),
    )


def _ticks(columns: list[Column], by_steps: bool, extent: float) -> list[tuple[str, str]]:
    if not by_steps:
        times = (extent * i / TICKS for i in range(TICKS))
        return [(_percent(us, extent), formatting.duration(us / 1e3)) for us in times]
    chosen = columns[:: -(-len(columns) // TICKS)]
    return [(_percent(each.begin, extent), f"step {each.first_step}") for each in chosen]


def timeline(report: Report, columns: dict[int, list[Column]]) -> list[Markup]:
    """Draw columns as high as their steps are long, capped so that outliers hide nothing."""
    by_steps = report.steps > 0
    series = [(rank, columns[rank.rank]) for rank in chosen_ranks(report)]
    heights = [_height(column) for _, each in series for column in each]
    if not heights:
        return [tag("p", "Nothing was recorded.")]
    top = min(max(heights), 2 * median_high(heights))
    longest = max((each for _, each in series if each), key=lambda each: each[-1].end)
    extent = longest[-1].end
    scale = f"0 to {formatting.duration(top / 1e3)}" if by_steps else "0 to 100%"
    rows = []
    for rank, each in series:
        plot = tag("div", (_column(one, by_steps, extent, top) for one in each), class_="steps")
        rows.append(_row(report, rank, plot, scale))
    return [*rows, _axis(_ticks(longest, by_steps, extent))]
