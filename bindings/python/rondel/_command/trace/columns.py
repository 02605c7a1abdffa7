"""A series of any length, kept as a bounded number of columns for a chart."""

from dataclasses import dataclass

from rondel._command.trace.window import Split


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
        self.width = width  # a narrower column takes in the next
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
