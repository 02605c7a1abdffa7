"""Lists of hosts as people write them, and how ranks are shared among them.

Only a name that has passed check_name() reaches a launcher, which hands it to ssh.
"""

import argparse
import codecs
import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rondel._command.errors import CommandError, count

NAME = re.compile(r"\w[\w.-]*", re.ASCII)
# What follows the name. Open MPI's max_slots limits nothing that `slots` does not.
SLOTS = re.compile(r"(?:(?::|(?:slots?|cpu|count) ?=)? ?(?P<slots>[^ =]+))?", re.IGNORECASE)
MAX_SLOTS = re.compile(r"\bmax[_-]slots ?= ?\d+", re.IGNORECASE)
FORMS = "write HOST, HOST:N, HOST slots=N or [IPV6]:N"


@dataclass(frozen=True)
class Host:
    name: str
    slots: int = 1
    stated: bool = True  # otherwise `slots` only counts how often the name was listed


def is_ipv6(name: str) -> bool:
    try:
        ipaddress.IPv6Address(name.rpartition("@")[2])
    except ValueError:
        return False
    return "%" not in name


def check_name(name: str) -> str:
    *user, host = name.split("@", 1)
    if re.search(r"\[\d+[-,]", host):
        raise ValueError("ranges are not expanded: scontrol show hostnames does that")
    is_host = is_ipv6(host) or (NAME.fullmatch(host) and not host.isdigit())
    if not is_host or "@" in host or not all(map(NAME.fullmatch, user)):
        raise ValueError(f"{name!r} is not a host name or an address")
    return "localhost" if name == "::1" else name


def split_entry(entry: str) -> tuple[str, str]:
    """A name, and the rest. Without brackets, all of an IPv6 address is the name."""
    if bracketed := re.fullmatch(r"([^ @]+@)?\[([^]]*)\](.*)", entry):
        return (bracketed[1] or "") + bracketed[2], bracketed[3]
    word = entry.partition(" ")[0]
    name = word if word.count(":") > 1 else word.partition(":")[0]
    return name, entry[len(name) :]


def parse_entry(entry: str, where: str) -> Host:
    entry = " ".join(entry.split())
    name, rest = split_entry(entry)
    try:
        name = check_name(name)
        if not (found := SLOTS.fullmatch(MAX_SLOTS.sub("", rest).strip())):
            raise ValueError(f"{rest.strip()!r} is not a number of slots")
        return Host(name, count(found["slots"])) if found["slots"] else Host(name, stated=False)
    except (ValueError, argparse.ArgumentTypeError) as error:
        raise CommandError(f"{where} has {entry!r}: {error}; {FORMS}") from None


def merge(hosts: Iterable[Host], where: str) -> list[Host]:
    """A name that is repeated, as in a scheduler's node file, has its slots added up."""
    merged: dict[str, Host] = {}
    for host in hosts:
        key = host.name.lower()
        first = merged.get(key, Host(host.name, 0, stated=False))
        merged[key] = Host(first.name, first.slots + host.slots, first.stated or host.stated)
    if not merged:
        raise CommandError(f"{where} names no host; {FORMS}")
    return list(merged.values())


def parse_list(text: str) -> list[Host]:
    """As in -H a:2,b:2. A space separates hosts too, unless slots follow it."""
    entries = re.split(r"[,;\n]|(?<![:=\s])\s+(?![\s:=]|slots\b|\d+(?:[\s,;]|$))", text)
    return merge((parse_entry(entry, "-H") for entry in entries if entry.strip()), "-H")


def decode(data: bytes) -> str:
    """Names are ASCII, so a comment in some other encoding does no harm."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8", errors="replace")
    return text.replace("\ufeff", "").removesuffix("\x1a")


def read_file(path: Path) -> list[Host]:
    try:
        lines = re.split(r"\r\n?|\n", decode(path.read_bytes()))
    except OSError as error:
        raise CommandError(f"cannot read the hostfile {path}: {error.strerror}") from None
    entries = enumerate((line.partition("#")[0] for line in lines), 1)
    hosts = (parse_entry(text, f"{path}, line {at},") for at, text in entries if text.strip())
    return merge(hosts, str(path))


def share_out(hosts: list[Host], ranks: int) -> list[Host]:
    """Fill the hosts in order. What is left goes evenly to those whose slots were not stated."""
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


def chosen(options: argparse.Namespace) -> list[Host]:
    """Those that the options name; none if this is left to the launcher."""
    if options.hostfile:
        return read_file(options.hostfile)
    return parse_list(",".join(options.hosts)) if options.hosts else []
