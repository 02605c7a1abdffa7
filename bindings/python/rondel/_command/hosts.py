"""Parse lists of hosts as people write them, and distribute ranks over the hosts.

Only a name that has passed check_name() reaches a launcher, which hands it to ssh.
"""

import argparse
import ipaddress
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rondel._command.cli import CommandError

NAME = re.compile(r"\w[\w.-]*", re.ASCII)
# This matches Slurm's ranges, in which gpu[01-02,07] stands for gpu01, gpu02 and gpu07.
RANGES = re.compile(r"(?<=[\w.\]-])\[(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\]", re.ASCII)
MOST_NAMES_IN_AN_ENTRY = 100_000
# This matches the number of slots after a name.
SLOTS = re.compile(r"(?:(?::|(?:slots?|cpu|count) ?=)? ?(?P<slots>[^ =]+))?", re.IGNORECASE)
MAX_SLOTS = re.compile(r"\bmax[_-]slots ?= ?(\S+)", re.IGNORECASE)
LAUNCHER_FIELD = re.compile(r"\b(port|user(name)?|user[_-]name|ifhn|binding) ?=", re.IGNORECASE)
# Grid Engine writes a host, its slots, a queue and the processors.
GRID_ENGINE_LINE = re.compile(r"\s*(\S+\s+\d+)\s+\S+\s+(?:UNDEFINED|<NULL>|\d+,\d[\d,:]*)\s*")
# A space separates hosts too, unless slots follow it.
SEPARATOR = re.compile(r";|,(?![\d,-]*\])|(?<![:=\s])\s+(?![\s:=]|[\w-]+\s*=|\d+(?:[\s,;]|$))")
LOOPBACK_NAMES = ("localhost", "127.0.0.1")
FORMS = "write HOST, HOST:N, HOST slots=N or [IPV6]:N"


@dataclass(frozen=True)
class Host:
    name: str
    slots: int = 1
    stated: bool = True  # If not, `slots` counts how often the name was listed.


def is_ipv6(name: str) -> bool:
    try:
        ipaddress.IPv6Address(name.rpartition("@")[2])
    except ValueError:
        return False
    return "%" not in name


def is_this_host(name: str) -> bool:
    own = os.uname().nodename
    return name in (*LOOPBACK_NAMES, own, own.partition(".")[0], os.environ.get("SLURMD_NODENAME"))


def join_local(hosts: list[Host]) -> list[Host]:
    """Make one entry of those that name this host in different ways."""
    own = next((host.name for host in hosts if is_this_host(host.name)), "")
    return merge((Host(own if is_this_host(x.name) else x.name, x.slots) for x in hosts), "-H")


def check_name(name: str) -> str:
    *user, host = name.split("@", 1)
    is_host = is_ipv6(host) or (NAME.fullmatch(host) and not host.isdigit())
    if not is_host or "@" in host or not all(map(NAME.fullmatch, user)):
        raise ValueError(f"{name!r} is not a host name or an address")
    return "localhost" if name == "::1" else name


def expand(name: str) -> Iterator[str]:
    """Yield the names that a pattern such as gpu[01-02] stands for."""
    if not (found := RANGES.search(name)):
        yield name
        return
    for part in found[1].split(","):
        first, _, last = part.partition("-")
        if not (numbers := range(int(first), int(last or first) + 1)):
            raise ValueError(f"the range {part} is empty")
        for number in numbers:
            yield from expand(f"{name[: found.start()]}{number:0{len(first)}}{name[found.end() :]}")


def split_entry(entry: str) -> tuple[str, str]:
    """Split an entry into its name and the rest. A bare IPv6 address is all name."""
    if bracketed := re.fullmatch(r"([^ @]+@)?\[([^]]*)\](.*)", entry):
        return (bracketed[1] or "") + bracketed[2], bracketed[3]
    word = entry.partition(" ")[0]
    name = word if word.count(":") > 1 else word.partition(":")[0]
    return name, entry[len(name) :]


def slot_count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 2**31):
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)


def parse_slots(text: str) -> int | None:
    """As in Open MPI, max_slots stands in for slots that are not given."""
    if field := LAUNCHER_FIELD.search(text):
        raise ValueError(
            f"{field[1]}= is for one MPI's launcher, which can be given the file itself, "
            "with --mpi-args='-hostfile FILE'"
        )
    if not (found := SLOTS.fullmatch(MAX_SLOTS.sub("", text).strip())):
        raise ValueError(f"{text.strip()!r} is not a number of slots")
    most = min(map(slot_count, MAX_SLOTS.findall(text)), default=None)
    if not found["slots"]:
        return most
    slots = slot_count(found["slots"])
    if most is not None and slots > most:
        raise ValueError("slots is more than max_slots")
    return slots


