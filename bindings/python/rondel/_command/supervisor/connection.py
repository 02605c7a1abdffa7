"""The supervisor's connection to the agent of one host: a child process, which may be ssh."""

import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from rondel._command import hosts, outer_launcher
from rondel._command.cli import CommandError
from rondel._command.hosts import Host
from rondel._command.supervisor import agent
from rondel._command.supervisor.agent import Message

AGENT = [sys.executable, "-I", "-S", agent.__file__]
CONNECT_SECONDS = 120
# sshd refuses logins when more than 10 are in progress, which matters behind a jump host.
LOGINS_AT_ONCE = 10
SSH = ["ssh", "-T", "-x", "-oBatchMode=yes", "-oServerAliveInterval=15"]
# Sites and Kubeflow's MPIJob name their remote shell, and its options, in these variables.
SHELL_VARIABLES = ("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent", "HYDRA_LAUNCHER_EXEC")
OPTION_VARIABLES = ("OMPI_MCA_plm_rsh_args", "PRTE_MCA_plm_ssh_args", "HYDRA_LAUNCHER_EXTRA_ARGS")
# Python itself may need LD_LIBRARY_PATH. That comes as the first line, to keep it out of `ps`.
WITH_LIBRARY_PATH = 'IFS= read -r p; [ -z "$p" ] || export LD_LIBRARY_PATH="$p"; exec "$@"'


def words_in(variables: tuple[str, ...]) -> list[str]:
    """Split the first variable that is set. Of Open MPI's "ssh : rsh", take the first choice."""
    text = next(filter(None, map(os.environ.get, variables)), "")
    return text.partition(" : ")[0].split()


def remote_shell(host: Host, arguments: list[str]) -> list[str]:
    """Return the command that logs in to the host, or none if that is this one."""
    if hosts.is_this_host(host.name):
        return []
    return [*(words_in(SHELL_VARIABLES) or SSH), *words_in(OPTION_VARIABLES), *arguments, host.name]


class Connection:
    """`receive` is called on this connection's thread, and last with a message of kind "closed"."""

    def __init__(
        self,
        host: Host,
        program: list[str],
        ssh_arguments: list[str],
        errors: int | None,
        receive: Callable[["Connection", Message], None],
    ) -> None:
        self.host = host
        self.hostname = ""  # what the host calls itself, once its agent is ready
        shell = remote_shell(host, ssh_arguments)
        self.program = shell[0] if shell else "its agent"
        remote = shlex.join(["sh", "-c", WITH_LIBRARY_PATH, "sh", *program])
        stale = outer_launcher.inherited_rank_variables()
        try:
            self.process = subprocess.Popen(
                [*shell, remote] if shell else program,
                env={name: value for name, value in os.environ.items() if name not in stale},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                close_fds=bool(shell),  # The command may use a descriptor, as in --config <(...).
                start_new_session=True,  # Ctrl-C must reach the ranks, and not end ssh.
            )
        except OSError as error:
            raise CommandError(
                f"cannot run {self.program} to reach {host.name}: {error.strerror}"
            ) from None
        assert self.process.stdin
        self.sender = agent.Sender(self.process.stdin)
        if shell:
            self.sender.put(os.environb.get(b"LD_LIBRARY_PATH", b"").partition(b"\n")[0] + b"\n")
        agent.in_background(self.read, receive)

    def send(self, kind: str, **fields: object) -> None:
        self.sender.put(agent.encode(kind, **fields))

    def read(self, receive: Callable[["Connection", Message], None]) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                with suppress(ValueError):  # A login script has printed it, or it was cut short.
                    receive(self, json.loads(line.partition(agent.MARK)[2]))
        self.sender.close()
        receive(self, {"kind": "closed", "status": self.process.wait()})

    def close(self) -> None:
        """Have the agent end its ranks, send the rest of their output, and exit."""
        self.send("end")  # A fork of this process may keep the pipe open.
        self.sender.close()
        self.process.send_signal(signal.SIGCONT)
        if not self.hostname:
            self.process.terminate()  # ssh may still be trying to connect.

    def abandon(self) -> None:
        self.process.kill()
