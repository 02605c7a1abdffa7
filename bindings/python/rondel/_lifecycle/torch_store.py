"""Open the store that an `init_method` of torch.distributed names. Importing this imports torch.

torch's own way would listen on all interfaces, and give no cause after a long wait.
"""

import errno
import ipaddress
import os
import socket
from contextlib import suppress
from datetime import timedelta
from urllib.parse import urlparse

import torch.distributed as dist

from rondel._core import RondelError
from rondel._lifecycle.deadline import Deadline

LOOPBACK = "127.0.0.1"
ALL_INTERFACES = ""
CONNECT_SECONDS = 2
ANSWER_SECONDS = 30


def serve(address: str, port: int, listener: int | None) -> dist.TCPStore:
    """Make a store that takes the socket over. All stores of this process on a port share one."""
    limit = timedelta(seconds=ANSWER_SECONDS)
    options = {"wait_for_workers": False, "multi_tenant": True, "master_listen_fd": listener}
    return dist.TCPStore(address or LOOPBACK, port, None, True, limit, **options)


def listen(address: str, port: int) -> dist.TCPStore:
    is_dual = address == ALL_INTERFACES and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual or ":" in address else socket.AF_INET
    listener = socket.create_server((address, port), family=family, dualstack_ipv6=is_dual)
    return serve(address, listener.getsockname()[1], listener.detach())


def loopback_for(host: str, size: int) -> str | None:
    """Return the loopback address at which all ranks meet, if all are known to be on one host.

    It does not count that a host's name resolves to loopback, as it often does on that host only.
    """
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:
            return host
    is_one_host = host == "localhost" or os.environ.get("LOCAL_WORLD_SIZE") == str(size)
    return LOOPBACK if is_one_host else None


def listen_or_share(address: str, port: int) -> dist.TCPStore:
    try:
        return listen(address, port)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            with suppress(RuntimeError):  # A store of this very process may have the port.
                return serve(address, port, None)
        raise RondelError(
            f"rank 0 cannot listen on port {port} for torch's store: "
            f"{os.strerror(error.errno or 0)}. If another job has that port, give this one another"
        ) from None


def connect(host: str, port: int, deadline: Deadline) -> dist.TCPStore:
    where, cause = f"torch's store at {host}:{port}", ""

    def reach() -> bool | None:
        nonlocal cause
        try:
            socket.create_connection((host, port), CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            return None
        return True

    advice = "rank 0 has not started it, or that address is wrong"
    deadline.poll(reach, lambda: f"{where} is out of reach ({cause}): {advice}")
    limit = timedelta(seconds=max(1, min(deadline.left(), ANSWER_SECONDS)))
    try:
        return dist.TCPStore(host, port, None, False, limit)
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise RondelError(f"{where} does not answer as a store does: {reason}") from None


def open_tcp(host: str, port: int, rank: int, size: int, deadline: Deadline) -> dist.TCPStore:
    has_agent = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if has_agent and os.environ.get("MASTER_PORT") == str(port):
        return connect(host, port, deadline)
    loopback = loopback_for(host, size)
    if rank == 0:
        return listen_or_share(loopback or ALL_INTERFACES, port)
    return connect(loopback or host, port, deadline)


def port_in(text: object, source: str) -> int:
    if not (str(text).isdecimal() and 0 < int(str(text)) < 1 << 16):
        raise ValueError(f"{source} needs a port from 1 to 65535, but has {text!r}")
    return int(str(text))


def address_in(init_method: str) -> tuple[str, int] | None:
    url = urlparse(init_method)
    if url.scheme == "env":
        return os.environ["MASTER_ADDR"], port_in(os.environ["MASTER_PORT"], "MASTER_PORT")
    return (url.hostname or "", port_in(url.port, init_method)) if url.scheme == "tcp" else None


def name_of(init_method: str) -> str:
    address = address_in(init_method)
    return f"torch's store at {'{}:{}'.format(*address) if address else init_method}"


def open_store(init_method: str, rank: int, size: int, deadline: Deadline) -> dist.Store:
    if address := address_in(init_method):
        return open_tcp(*address, rank, size, deadline)
    query = urlparse(init_method).query
    place = () if "rank=" in query or "world_size=" in query else (rank, size)
    return next(dist.rendezvous(init_method, *place))[0]


def default_group() -> tuple[dist.Store, int, int] | None:
    """Return the store, rank and size of the default group, if that joins several processes."""
    if (
        not dist.is_initialized()
        or dist.get_world_size() == 1
        or dist.get_backend() in ("fake", "mpi")
    ):
        return None
    return dist.distributed_c10d._get_default_store(), dist.get_rank(), dist.get_world_size()
