"""Make the default store where the ranks have met without one. Scripts and other backends need it.

Rank 0 makes it, and tells the others through Rondel where it is.
"""

import functools
import ipaddress
import os
import secrets
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple, NoReturn, TypeVar

import torch.distributed as dist

import rondel
from rondel._lifecycle import exits
from rondel._lifecycle.torch_store import (
    ALL_INTERFACES,
    ANSWER_SECONDS,
    CONNECT_SECONDS,
    LOOPBACK,
    listen,
)

T = TypeVar("T")

CALL_NAME = "torch.distributed's store"


class NoStore(dist.Store):  # type: ignore[misc]
    """A store that raises, since one that the ranks do not share would hang."""

    def __init__(self, reason: str) -> None:
        super().__init__()
        self.reason = reason

    def refuse(self, *_: object) -> NoReturn:
        raise RuntimeError(
            f"Rondel's default group has no store, since {self.reason}: "
            'pass store= or init_method="tcp://HOST:PORT" to init_process_group()'
        )

    set = get = add = wait = check = compare_set = deleteKey = getNumKeys = refuse

    def clone(self) -> "NoStore":
        return self


@functools.cache  # C++ does not keep a Python subclass alive.
def no_store(reason: str) -> NoStore:
    return NoStore(reason)


class Server(NamedTuple):
    host: str
    address: str  # where it listens
    addresses: list[str]  # all that its host has
    port: int
    token: str  # A key that only this store has, and the prefix of the group's keys.


def default_store() -> dist.Store:
    is_one_host = rondel.local_size() == rondel.size()
    if is_one_host and (path := from_rank_0(temporary_file)):
        store = dist.FileStore(path)
        rondel.barrier(name=CALL_NAME)  # The file is deleted once all that have opened it close it.
        return store
    return tcp_store()


def from_rank_0(make: Callable[[], T | None]) -> T | None:
    return rondel.broadcast_object(make() if rondel.rank() == 0 else None, name=CALL_NAME)


# ---- On one host ----


def temporary_file() -> str | None:
    try:
        descriptor, path = tempfile.mkstemp(prefix="rondel-store-")
    except OSError:
        return None
    os.close(descriptor)
    exits.at_exit(functools.partial(remove_file, path))
    return path


def remove_file(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


# ---- On several hosts ----


# These are by the address and the port that were asked for. The peers may use them until this
# process exits.
servers: dict[tuple[str, int], dist.TCPStore] = {}


def resolve(name: str) -> list[str]:
    try:
        return [str(entry[4][0]) for entry in socket.getaddrinfo(name, None)]
    except (OSError, UnicodeError):
        return []


def is_loopback(name: str) -> bool:
    return any(ipaddress.ip_address(address).is_loopback for address in resolve(name))


def own_addresses() -> list[str]:
    """List those that MASTER_ADDR and the host's name stand for first."""
    from rondel._command.doctor.network import list_interfaces  # This import is slow.

    own = [str(each.ip) for _, each in list_interfaces() if not each.ip.is_loopback]
    names = filter(None, [os.environ.get("MASTER_ADDR"), socket.gethostname()])
    named = [address for name in names for address in resolve(name) if address in own]
    return list(dict.fromkeys(named + own))


def server_at(address: str, port: int) -> dist.TCPStore | None:
    """Listen on the port, or on any if that is taken."""
    if (address, port) not in servers:
        with suppress(RuntimeError, OSError, OverflowError):
            servers[address, port] = listen(address, port)
    return servers.get((address, port)) or (server_at(address, 0) if port else None)


def offers(is_one_machine: bool) -> Iterator[Server]:
    """Listen on each address in turn, and on all only if no single one serves every rank."""
    text, own = os.environ.get("MASTER_PORT", ""), own_addresses()
    for address in [LOOPBACK] * is_one_machine + own + [ALL_INTERFACES]:
        earlier = set(servers)
        if store := server_at(address, int(text) if text.isdecimal() else 0):
            token = secrets.token_hex(16)
            store.set(token, "")
            yield Server(socket.gethostname(), address, own, store.port, token)
        store = None
        for unused in set(servers) - earlier:
            del servers[unused]


def addresses_to_try(server: Server) -> Iterator[str]:
    """Scripts often name the loopback address, which leads to the server only on its own host."""
    if server.address != ALL_INTERFACES:
        yield server.address
        return
    if server.host == socket.gethostname():
        yield LOOPBACK
    for address in filter(None, [os.environ.get("MASTER_ADDR"), server.host, *server.addresses]):
        if not is_loopback(address):
            yield address


def connect(server: Server) -> dist.Store:
    tried, limit = [], timedelta(seconds=ANSWER_SECONDS)
    for address in addresses_to_try(server):
        tried.append(address)
        with suppress(RuntimeError, OSError):
            # torch would go on trying an address that refuses, until its timeout.
            socket.create_connection((address, server.port), CONNECT_SECONDS).close()
            store = dist.TCPStore(address, server.port, None, False, limit)
            store.get(server.token)
            return dist.PrefixStore(server.token, store)
    return no_store(f"rank {rondel.rank()} cannot reach port {server.port} at any of {tried}")


def tcp_store() -> dist.Store:
    hosts = rondel.allgather_object(socket.gethostname(), name=CALL_NAME)
    offered = offers(is_one_machine=len(set(hosts)) == 1)
    while server := from_rank_0(lambda: next(offered, None)):
        store = connect(server)
        reached = rondel.allgather_object(not isinstance(store, NoStore), name=CALL_NAME)
        if all(reached) or server.address == ALL_INTERFACES:
            return store
    return no_store("rank 0 can neither write a temporary file nor listen on a port")
