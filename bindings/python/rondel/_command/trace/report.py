"""Compute the report from a job's totals. Its classes are the JSON of docs/trace.md."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median, median_high

from rondel._command.cli import CommandError
from rondel._command.trace.job_totals import JobTotals, Traffic, Wait
from rondel._command.trace.rank_totals import Period, RankTotals

NOTABLE_SHARE = 0.05  # of a step


@dataclass
class Times:
    """The times of one step, or of the whole recording if it has no steps."""

    total_ms: float
    compute_ms: float
    waiting_ms: float
    transfer_ms: float

    @property
    def exposed_ms(self) -> float:
        return self.waiting_ms + self.transfer_ms

    def share(self, part_ms: float) -> float:
        return part_ms / self.total_ms if self.total_ms else 0


@dataclass
class Rank:
    rank: int
    host: str
    times: Times
    came_last: float
    spans_ms: dict[str, float]
    last_step: int | None
    last_call: str | None
    last_event_ms: float
    cut_short: bool
    dropped_events: int


@dataclass
class SlowRank:
    rank: int
    host: str | None  # unknown if its file is missing
    delay_ms: float
    came_last: float
    span: str | None = None  # the user's span that explains most of the delay


@dataclass
class Batches:
    """The batches of one kind in the whole recording, as a mean over ranks."""

    collective: str
    path: str
    dtype: str
    batches: float
    calls: float
    bytes: float
    busy_ms: float
    gb_s: float | None


@dataclass
class Report:
    ranks: int
    duration_ms: float
    steps: int
    step_call: str | None  # The call that is taken to begin each step, if steps are not marked.
    slow_ranks: list[SlowRank]
    typical: Times
    per_rank: list[Rank]
    missing_ranks: list[int]
    batches: list[Batches]
    gpu_ms: dict[str, float]
    longest_waits: list[Wait]
    changes: list[str]
    damaged_lines: int


def _ms(microseconds: float) -> float:
    return round(microseconds / 1e3, 6)


def _share_last(job: JobTotals, rank: int, calls: int) -> float:
    return round(job.came_last[rank] / calls, 4) if calls else 0


def _rank(rank: int, totals: RankTotals, period: Period, came_last: float) -> Rank:
    split, steps = period.split, max(period.steps, 1)
    parts = (split.total, split.compute, split.waiting, split.transfer)
    return Rank(
        rank=rank,
        host=totals.host,
        times=Times(*(_ms(part / steps) for part in parts)),
        came_last=came_last,
        spans_ms={name: _ms(total / steps) for name, total in period.spans.items()},
        last_step=totals.step if totals.marked else None,
        last_call=totals.last_call,
        last_event_ms=_ms(totals.last_us),
        cut_short=not totals.ended,
        dropped_events=totals.dropped,
    )


def _slow_span(rank: Rank, typical: Rank, delay_ms: float) -> str | None:
    """Name the span that explains most of the delay. Of nested spans, take the shortest."""
    spans = rank.spans_ms
    grown = [name for name in spans if spans[name] - typical.spans_ms.get(name, 0) > delay_ms / 2]
    return min(grown, key=spans.__getitem__, default=None)


def _median_step(totals: RankTotals, mean: Times) -> Times:
    steps = [(each.split, each.end - each.begin) for each in totals.columns(by_steps=True)]
    parts = ((s.total / n, s.compute / n, s.waiting / n, s.transfer / n) for s, n in steps)
    return Times(*(_ms(median(part)) for part in zip(*parts, strict=True))) if steps else mean


def _typical(times: Iterable[Times]) -> Times:
    ordered = sorted(times, key=lambda each: each.exposed_ms)
    return ordered[len(ordered) // 2]


def _delays_ms(times: list[Times]) -> list[float]:
    """All ranks' steps are equally long, so a rank is late by as much as it waits less."""
    typical = _typical(times)

    def delay_ms(own: Times) -> float:
        less_ms = typical.exposed_ms - own.exposed_ms
        # A rank that only has less data to move is not late.
        awaited_ms = typical.waiting_ms - own.waiting_ms
        notable = typical.share(min(less_ms, 2 * awaited_ms)) >= NOTABLE_SHARE
        return round(less_ms, 6) if notable else 0

    return [delay_ms(own) for own in times]


