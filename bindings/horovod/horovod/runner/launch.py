"""The command horovodrun."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec

import horovod
import rondel
from horovod.runner._job import prepare
from horovod.runner._options import parse
from rondel._command import cli, mpi
from rondel._command.launchers import supervise


def build_report() -> str:
    """List what can be used, in Horovod's format: scripts look for "[X] PyTorch" in it."""
    present = {
        "TensorFlow": bool(find_spec("tensorflow")),
        "PyTorch": bool(find_spec("torch")),
        "MXNet": False,
        "MPI": rondel.mpi_built(),
        "Gloo": rondel.gloo_built(),
        "NCCL": rondel.nccl_built(),
        "CUDA": rondel.cuda_built(),
    }
    transport = mpi.launcher() or "UCX"
    title = f"Horovod {horovod.__version__} on Rondel {rondel.__version__} and {transport}"
    return "\n".join([title, *(f"    [{'X' if x else ' '}] {name}" for name, x in present.items())])


def dispatch(arguments: Sequence[str] | None) -> int:
    options = parse(arguments)
    if options.version or options.check_build:
        cli.show(horovod.__version__ if options.version else build_report())
        return 0
    return supervise(*prepare(options))


def run_commandline(arguments: Sequence[str] | None = None) -> int:
    return cli.status_of("horovodrun", lambda: dispatch(arguments))


if __name__ == "__main__":
    sys.exit(run_commandline())
