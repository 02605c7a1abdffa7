"""Render a report as one HTML page, which has no script and fetches nothing."""

from collections.abc import Iterable, Iterator
from importlib import resources

from rondel import _core
from rondel._command.trace import charts, formatting
from rondel._command.trace.charts import Markup, tag
from rondel._command.trace.rank_totals import Column
from rondel._command.trace.report import Report

PAGE_VERSION = 1
MOST_TABLE_ROWS = 12
POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def _head(title: str) -> Markup:
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", name="generator", content=f"rondel {_core.VERSION}, page {PAGE_VERSION}"),
        tag("title", f"{title} - Rondel"),
        tag("style", Markup(style)),
    )


def _table(heads: list[str], rows: Iterable[list[str]]) -> Markup:
    lines = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    head = tag("tr", (tag("th", text) for text in heads))
    return tag("div", tag("table", head, lines), class_="table")


def _section(title: str, remark: str, *content: str | Iterable[str]) -> Markup:
    return tag("section", tag("h2", title), tag("p", remark, class_="remark"), *content)


def _summary(report: Report, advice: list[str]) -> Markup:
    rows = formatting.findings(report) + [("Note", text) for text in formatting.caveats(report)]
    rows += [("Try", text) for text in advice]
    items = ([tag("dt", label), tag("dd", text, class_=label.lower())] for label, text in rows)
    return tag("section", tag("dl", (part for item in items for part in item)))


def _charts(report: Report, columns: dict[int, list[Column]]) -> Iterator[Markup]:
    shown = len(charts.chosen_ranks(report))
    some = f" {shown} of the ranks are shown." if shown < len(report.per_rank) else ""
    yield _section(
        "A mean step on each rank" if report.steps else "The run on each rank",
        f"A slow rank computes while the others wait.{some}",
        charts.legend(),
        charts.per_rank(report),
    )
    steps = "A column is as high as its steps are long; a dark cap marks one that is off the scale."
    yield _section(
        "Step timeline" if report.steps else "Timeline",
        f"{steps if report.steps else 'How the time divides.'} Point at a column for its figures.",
        charts.timeline(report, columns),
    )


def _waits(report: Report) -> Markup:
    rows = (
        [
            tag("code", formatting.printable(wait.call)),
            formatting.duration(wait.wait_ms),
            f"rank {wait.last_rank}",
            f"rank {wait.rank}",
            formatting.duration(wait.at_ms),
        ]
        for wait in report.longest_waits
    )
    table = _table(["Call", "Waited", "For", "On", "At"], rows)
    remark = (
        "From a call's submission until all had made it. Calls that waited together count once."
    )
    return _section("Longest waits", remark, table)


def _batches(report: Report) -> Markup:
    rows = (
        [
            formatting.printable(f"{each.collective} of {each.dtype} over {each.path}"),
            formatting.number(each.batches),
            formatting.number(each.calls),
            formatting.size(each.bytes),
            formatting.duration(each.busy_ms),
            formatting.rate(each.gb_s) if each.gb_s else "",
        ]
        for each in report.batches[:MOST_TABLE_ROWS]
    )
    table = _table(["Kind", "Batches", "Calls", "Data", "Time", "Bandwidth"], rows)
    return _section("Batches", "In the whole recording, as a mean over ranks.", table)


def render(name: str, report: Report, advice: list[str], columns: dict[int, list[Column]]) -> str:
    title = formatting.printable(name)
    main = tag(
        "main",
        tag("p", f"{title}: {formatting.scope(report)}", class_="remark"),
        tag("h1", formatting.slow_rank_summary(report)),
        _summary(report, advice),
        _charts(report, columns),
        _waits(report) if report.longest_waits else "",
        _batches(report) if report.batches else "",
    )
    return f"<!DOCTYPE html>\n{tag('html', _head(title), tag('body', main), lang='en')}\n"