def parse_entry(entry: str, where: str) -> list[Host]:
    entry = " ".join(entry.split())
    pattern, rest = split_entry(entry)
    try:
        names = [check_name(name) for name in islice(expand(pattern), MOST_NAMES_IN_AN_ENTRY + 1)]
        if len(names) > MOST_NAMES_IN_AN_ENTRY:
            raise ValueError(f"that is over {MOST_NAMES_IN_AN_ENTRY} hosts")
        slots = parse_slots(rest)
    except ValueError as error:
        raise CommandError(f"{where} has {entry!r}: {error}; {FORMS}") from None
    return [Host(name, stated=False) if slots is None else Host(name, slots) for name in names]


def merge(hosts: Iterable[Host], where: str) -> list[Host]:
    """Add up the slots of a name that is repeated, as it is in a scheduler's node file."""
    merged: dict[str, Host] = {}
    for host in hosts:
        key = host.name.lower()
        first = merged.get(key, Host(host.name, 0, stated=False))
        merged[key] = Host(first.name, first.slots + host.slots, first.stated or host.stated)
    if not merged:
        raise CommandError(f"{where} names no host; {FORMS}")
    if not (usable := [host for host in merged.values() if host.slots]):
        raise CommandError(f"{where} gives every host 0 slots")
    return usable


def without_queue(line: str) -> str:
    found = GRID_ENGINE_LINE.fullmatch(line)
    return found[1] if found else line


def parse_list(text: str, where: str = "-H") -> list[Host]:
    """Parse a list such as a:2,b:2."""
    entries = (entry for line in text.split("\n") for entry in SEPARATOR.split(without_queue(line)))
    hosts = (host for entry in entries if entry.strip() for host in parse_entry(entry, where))
    return merge(hosts, where)


def read_file(path: Path) -> list[Host]:
    try:
        # Names are ASCII, so a comment in some other encoding does no harm.
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise CommandError(f"cannot read the hostfile {path}: {error.strerror}") from None
    if "\0" in text:
        raise CommandError(
            f"the hostfile {path} is not UTF-8 text: if it is UTF-16, convert it with "
            "iconv -f UTF-16 -t UTF-8"
        )
    hosts = []
    for number, line in enumerate(text.split("\n"), 1):
        if entry := line.partition("#")[0].strip():
            hosts += parse_entry(without_queue(entry), f"{path}, line {number},")
    return merge(hosts, str(path))


def distribute_ranks(hosts: list[Host], ranks: int) -> list[Host]:
    """Fill the hosts in order. Remaining ranks go evenly to hosts whose slots were not stated."""
    left = ranks - sum(host.slots for host in hosts)
    open_ended = [host for host in hosts if not host.stated]
    if left > 0 and not open_ended:
        raise CommandError(
            f"{ranks} ranks do not fit in the hosts' {ranks - left} slots: "
            "ask for fewer, or give the hosts more slots, or leave their slots out"
        )
    each, longer = divmod(left, len(open_ended)) if left > 0 else (0, 0)
    extra = {host: each + (index < longer) for index, host in enumerate(open_ended)}
    used = []
    for host in hosts:
        if taken := min(host.slots + extra.get(host, 0), ranks):
            used.append(Host(host.name, taken))
            ranks -= taken
    return used


def declare(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "-H", "--hosts", "--host", action="append", metavar="LIST", help="hosts, as in a:8,b:8"
    )
    group.add_argument(
        "--hostfile", "-hostfile", type=Path, metavar="FILE", help="a file with a host on each line"
    )


def check_first_word(word: str) -> None:
    """Catch `-H a:4 b:4`, in which the second host would be taken for the command."""
    if re.fullmatch(r"[^/\s]*:\d+,?|,\S*", word) and not shutil.which(word):
        raise CommandError(
            f"{word!r} looks like more of -H, and is no command: put commas between the hosts, "
            "with no spaces"
        )


def chosen(options: argparse.Namespace) -> list[Host]:
    """Return the hosts that the options name, or none if that is left to the launcher."""
    if options.hostfile:
        return read_file(options.hostfile)
    if not options.hosts:
        return []
    if command := getattr(options, "command", None):
        check_first_word(command[0])
    return parse_list("\n".join(options.hosts))