def _slow_ranks(ranks: list[Rank], by_rank: dict[int, RankTotals], typical: Rank) -> list[SlowRank]:
    """The mean finds a rank that pauses at times. The median finds one that such pauses hide."""
    by_mean = _delays_ms([rank.times for rank in ranks])
    by_median = _delays_ms([_median_step(by_rank[rank.rank], rank.times) for rank in ranks])
    slow = [
        SlowRank(rank.rank, rank.host, ms, rank.came_last, _slow_span(rank, typical, ms))
        for rank, ms in zip(ranks, map(max, by_mean, by_median), strict=True)
        if ms
    ]
    slow.sort(key=lambda each: -each.delay_ms)
    return slow if any(each.came_last for each in slow) else []


def _slow_missing_rank(job: JobTotals, typical: Times) -> list[SlowRank]:
    """Find a slow rank whose file is missing, since the other ranks' events still name it."""
    for rank, _ in job.came_last.most_common(1):
        share = _share_last(job, rank, job.came_last.total())
        waited = typical.share(typical.waiting_ms) >= NOTABLE_SHARE
        if rank not in job.by_rank and share > 0.75 and waited:
            return [SlowRank(rank, None, typical.waiting_ms, share)]
    return []


def _batches(kind: tuple[str, str, str], traffic: Traffic, ranks: int) -> Batches:
    means = (round(total / ranks, 2) for total in (traffic.batches, traffic.calls, traffic.bytes))
    batches, calls, size = means
    rate = round(traffic.bytes / traffic.busy_us / 1e3, 6) if traffic.busy_us >= 1e-3 else None
    return Batches(*kind, batches, calls, size, _ms(traffic.busy_us / ranks), rate)


def _comparable(ranks: list[Rank], by_rank: dict[int, RankTotals], by_steps: bool) -> list[Rank]:
    """Leave out ranks that have no step, or a shorter recording than the others."""
    if by_steps:
        return [rank for rank in ranks if by_rank[rank.rank].steps]
    longest = max(rank.times.total_ms for rank in ranks)
    return [rank for rank in ranks if rank.times.total_ms >= longest * (1 - NOTABLE_SHARE)]


def summarise(job: JobTotals) -> Report:
    by_rank = dict(sorted(job.by_rank.items()))
    if not by_rank:
        raise CommandError("the trace has no events")
    by_steps = median_high(totals.steps for totals in by_rank.values()) > 0
    calls = job.came_last.total()
    ranks = [
        _rank(rank, totals, totals.period(by_steps), _share_last(job, rank, calls))
        for rank, totals in by_rank.items()
    ]
    compared = _comparable(ranks, by_rank, by_steps)
    middle = _typical(rank.times for rank in compared)
    typical = next(rank for rank in compared if rank.times is middle)
    totals = by_rank[typical.rank]
    batches = [_batches(kind, each, len(ranks)) for kind, each in job.traffic.items()]
    return Report(
        ranks=job.ranks,
        duration_ms=max(rank.last_event_ms for rank in ranks),
        steps=totals.steps,
        step_call=job.step_call if by_steps and not totals.marked else None,
        slow_ranks=_slow_ranks(compared, by_rank, typical) or _slow_missing_rank(job, middle),
        typical=middle,
        per_rank=ranks,
        missing_ranks=[rank for rank in range(job.ranks) if rank not in by_rank],
        batches=sorted(batches, key=lambda each: -each.busy_ms),
        gpu_ms={name: _ms(total / len(ranks)) for name, total in job.gpu_us.items()},
        longest_waits=job.waits,
        changes=job.changes,
        damaged_lines=job.damaged_lines,
    )
