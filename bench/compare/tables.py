"""The results as Markdown, in the marked block of a page."""

import math
from collections.abc import Iterator

from results import BenchError, Part
from targets import COMPARISONS, Comparison, Outcome, judge

BEGIN = "<!-- ./dev bench writes from here -->"
END = "<!-- ./dev bench writes up to here -->"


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
    """Rounded down, so that a miss never reads as the target itself."""
    scale = 10 ** decimals(ratio)
    return figure(math.floor(ratio * scale + 1e-9) / scale)


def outcome_cells(outcome: Outcome) -> list[str]:
    ratio, at_best = (
        f"**{ratio_figure(x)}**" if x < 1 else ratio_figure(x)
        for x in (outcome.ratio, outcome.at_best)
    )
    low, high = (ratio_figure(pick(outcome.rounds)) for pick in (min, max))
    word = "**missed**" if outcome.missed else "met"
    target = "" if outcome.target is None else f"{outcome.target:g}: {word}"
    return [f"{ratio} ({low}\N{EN DASH}{high})", at_best, target]


def row(comparison: Comparison, part: Part, workload: str) -> list[str]:
    times = [part.median(column, workload) for column in (comparison.ours, *comparison.others)]
    unit, scale = ("µs", 1) if times[0] < 1000 else ("ms", 1000)
    cells = [label(workload), unit, *(figure(us / scale) for us in times)]
    for rival in comparison.rivals:
        cells += outcome_cells(judge(part, comparison.ours, rival, workload))
    return cells


def table(comparison: Comparison, part: Part) -> str:
    head = ["Workload", "Unit", comparison.ours, *comparison.others]
    rule = ["---", "---"] + ["--:"] * (len(head) - 2)
    for rival in comparison.rivals:
        head += [f"{rival.name} ÷ Rondel", "At best", "Target"]
        rule += ["--:", "--:", "---"]
    rows = [row(comparison, part, workload) for workload in part.workloads(comparison.ours)]
    lines = "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *rows))
    return f"### {comparison.title}\n\n{part.setting}\n\n{lines}"


def measured(parts: dict[str, Part]) -> list[tuple[Comparison, Part]]:
    return [(each, parts[each.part]) for each in COMPARISONS if each.part in parts]


def targets(parts: dict[str, Part]) -> Iterator[tuple[str, Outcome]]:
    for comparison, part in measured(parts):
        for workload in part.workloads(comparison.ours):
            for rival in comparison.rivals:
                outcome = judge(part, comparison.ours, rival, workload)
                if outcome.target is not None:
                    yield f"{comparison.title}, {label(workload)}, against {rival.name}", outcome


def verdict(parts: dict[str, Part]) -> str:
    judged = list(targets(parts))
    misses = [
        f"- {name}: {ratio_figure(outcome.ratio)}, at best {ratio_figure(outcome.at_best)}, "
        f"for a target of {outcome.target:g}"
        for name, outcome in judged
        if outcome.missed
    ]
    count = f"{len(judged) - len(misses)} of {len(judged)} targets are met."
    return "\n".join([f"{count} Missed:\n", *misses]) if misses else count


def rewrite(page: str, parts: dict[str, Part]) -> str:
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchError(f"the page has no block from {BEGIN} to {END}")
    try:
        blocks = [verdict(parts), *(table(*each) for each in measured(parts))]
    except (KeyError, ValueError) as error:
        raise BenchError(
            f"the results lack a contender or a row ({error}): measure again"
        ) from None
    return "\n\n".join([before + BEGIN, *blocks, END + after])
