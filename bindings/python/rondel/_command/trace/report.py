"""What a survey amounts to. These classes are the JSON of docs/trace.md."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median, median_high

from rondel._command.cli import CommandError
from rondel._command.trace.job_totals import Survey, Traffic, Wait
from rondel._command.trace.rank_totals import Ledger, Period

NOTABLE_SHARE = 0.05  # of a step


@dataclass
class Times:
    """For one step, or for the whole recording if there are none."""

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
    """Of one kind, in the whole recording, as a mean over ranks."""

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
    step_call: str | None  # whose recurrence stands for steps, if they are not marked
    slow_ranks: list[SlowRank]
    typical: Times
    per_rank: list[Rank]
    missing_ranks: list[int]
    batches: list[Batches]
    gpu_ms: dict[str, float]
    longest_waits: list[Wait]
    damaged_lines: int


def _ms(microseconds: float) -> float:
    return round(microseconds / 1e3, 6)


def _share_last(survey: Survey, rank: int, calls: int) -> float:
    return round(survey.came_last[rank] / calls, 4) if calls else 0


def _rank(rank: int, ledger: Ledger, period: Period, came_last: float) -> Rank:
    split, steps = period.split, max(period.steps, 1)
    parts = (split.total, split.compute, split.waiting, split.transfer)
    return Rank(
        rank=rank,
        host=ledger.host,
        times=Times(*(_ms(part / steps) for part in parts)),
        came_last=came_last,
        spans_ms={name: _ms(total / steps) for name, total in period.spans.items()},
        last_step=ledger.step if ledger.marked else None,
        last_call=ledger.last_call,
        last_event_ms=_ms(ledger.last_us),
        cut_short=not ledger.ended,
        dropped_events=ledger.dropped,
    )


def _guilty_span(rank: Rank, typical: Rank, delay_ms: float) -> str | None:
    """Of nested spans that hold the delay, the shortest says most."""
    spans = rank.spans_ms
    grown = [name for name in spans if spans[name] - typical.spans_ms.get(name, 0) > delay_ms / 2]
    return min(grown, key=spans.__getitem__, default=None)


def _median_step(ledger: Ledger, mean: Times) -> Times:
    steps = [(each.split, each.end - each.begin) for each in ledger.columns(by_steps=True)]
    parts = ((s.total / n, s.compute / n, s.waiting / n, s.transfer / n) for s, n in steps)
    return Times(*(_ms(median(part)) for part in zip(*parts, strict=True))) if steps else mean


def _typical(times: Iterable[Times]) -> Times:
    ordered = sorted(times, key=lambda each: each.exposed_ms)
    return ordered[len(ordered) // 2]


def _delays_ms(times: list[Times]) -> list[float]:
    """All ranks' steps last alike, so a rank is late by as much as it is held up less."""
    typical = _typical(times)

    def delay_ms(own: Times) -> float:
        less_ms = typical.exposed_ms - own.exposed_ms
        awaited_ms = typical.waiting_ms - own.waiting_ms  # else it merely has less to move
        notable = typical.share(min(less_ms, 2 * awaited_ms)) >= NOTABLE_SHARE
        return round(less_ms, 6) if notable else 0

    return [delay_ms(own) for own in times]


def _slow_ranks(ranks: list[Rank], ledgers: dict[int, Ledger], typical: Rank) -> list[SlowRank]:
    """The mean finds a rank that pauses now and then, and the median one that such pauses hide."""
    by_mean = _delays_ms([rank.times for rank in ranks])
    by_median = _delays_ms([_median_step(ledgers[rank.rank], rank.times) for rank in ranks])
    slow = [
        SlowRank(rank.rank, rank.host, ms, rank.came_last, _guilty_span(rank, typical, ms))
        for rank, ms in zip(ranks, map(max, by_mean, by_median), strict=True)
        if ms
    ]
    slow.sort(key=lambda each: -each.delay_ms)
    return slow if any(each.came_last for each in slow) else []


def _slow_absentee(survey: Survey, typical: Times) -> list[SlowRank]:
    """A rank whose file is missing is still named in the others'."""
    for rank, _ in survey.came_last.most_common(1):
        share = _share_last(survey, rank, survey.came_last.total())
        waited = typical.share(typical.waiting_ms) >= NOTABLE_SHARE
        if rank not in survey.ledgers and share > 0.75 and waited:
            return [SlowRank(rank, None, typical.waiting_ms, share)]
    return []


def _batches(kind: tuple[str, str, str], traffic: Traffic, ranks: int) -> Batches:
    means = (round(total / ranks, 2) for total in (traffic.batches, traffic.calls, traffic.bytes))
    batches, calls, size = means
    rate = round(traffic.bytes / traffic.busy_us / 1e3, 6) if traffic.busy_us >= 1e-3 else None
    return Batches(*kind, batches, calls, size, _ms(traffic.busy_us / ranks), rate)


def _comparable(ranks: list[Rank], ledgers: dict[int, Ledger], by_steps: bool) -> list[Rank]:
    """Without a step, or with a shorter recording than the others, a rank cannot be judged."""
    if by_steps:
        return [rank for rank in ranks if ledgers[rank.rank].steps]
    longest = max(rank.times.total_ms for rank in ranks)
    return [rank for rank in ranks if rank.times.total_ms >= longest * (1 - NOTABLE_SHARE)]


def summarise(survey: Survey) -> Report:
    ledgers = dict(sorted(survey.ledgers.items()))
    if not ledgers:
        raise CommandError("the trace has no events")
    by_steps = median_high(ledger.steps for ledger in ledgers.values()) > 0
    calls = survey.came_last.total()
    ranks = [
        _rank(rank, ledger, ledger.period(by_steps), _share_last(survey, rank, calls))
        for rank, ledger in ledgers.items()
    ]
    compared = _comparable(ranks, ledgers, by_steps)
    middle = _typical(rank.times for rank in compared)
    typical = next(rank for rank in compared if rank.times is middle)
    ledger = ledgers[typical.rank]
    batches = [_batches(kind, each, len(ranks)) for kind, each in survey.traffic.items()]
    return Report(
        ranks=survey.ranks,
        duration_ms=max(rank.last_event_ms for rank in ranks),
        steps=ledger.steps,
        step_call=survey.step_call if by_steps and not ledger.marked else None,
        slow_ranks=_slow_ranks(compared, ledgers, typical) or _slow_absentee(survey, middle),
        typical=middle,
        per_rank=ranks,
        missing_ranks=[rank for rank in range(survey.ranks) if rank not in ledgers],
        batches=sorted(batches, key=lambda each: -each.busy_ms),
        gpu_ms={name: _ms(total / len(ranks)) for name, total in survey.gpu_us.items()},
        longest_waits=survey.waits,
        damaged_lines=survey.damaged_lines,
    )
