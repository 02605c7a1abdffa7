"""Add up where one rank's time goes, in memory that does not grow with the trace."""

from collections import defaultdict
from dataclasses import dataclass, field

from rondel._command.trace.window import Split, Window


@dataclass(slots=True)
class Column:
    begin: float  # on the chart's axis: steps counted from 0, or microseconds
    end: float
    split: Split
    first_step: int = 0  # as the program numbered them
    last_step: int = 0


class Columns:
    def __init__(self, most: int, width: float) -> None:
        self.items: list[Column] = []
        self.width = width  # A column narrower than this is merged with the next.
        self._most = most

    def _append(self, column: Column) -> None:
        last = self.items[-1] if self.items else None
        if last and last.end - last.begin < self.width:
            last.end, last.last_step = column.end, column.last_step
            last.split += column.split
        else:
            self.items.append(column)

    def add(self, column: Column) -> None:
        self._append(column)
        while len(self.items) > self._most:
            narrow, self.items = self.items, []
            self.width *= 2
            for each in narrow:
                self._append(each)


MOST_NAMES = 64
MOST_OPEN_EVENTS = 1 << 17
NARROWEST_COLUMN_US = 100
FEWEST_STEPS_TO_DROP_ONE = 4


def add_named(totals: defaultdict[str, float], name: str, amount: float) -> None:
    """Add to a name's total. Only the first few names are kept, as there may be any number."""
    if name in totals or len(totals) < MOST_NAMES:
        totals[name] += amount


@dataclass
class Period:
    """The totals of some steps, or of the whole recording."""

    steps: int = 0
    split: Split = field(default_factory=Split)
    spans: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, other: "Period") -> None:
        self.steps += other.steps
        self.split += other.split
        for name, duration in other.spans.items():
            add_named(self.spans, name, duration)


class RankTotals:
    def __init__(self, most_columns: int) -> None:
        self.host = ""
        self.ended = False
        self.dropped = 0
        self.last_us = 0.0
        self.last_call: str | None = None
        self.window = Window()
        self.current = Period()  # since the last step began
        self._most_columns = most_columns
        self._whole = Period()
        self._by_time = Columns(most_columns, NARROWEST_COLUMN_US)
        self.marked = False
        self._forget_steps()

    def _forget_steps(self) -> None:
        self.step: int | None = None  # the one in progress
        self._first, self._later = Period(), Period()
        self._by_step = Columns(self._most_columns, 1)

    @property
    def steps(self) -> int:
        return self._first.steps + self._later.steps

    def columns(self, by_steps: bool) -> list[Column]:
        return (self._by_step if by_steps else self._by_time).items

    def _cut(self, at: float, ends_step: bool = False) -> None:
        begin = self.window.begin
        split = self.window.cut(at, ends_step)
        self.current.split += split
        if split.total > 0 and not self.steps:
            self._by_time.add(Column(begin, self.window.begin, split))

    def after_event(self, at: float, unblocked: bool) -> None:
        """Call this after each event. Until there is a step, columns end when a call unblocks."""
        if at > self.last_us:
            self.last_us = at
        due = unblocked and not self.steps and at - self.window.begin >= self._by_time.width
        if due or len(self.window) >= MOST_OPEN_EVENTS:
            self._cut(self.last_us)

    def _close_period(self) -> Period:
        period, self.current = self.current, Period()
        self._whole.add(period)
        return period

    def _begin_step(self, step: int, at: float) -> None:
        self._cut(at, ends_step=True)
        period = self._close_period()
        if self.step is not None:
            period.steps = 1
            self._by_step.add(Column(self.steps, self.steps + 1, period.split, *[self.step] * 2))
            (self._later if self.steps else self._first).add(period)
        self.step = step

    def mark_step(self, step: int, at: float) -> None:
        if not self.marked:
            self._forget_steps()
        self.marked = True
        self._begin_step(step, at)

    def infer_step(self, at: float) -> None:
        if not self.marked:
            self._begin_step(0 if self.step is None else self.step + 1, at)

    def close(self) -> None:
        self._cut(self.last_us, ends_step=True)
        self._close_period()

    def period(self, by_steps: bool) -> Period:
        """Return the totals. The first step compiles and warms up, so a long run leaves it out."""
        if not by_steps:
            return self._whole
        period = Period()
        period.add(self._later)
        if self.steps < FEWEST_STEPS_TO_DROP_ONE:
            period.add(self._first)
        return period
