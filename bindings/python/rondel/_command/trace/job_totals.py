"""Read a job's events in one pass, and keep only their totals."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice
from math import isfinite

from rondel._command.cli import CommandError
from rondel._command.trace.files import Event, TraceFile
from rondel._command.trace.rank_totals import MOST_NAMES, RankTotals, add_named

EVENTS_TO_INFER_FROM = 20_000
FEWEST_REPEATS = 3
LONGEST_WAITS = 8
MOST_CHANGES = 8
COLUMNS_IN_ALL = 100_000


@dataclass(slots=True)
class Traffic:
    """The totals of one kind of batch, summed over ranks."""

    batches: int = 0
    calls: int = 0
    bytes: int = 0
    busy_us: float = 0


@dataclass(frozen=True, order=True)
class Wait:
    wait_ms: float
    call: str
    rank: int
    last_rank: int
    at_ms: float

    def coincides(self, other: "Wait") -> bool:
        overlap = -other.wait_ms <= other.at_ms - self.at_ms <= self.wait_ms
        return overlap and self.last_rank == other.last_rank


def recurring_call(events: Iterable[Event]) -> str | None:
    """Guess which call begins a step: the first of the largest set that recur equally often."""
    counts = Counter(
        name
        for event in events
        if isinstance(event, dict) and event.get("cat") == "negotiation"
        if isinstance(name := event.get("name"), str)
    )
    repeats = Counter(count for count in counts.values() if count >= FEWEST_REPEATS)
    usual = max(repeats, key=lambda count: (repeats[count], count), default=0)
    # The sample may end in mid-step, and then that step's first calls are one ahead.
    return next((name for name, count in counts.items() if usual and 0 <= count - usual <= 1), None)


def _of_first_rank(events: list[Event]) -> list[Event]:
    objects = [event for event in events if isinstance(event, dict)]
    return [event for event in objects if event.get("pid") == objects[0].get("pid")]


def _time(value: float) -> float:
    if not (isfinite(value) and 0 <= value < 1e17):
        raise ValueError(value)
    return value


def _count(value: int) -> int:
    if not (isinstance(value, int) and 0 <= value < 1 << 64):
        raise ValueError(value)
    return value


class JobTotals:
    def __init__(self) -> None:
        self.ranks = 0
        self.by_rank: dict[int, RankTotals] = {}
        self.step_call: str | None = None
        self.came_last: Counter[int] = Counter()
        self.traffic: defaultdict[tuple[str, str, str], Traffic] = defaultdict(Traffic)
        self.gpu_us: defaultdict[str, float] = defaultdict(float)
        self.waits: list[Wait] = []  # the longest first
        self.changes: list[str] = []  # of an elastic job's workers
        self.damaged_lines = 0
        self._shortest_wait_us = 0.0
        self._rank = -1  # whose events are being read

    def add(self, file: TraceFile) -> None:
        if self.ranks not in (0, file.ranks):
            raise CommandError(
                f"{file.path} is from a job of {file.ranks} ranks, and the files before it from "
                f"one of {self.ranks}"
            )
        self.ranks = file.ranks
        events: Iterable[Event] = iter(file)
        if not self.by_rank:
            sample = list(islice(events, EVENTS_TO_INFER_FROM))
            self.step_call = recurring_call(_of_first_rank(sample))
            events = chain(sample, events)
        for event in events:
            try:
                if event["pid"] != self._rank or self._rank < 0:
                    self._start_rank(_count(event["pid"]), file)
                self._add_event(event, self.by_rank[self._rank])
            except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
                self.damaged_lines += 1
        self._close_rank()
        self.damaged_lines += file.damaged_lines

    def _close_rank(self) -> None:
        if self._rank >= 0:
            self.by_rank[self._rank].close()
        self._rank = -1

    def _start_rank(self, rank: int, file: TraceFile) -> None:
        if rank >= self.ranks:
            raise ValueError(rank)
        if rank in self.by_rank:
            raise CommandError(
                f"{file.path} has rank {rank}'s events a second time: give either a job's file or "
                "its ranks' files, and only one generation of an elastic job"
            )
        self._close_rank()
        self._rank = rank
        self.by_rank[rank] = RankTotals(max(8, min(COLUMNS_IN_ALL // self.ranks, 128)))

    def _add_event(self, event: Event, totals: RankTotals) -> None:
        category = event.get("cat")
        if event["ph"] == "X":
            self._add_span(event, category, totals)
        elif category == "step":
            totals.mark_step(_count(event["args"]["step"]), _time(event["ts"]))
        elif category == "trace":
            totals.dropped = _count(event["args"]["dropped"])
            totals.ended = event["name"] == "end"
        elif category == "generation":
            if (change := str(event["name"])) not in self.changes:
                self.changes = [*self.changes, change][:MOST_CHANGES]
        elif event["name"] == "process_name":
            totals.host = str(event["args"]["host"])

    def _add_span(self, event: Event, category: object, totals: RankTotals) -> None:
        name, begin, duration = str(event["name"]), _time(event["ts"]), _time(event["dur"])
        end = begin + duration
        if category == "negotiation":
            self._add_negotiation(name, begin, duration, event["args"], totals)
        elif category == "blocked":
            totals.window.blocked.append((begin, end))
        elif category == "batch":
            self._add_batch(name, duration, event["args"])
            totals.window.batches.append((begin, end))
        elif category == "span":
            add_named(totals.current.spans, name, duration)
        elif category == "gpu":
            add_named(self.gpu_us, name, duration)
        totals.after_event(end, unblocked=category == "blocked")

    def _add_negotiation(
        self, name: str, begin: float, duration: float, args: Event, totals: RankTotals
    ) -> None:
        if name == self.step_call:
            totals.infer_step(begin)
        totals.last_call = name
        totals.window.submissions.append(begin)
        if "callback" in args:
            totals.window.with_callback.append((begin, begin + duration))
        last = args.get("last_rank")
        if not (isinstance(last, int) and 0 <= last < self.ranks):
            return
        self.came_last[last] += 1
        if duration > self._shortest_wait_us and last != self._rank:
            wait_ms, at_ms = round(duration / 1e3, 6), round(begin / 1e3, 6)
            self._note_wait(Wait(wait_ms, name, self._rank, last, at_ms))

    def _note_wait(self, wait: Wait) -> None:
        """Keep only the longest of the waits that one late rank has caused at one time."""
        alike = [each for each in self.waits if each.coincides(wait)]
        others = [each for each in self.waits if not each.coincides(wait)]
        self.waits = sorted([*others, max([wait, *alike])], reverse=True)[:LONGEST_WAITS]
        if len(self.waits) == LONGEST_WAITS:
            self._shortest_wait_us = 1e3 * self.waits[-1].wait_ms

    def _add_batch(self, collective: str, duration: float, args: Event) -> None:
        kind = (collective, str(args["path"]), str(args["dtype"]))
        calls, size = _count(args["member_count"]), _count(args["bytes"])
        if kind in self.traffic or len(self.traffic) < 16 * MOST_NAMES:
            traffic = self.traffic[kind]
            traffic.batches += 1
            traffic.calls += calls
            traffic.bytes += size
            traffic.busy_us += duration
