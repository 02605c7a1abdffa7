"""A progress bar that shows only on a terminal, and leaves nothing behind."""

from typing import Self, TextIO

WIDTH = 30


class ProgressBar:
    def __init__(self, total_bytes: int, out: TextIO | None) -> None:
        self._total = total_bytes
        self._out = out if total_bytes and out and out.isatty() else None
        self._done = 0
        self._shown = ""

    def advance(self, count: int) -> None:
        self._done += count
        if self._out:
            share = min(self._done / self._total, 1)  # a running job's file grows
            bar = "#" * int(share * WIDTH)
            self._show(f"reading [{bar:{WIDTH}}] {share:4.0%} of {self._total / 1e6:,.1f} MB")

    def _show(self, line: str) -> None:
        if self._out and line != self._shown:
            print(f"\r{line}", end="\r", file=self._out, flush=True)
            self._shown = line

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._show(" " * len(self._shown))
