"""Make the default store. Rondel needs none, but scripts and groups on other backends do.

Rank 0 makes it, and tells the others through Rondel where it is.
"""

import atexit
import functools
import ipaddress
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple, NoReturn

import torch.distributed as dist

import rondel
from rondel._command.doctor.network import list_interfaces

CALL_NAME = "torch.distributed's store"
LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 2  # for each of the server's addresses
ANSWER_TIMEOUT = timedelta(seconds=30)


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
    addresses: list[str]
    port: int
    token: str  # A key that only this store has, and the prefix of the group's keys.


def default_store(timeout: timedelta) -> dist.Store:
    place = rondel.broadcast_object(offer() if rondel.rank() == 0 else None, name=CALL_NAME)
    if isinstance(place, Server):
        store = connect(place)
    elif place:
        store = dist.FileStore(place)
    else:
        store = no_store("rank 0 can neither write a temporary file nor listen on a port")
    store.set_timeout(timeout)
    rondel.barrier(name=CALL_NAME)  # The file is deleted once all that have opened it close it.
    return store


def offer() -> str | Server | None:
    is_one_host = rondel.local_size() == rondel.size()
    return (temporary_file() if is_one_host else None) or start_server()


# ---- On one host ----


def temporary_file() -> str | None:
    try:
        descriptor, path = tempfile.mkstemp(prefix="rondel-store-")
    except OSError:
        return None
    os.close(descriptor)
    atexit.register(remove_file, path, os.getpid())
    return path


def remove_file(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            os.unlink(path)


# ---- On several hosts ----


# These are by the port that was asked for. The peers may use them until this process exits.
servers: dict[int, dist.TCPStore] = {}


def listen(port: int) -> dist.TCPStore | None:
    """Listen on the port, or on any if that is taken."""
    if port not in servers and not is_free(port):
        port = 0
    if port not in servers:
        with suppress(RuntimeError, OSError):
            options = {"wait_for_workers": False, "multi_tenant": bool(port)}
            servers[port] = dist.TCPStore(LOOPBACK, port, None, True, ANSWER_TIMEOUT, **options)
    return servers.get(port) or (listen(0) if port else None)


def is_free(port: int) -> bool:
    """Ask first, since torch logs an error for a port that is taken."""
    try:
        socket.create_server(("", port)).close()
    except (OSError, OverflowError):
        return False
    return True


def start_server() -> Server | None:
    port = os.environ.get("MASTER_PORT", "")
    if (store := listen(int(port) if port.isdigit() else 0)) is None:
        return None
    token = secrets.token_hex(16)
    store.set(token, "")
    addresses = [str(each.ip) for _, each in list_interfaces() if not each.ip.is_loopback]
    return Server(socket.gethostname(), addresses, store.port, token)


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(socket.gethostbyname(address)).is_loopback
    except (OSError, UnicodeError):
        return False


def addresses_to_try(server: Server) -> Iterator[str]:
    """Scripts often name the loopback address, which leads to the server only on its own host."""
    if server.host == socket.gethostname():
        yield LOOPBACK
    for address in filter(None, [os.environ.get("MASTER_ADDR"), server.host, *server.addresses]):
        if not is_loopback(address):
            yield address


def connect(server: Server) -> dist.Store:
    tried = []
    for address in addresses_to_try(server):
        tried.append(address)
        with suppress(RuntimeError, OSError):
            # torch would go on trying an address that refuses, until its timeout.
            socket.create_connection((address, server.port), CONNECT_SECONDS).close()
            store = dist.TCPStore(address, server.port, None, False, ANSWER_TIMEOUT)
            store.get(server.token)
            return dist.PrefixStore(server.token, store)
    return no_store(f"rank {rondel.rank()} cannot reach port {server.port} at any of {tried}")
