"""Find a job's trace files, and read their events a block at a time, with a progress bar."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from rondel._command.cli import CommandError

Event = dict[str, Any]

TRACE_VERSION = 1
BLOCK_BYTES = 1 << 18
LONGEST_LINE_BYTES = 8 << 20  # a batch lists 1 MiB of names, and an escape takes six bytes
HEADER = re.compile(rb'(?:\xef\xbb\xbf)?\{"otherData":(\{[^{}]*\}),"traceEvents":\[')


def _header(start: bytes) -> tuple[dict[str, Any], int]:
    """Return a file's metadata and the offset of its events, or nothing if it is no trace."""
    match = HEADER.match(start)
    about = _parse(match[1]) if match else None
    return (about[0], match.end()) if match and about else ({}, 0)


def _parse(items: bytes) -> list[Any] | None:
    try:
        return list(json.loads(b"[" + items + b"]"))
    except (ValueError, RecursionError):
        return None


def _about(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return _header(file.read(BLOCK_BYTES))[0]


def is_trace(path: Path) -> bool:
    return path.is_file() and bool(_about(path))


def _rank_files(job: Path) -> list[Path]:
    """List the ranks' own files, as the engine names them, except those that are empty."""
    stem = job.name.removesuffix(".json")
    pattern = re.compile(rf"{re.escape(stem)}\.rank([0-9]+){re.escape(job.name[len(stem) :])}")
    matches = ((pattern.fullmatch(path.name), path) for path in job.parent.iterdir())
    found = sorted((int(m[1]), path) for m, path in matches if m and path.stat().st_size)
    # An earlier job of another size may have left files too.
    sizes = [_about(path).get("ranks") for _, path in found]
    return [path for (_, path), size in zip(found, sizes, strict=True) if size == sizes[0]]


def find(paths: list[Path]) -> list[Path]:
    """List the files to read. If a job's file is missing, its ranks' files are read instead."""
    found = []
    for path in paths:
        if path.exists():
            found.append(path)
        elif path.parent.is_dir() and (own := _rank_files(path)):
            found += own
        else:
            raise CommandError(f"there is no {path}, nor any rank's file beside it")
    return [path for path in found if not path.is_file() or path.stat().st_size] or found


class TraceFile:
    """Reads a file once. It relies on the format having one event on each line."""

    def __init__(self, path: Path, file: BinaryIO, on_read: Callable[[int], None]) -> None:
        self.path = path
        self.damaged_lines = 0
        self._file = file
        self._on_read = on_read
        start = self._read()
        about, events_at = _header(start)
        self._rest = start[events_at:]
        self.ranks = self._check(about, empty=not start)

    def _check(self, about: dict[str, Any], empty: bool) -> int:
        ranks = about.get("ranks")
        if about.get("format") == "rondel" and about.get("version") != TRACE_VERSION:
            raise CommandError(
                f"{self.path} has version {about.get('version')!r} of the format, and this Rondel "
                f"reads version {TRACE_VERSION}"
            )
        if about.get("format") == "rondel" and isinstance(ranks, int) and 0 < ranks < 1 << 24:
            return ranks
        why = "empty" if empty else "not a trace as Rondel writes it, uncompressed and unedited"
        raise CommandError(f"{self.path} is {why}")

    def _read(self) -> bytes:
        block = self._file.read(BLOCK_BYTES)
        self._on_read(len(block))
        return block

    def _events_of(self, lines: bytes) -> list[Event]:
        whole = _parse(lines.strip(b" ,\r\n"))
        if whole is not None:
            return whole
        events = []
        for line in lines.split(b"\n"):
            # A kill can leave whole events after the closing brackets.
            found = _parse(line.strip(b" ,\r").removeprefix(b"]}"))
            self.damaged_lines += found is None
            events += found or []
        return events

    def __iter__(self) -> Iterator[Event]:
        while block := self._read():
            lines, _, self._rest = (self._rest + block).rpartition(b"\n")
            yield from self._events_of(lines)
            if len(self._rest) > LONGEST_LINE_BYTES:
                self._rest = b"?"  # The line counts as damaged once it ends.
        lines, _, last = self._rest.rpartition(b"\n")
        yield from self._events_of(lines)
        yield from _parse(last.strip(b" ,\r")) or []  # A kill may have cut the last line short.


BAR_WIDTH = 30


class ProgressBar:
    def __init__(self, total_bytes: int, out: TextIO | None) -> None:
        self._total = total_bytes
        self._out = out if total_bytes and out and out.isatty() else None
        self._done = 0
        self._shown = ""

    def advance(self, count: int) -> None:
        self._done += count
        if self._out:
            share = min(self._done / self._total, 1)  # A running job's file grows.
            bar = "#" * int(share * BAR_WIDTH)
            self._show(f"reading [{bar:{BAR_WIDTH}}] {share:4.0%} of {self._total / 1e6:,.1f} MB")

    def _show(self, line: str) -> None:
        if self._out and line != self._shown:
            print(f"\r{line}", end="\r", file=self._out, flush=True)
            self._shown = line

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *exception: object) -> None:
        self._show(" " * len(self._shown))
