"""Send the function of horovod.run() to the ranks, and their results back.

This uses a socket, since the function must find MPI not yet started, and since the hosts may share
no file system.
"""

import ast
import os
import pickle
import secrets
import socket
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import (
    Client,
    Connection,
    Listener,
    answer_challenge,
    deliver_challenge,
)

import rondel
from rondel._command.rank import rank_variables
from rondel._objects import dumps

# This variable holds the server's address and key. Only its name appears on a command line.
SERVER_VARIABLE = "_RONDEL_FUNCTION"


class FunctionServer:
    """Runs in the process that starts the job. A job on this host alone opens no TCP port."""

    def __init__(self, function: Callable[[], object], is_local: bool) -> None:
        import cloudpickle  # pickle would only name what __main__ defines, and ranks lack that.

        self.function = cloudpickle.dumps(function)
        self.results: dict[tuple[int, int], bytes] = {}  # by identity()
        self.errors: dict[tuple[int, int], str] = {}
        self.key = secrets.token_bytes(32)
        self.closing = False
        self.listener = Listener(None if is_local else ("", 0), backlog=socket.SOMAXCONN)
        address = self.listener.address
        self.contact = repr((address if is_local else (socket.gethostname(), address[1]), self.key))

    def __enter__(self) -> "FunctionServer":
        threading.Thread(target=self.accept, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.closing = True
        with suppress(OSError):  # Only a connection ends the listener's accept().
            Client(self.listener.address).close()

    def accept(self) -> None:
        with self.listener:
            while not self.closing:
                connection = self.listener.accept()
                threading.Thread(target=self.serve, args=[connection], daemon=True).start()

    def serve(self, connection: Connection) -> None:
        """Serve one rank. If the rank dies, the launcher reports that."""
        with connection, suppress(AuthenticationError, EOFError, OSError):
            deliver_challenge(connection, self.key)
            answer_challenge(connection, self.key)
            connection.send_bytes(self.function)
            sender, failed, outcome = connection.recv()
            (self.errors if failed else self.results)[sender] = outcome
            connection.send_bytes(b"")


def identity() -> tuple[int, int]:
    """Return this rank, and in an elastic job the worker's number, since two may end with one rank.

    A worker that has no engine has no rank either, and its number stands in.
    """
    if not (worker := os.environ.get("_RONDEL_SUPERVISOR", "").partition(":")[0]):
        return rank_variables()["RANK"], 0
    return rondel.rank() if rondel.is_initialized() else int(worker), int(worker)


def report(connection: Connection, failed: bool, outcome: bytes | str) -> None:
    """Send the outcome and wait for the reply, so that the job cannot end before it arrives."""
    connection.send((identity(), failed, outcome))
    connection.recv_bytes()


def run_rank() -> None:
    address, key = ast.literal_eval(os.environ.pop(SERVER_VARIABLE))
    try:
        connection = Client(address, authkey=key)
    except OSError as error:
        raise ConnectionError(f"cannot reach horovod.run() at {address}: {error}") from None
    with connection:
        try:
            result = dumps(pickle.loads(connection.recv_bytes())())
        except Exception as error:
            report(connection, True, "".join(traceback.format_exception_only(error)).strip())
            raise
        report(connection, False, result)
