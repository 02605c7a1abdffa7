"""The actor that is one rank of a RayExecutor."""

import os
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import ray

import rondel
from horovod import _basics
from rondel._command.outer_launcher import RANK_VARIABLES
from rondel._lifecycle.exits import summary_of

# This begins the reason that a failing worker gives its peers, and so marks their errors.
PEER_HAS_RAISED = "its function for RayExecutor raised"


class BaseHorovodWorker:
    def __init__(self) -> None:
        self.executable: Any = None
        self._was_running = False  # Whether the engine ran when the latest call on all ranks began.
        # Ray's processes inherit these if a launcher has started Ray, or a rank has.
        for name in filter(RANK_VARIABLES.fullmatch, list(os.environ)):
            del os.environ[name]

    def node_id(self) -> str:
        return str(ray.get_runtime_context().get_node_id())

    def hostname(self) -> str:
        return socket.gethostname()

    def get_gpu_ids(self) -> list[Any]:
        return list(ray.get_gpu_ids())

    def env_vars(self) -> dict[str, str]:
        return dict(os.environ)

    def update_env_vars(self, env_vars: Mapping[str, object]) -> None:
        os.environ.update({name: str(value) for name, value in env_vars.items()})

    def reserve_rendezvous(self, is_local: bool) -> str:
        """Return an address whose port stays free for init(), however late that is called.

        No other program is given a port that is bound. The rendezvous can still listen there, since
        both sockets have SO_REUSEADDR and this one does not listen.
        """
        host = "127.0.0.1" if is_local else ray.util.get_node_ip_address()
        self._reservation = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind((host, 0))
        port = self._reservation.getsockname()[1]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def execute(self, func: Callable[[Any], Any]) -> Any:
        return func(self.executable)

    def execute_with_peers(
        self, function: Callable[["BaseHorovodWorker"], Any], previous: list[Any]
    ) -> tuple[Any, None]:
        """Make this rank's part of a call on all ranks.

        The second result tells the next call whether this one has raised, without its value being
        fetched. `previous` has those of the last call.
        """
        try:
            if has_failed(previous):
                self._restart()
            self._was_running = rondel.is_initialized()
            return function(self), None
        except Exception as error:
            # Ray keeps an actor that has raised, so its peers would wait for ever.
            with suppress(ValueError, rondel.RondelError):  # There may be no engine.
                rondel.abort(f"{PEER_HAS_RAISED} {summary_of(error)}")
            raise

    def _restart(self) -> None:
        self.stop()
        if self._was_running:
            _basics.init()

    def stop(self) -> None:
        with suppress(rondel.RondelError):  # The call that has failed has said the same.
            rondel.shutdown()


def has_failed(outcomes: list[Any]) -> bool:
    """Wait for all of them, or a peer's init() of the last call could meet that of the next."""
    if outcomes:
        ray.wait(outcomes, num_returns=len(outcomes))
    try:
        ray.get(outcomes)
    except ray.exceptions.RayTaskError:
        return True
    return False
