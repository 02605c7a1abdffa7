"""Format a report as a few lines of text, and format the numbers and names in it."""

from collections.abc import Iterable, Iterator

from rondel._command.trace.report import Report
from rondel._replicas import rank_ranges

LONGEST_NAME = 80
LONGEST_CHANGE = 400
MOST_RANGES = 8


def printable(text: str, longest: int = LONGEST_NAME) -> str:
    """Shorten the user's text, and escape the control characters in it."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: longest + 1])
    return shown if len(shown) <= longest else shown[:longest] + "..."


def quoted(name: str) -> str:
    return f'"{printable(name)}"'


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def duration(ms: float) -> str:
    if ms >= 1000:
        return f"{number(ms / 1000)} s"
    return f"{number(ms)} ms" if ms >= 0.1 or ms == 0 else f"{number(ms * 1000)} us"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{number(count)} {unit}"
        count /= 1024
    return f"{number(count)} TiB"


def rate(gb_s: float) -> str:
    return f"{number(gb_s)} GB/s" if gb_s >= 1 else f"{number(gb_s * 1000)} MB/s"


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if number(count) == '1' else 's'}"


def ranks(numbers: Iterable[int]) -> str:
    return rank_ranges(numbers, MOST_RANGES)


def scope(report: Report) -> str:
    hosts = len({rank.host for rank in report.per_rank})
    where = "" if report.missing_ranks else f" on {counted(hosts, 'host')}"
    steps = counted(report.steps, "step") if report.steps else "no steps"
    return f"{counted(report.ranks, 'rank')}{where}, {duration(report.duration_ms)}, {steps}"


def slow_rank_summary(report: Report) -> str:
    if not report.slow_ranks:
        judged = len(report.per_rank) > 1 or report.ranks == 1
        return "No rank is slower than the rest." if judged else "One rank's file cannot tell."
    worst, *others = report.slow_ranks
    host = f" on {printable(worst.host)}" if worst.host else ""
    text = f"Rank {worst.rank}{host} is {duration(worst.delay_ms)} late "
    text += "a step" if report.steps else "in all"
    text += f", and came last in {worst.came_last:.0%} of calls."
    if others:
        least = "" if len(others) == 1 else "at least "
        text += f" Also late: {ranks(each.rank for each in others)}"
        text += f", by {least}{duration(others[-1].delay_ms)}."
    return text


def _division(report: Report) -> str:
    times = report.typical
    parts = {
        "compute": times.compute_ms,
        "waiting for peers": times.waiting_ms,
        "exposed transfer": times.transfer_ms,
    }
    listed = (f"{duration(ms)} {name} ({times.share(ms):.0%})" for name, ms in parts.items())
    return f"{duration(times.total_ms)} = {' + '.join(listed)}"


def _traffic(report: Report) -> Iterator[tuple[str, str]]:
    """Describe the kind of batch that took longest, and the time on the GPU."""
    for main in report.batches[:1]:
        kind = printable(f"{main.collective} of {main.dtype} over {main.path}")
        speed = f"{rate(main.gb_s)} in " if main.gb_s else ""
        yield "Bandwidth", f"{speed}{kind}, {size(main.bytes)} in all"
        batches = max(main.batches, 0.01)
        calls = counted(main.calls / batches, "call")
        yield "Fusion", f"{calls} and {size(main.bytes / batches)} to a batch"
    if report.gpu_ms:
        parts = ", ".join(f"{printable(name)} {duration(ms)}" for name, ms in report.gpu_ms.items())
        yield "GPU", f"{duration(sum(report.gpu_ms.values()))} in all: {parts}"


def findings(report: Report) -> list[tuple[str, str]]:
    return [("A step" if report.steps else "The run", _division(report)), *_traffic(report)]


def _cut_short(report: Report) -> Iterator[str]:
    cut = [rank for rank in report.per_rank if rank.cut_short]
    if cut:
        first = min(cut, key=lambda rank: rank.last_event_ms)
        step = "" if first.last_step is None else f", in step {first.last_step}"
        call = "" if first.last_call is None else f", after the call {quoted(first.last_call)}"
        yield (
            f"The recording of {ranks(rank.rank for rank in cut)} was cut short, or goes on. "
            f"Rank {first.rank}'s stops at {duration(first.last_event_ms)}{step}{call}."
        )


def caveats(report: Report) -> Iterator[str]:
    yield from (f"Elastic job: {printable(x, LONGEST_CHANGE)}." for x in report.changes)
    yield from _cut_short(report)
    if report.missing_ranks:
        yield f"There is nothing from {ranks(report.missing_ranks)}: copy in the other files."
    if dropped := sum(rank.dropped_events for rank in report.per_rank):
        yield f"{counted(dropped, 'event')} went unrecorded, so compute seems longer than it was."
    if report.damaged_lines:
        yield f"{counted(report.damaged_lines, 'line')} could not be read."
    if report.step_call is not None:
        yield f"No steps are marked, so each call of {quoted(report.step_call)} begins one."
    elif not report.steps:
        yield "No whole step is marked. timeline_step() gives figures for each step."


def render(report: Report, advice: list[str]) -> str:
    rows = [("Job", scope(report)), ("Slow rank", slow_rank_summary(report)), *findings(report)]
    rows += [("Note", text) for text in caveats(report)] + [("Try", text) for text in advice]
    return "\n".join(f"{label:10} {text}" for label, text in rows)
