"""Commits in a folder, from which a job that has lost all its ranks resumes.

A file has the line "rondel commit VERSION", the length and CRC-32 of the rest, and a pickle. Its
name has the commit's id. So a writer that the job has given up, and that wakes later, can neither
overwrite nor remove a later commit.
"""

import operator
import os
import pickle
import re
import struct
import uuid
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

VERSION = 1
FIRST_LINE = re.compile(rb"rondel commit (\d+)\n")
HEADER = struct.Struct("<QI")
NAME = re.compile(r"commit-(\d+)-(\d+)-(\d+)(\.[0-9a-f]+\.tmp)?", re.ASCII)
CHUNK_BYTES = 1 << 20


class CommitId(NamedTuple):
    """A later commit has a greater id."""

    call: int  # The job had finished this many calls of run().
    term: int  # Each sync starts a new one.
    serial: int  # This counts the state's commits.


def checksum_of_rest(file: BinaryIO) -> tuple[int, int]:
    """Return the length and CRC-32 of the bytes from here on, and stay here."""
    start, crc = file.tell(), 0
    while chunk := file.read(CHUNK_BYTES):
        crc = zlib.crc32(chunk, crc)
    length = file.tell() - start
    file.seek(start)
    return length, crc


def write_file(path: Path, content: dict[str, Any]) -> None:
    with path.open("x+b") as file:
        header_at = file.write(b"rondel commit %d\n" % VERSION)
        file.write(bytes(HEADER.size))
        pickle.dump(content, file, protocol=5)
        file.seek(header_at + HEADER.size)
        header = HEADER.pack(*checksum_of_rest(file))
        file.seek(header_at)
        file.write(header)
        file.flush()
        os.fsync(file.fileno())


def read_file(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        first = FIRST_LINE.fullmatch(file.readline(64))
        if first and (version := int(first[1])) != VERSION:
            raise ValueError(f"it has format {version}, but this Rondel reads only {VERSION}")
        if not first or file.read(HEADER.size) != HEADER.pack(*checksum_of_rest(file)):
            raise ValueError("it is damaged. Remove it to resume from the commit before")
        content: dict[str, Any] = pickle.load(file)
    return content


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems refuse this for a folder.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def checked_count(name: str, value: int) -> int:
    if operator.index(value) < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return operator.index(value)


class Folder:
    def __init__(self, path: str | os.PathLike[str], every: int, keep: int) -> None:
        self.every = checked_count("every", every)
        self.keep = checked_count("keep", keep)
        self.path = Path(path).expanduser().absolute()
        self.path.mkdir(parents=True, exist_ok=True)

    def path_of(self, commit: CommitId) -> Path:
        return self.path / f"commit-{commit.call}-{commit.term}-{commit.serial}"

    def newest(self) -> CommitId | None:
        return max((commit for commit, _, is_whole in self._files() if is_whole), default=None)

    def read(self, commit: CommitId) -> dict[str, Any]:
        return read_file(self.path_of(commit))

    def write(self, commit: CommitId, content: dict[str, Any]) -> None:
        path = self.path_of(commit)
        temporary = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        try:
            write_file(temporary, content)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        sync_folder(self.path)
        self._remove_before(commit)

    def _files(self) -> Iterator[tuple[CommitId, Path, bool]]:
        """Yield each file's commit and path, and whether it was written to the end."""
        for path in self.path.iterdir():
            if found := NAME.fullmatch(path.name):
                yield CommitId(*map(int, found.groups()[:3])), path, not found[4]

    def _remove_before(self, commit: CommitId) -> None:
        older = sorted((x for x in self._files() if x[0] < commit), reverse=True)
        kept = [path for _, path, is_whole in older if is_whole][: self.keep - 1]
        for _, path, _ in older:
            if path not in kept:
                path.unlink(missing_ok=True)
