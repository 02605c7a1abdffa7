"""A host's interfaces, and those by which several hosts might reach each other."""

import fcntl
import ipaddress
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress

from rondel._command.doctor.findings import Finding, ok, problem
from rondel._command.rank import read

# These are Linux's ioctl numbers, and the positions of their answers in a struct ifreq.
GET_FLAGS, GET_ADDRESS, GET_NETMASK = 0x8913, 0x8915, 0x891B
FLAGS, ADDRESS = slice(16, 18), slice(20, 24)
UP = 1

Address = ipaddress.IPv4Interface | ipaddress.IPv6Interface
Interfaces = list[tuple[str, Address]]


def interface_ioctl(name: str, request: int) -> bytes:
    with socket.socket() as unconnected:
        return fcntl.ioctl(unconnected, request, name.encode().ljust(40, b"\0"))


def addresses_of(name: str) -> Iterator[Address]:
    with suppress(OSError):
        address, mask = (
            socket.inet_ntoa(interface_ioctl(name, r)[ADDRESS]) for r in (GET_ADDRESS, GET_NETMASK)
        )
        yield ipaddress.IPv4Interface((address, mask))
    for line in read("/proc/net/if_inet6").splitlines():
        digits, _, bits, *_, owner = line.split()
        if owner == name:
            yield ipaddress.IPv6Interface((int(digits, 16), int(bits, 16)))


def list_interfaces() -> Interfaces:
    """List the addresses that a transport can use, each with its interface's name."""
    found: Interfaces = []
    for _, name in socket.if_nameindex() if sys.platform == "linux" else []:
        with suppress(OSError):  # The interface may have disappeared since.
            if int.from_bytes(interface_ioctl(name, GET_FLAGS)[FLAGS], sys.byteorder) & UP:
                found += [(name, each) for each in addresses_of(name) if not each.ip.is_link_local]
    return found


def check(interfaces: Interfaces) -> Finding:
    if sys.platform != "linux":
        return ok("network", "interfaces are listed only on Linux")
    if not any(address.ip.is_loopback for _, address in interfaces):
        text = "the loopback interface is down, and the ranks of a host need it"
        return problem("network", text, "ip link set lo up")
    outward = [f"{name} {address}" for name, address in interfaces if not address.ip.is_loopback]
    return ok("network", ", ".join(outward) or "loopback only, which is enough for one host")


def common_networks(hosts: list[Interfaces]) -> list[str]:
    """List the values of RONDEL_INTERFACE that give each host an address of its own.

    They are networks that all hosts share. If there is none, they are names of interfaces.
    """
    networks = [{str(address.network): address for _, address in host} for host in hosts]
    for choices in (networks, [dict(reversed(host)) for host in hosts]):
        if usable := [
            choice
            for choice in choices[0]
            if len({own[choice] for own in choices if choice in own}) == len(hosts)
        ]:
            return usable
    return []
