"""horovod.run(), which calls a Python function on each rank of a new job."""

import functools
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from horovod.runner._job import prepare
from horovod.runner._options import parse
from horovod.runner._transfer import SERVER_VARIABLE, FunctionServer
from rondel._command import elastic_options, launchers
from rondel._command.cli import CommandError
from rondel._command.job import Job
from rondel._command.mpi import Mpi

T = TypeVar("T")

RANK_PROGRAM = "from horovod.runner._transfer import run_rank; run_rank()"


def results_of(function: Callable[[], T], job: Job, launcher: Mpi | None) -> list[T]:
    with FunctionServer(function, job.is_local) as server:
        job.variables[SERVER_VARIABLE] = server.contact
        status = launchers.run(job, launcher)
    if status or len(server.results) < (1 if job.elastic else job.ranks):
        causes = [f"rank {rank} raised {error}" for (rank, _), error in server.errors.items()]
        summary = f"{len(server.results)} of {job.ranks} ranks returned, and the status is {status}"
        raise RuntimeError("; ".join([f"the job failed: {summary}", *causes[:1]]))
    return [pickle.loads(result) for _, result in sorted(server.results.items())]


def run(
    func: Callable[..., T],
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int = 1,
    min_num_proc: int | None = None,
    max_num_proc: int | None = None,
    slots: int | None = None,
    reset_limit: int | None = None,
    cooldown_range: Iterable[float] | None = None,
    hosts: str | None = None,
    hostfile: str | Path | None = None,
    host_discovery_script: str | None = None,
    start_timeout: int | None = None,
    ssh_port: int | None = None,
    ssh_identity_file: str | None = None,
    disable_cache: bool | None = None,
    output_filename: str | None = None,
    verbose: int | None = None,
    use_gloo: bool | None = None,
    use_mpi: bool | None = None,
    mpi_args: str | None = None,
    network_interface: str | None = None,
    network_interfaces: str | Iterable[str] | None = None,
    executable: str | None = None,
    np: int | None = None,
    min_np: int | None = None,
    max_np: int | None = None,
) -> list[T]:
    """Call the function on each rank of a new job, and give the results in rank order.

    An elastic job gives those of the ranks that it had at its end.
    """
    if (hosts and hostfile) or (use_gloo and use_mpi):
        raise ValueError("pass only one of hosts and hostfile, and of use_gloo and use_mpi")
    if (ranks := num_proc if np is None else np) < 1:
        raise ValueError(f"num_proc is {ranks}, but must be 1 or more")
    interfaces = network_interfaces or network_interface
    options = parse([])
    vars(options).update(
        command=[executable or sys.executable, "-c", RANK_PROGRAM],
        num_proc=ranks,
        hosts=hosts and [hosts],
        hostfile=hostfile and Path(hostfile),
        start_timeout=start_timeout,
        ssh_port=ssh_port,
        ssh_identity_file=ssh_identity_file,
        disable_cache=disable_cache,
        output_filename=output_filename,
        verbose=verbose,
        controller="gloo" if use_gloo else "mpi" if use_mpi else None,
        mpi_args=mpi_args or "",
        network_interface=[interfaces] if isinstance(interfaces, str) else interfaces,
    )
    elastic = {
        "min_np": min_num_proc if min_np is None else min_np,
        "max_np": max_num_proc if max_np is None else max_np,
        "slots_per_host": slots,
        "reset_limit": reset_limit,
        "blacklist_cooldown_range": None if cooldown_range is None else list(cooldown_range),
        "host_discovery_script": host_discovery_script,
    }
    try:
        for name, value in elastic.items():
            setattr(options, name, elastic_options.value_of(name, value))
        job, launcher = prepare(options)
    except CommandError as error:
        raise ValueError(str(error)) from None
    return results_of(functools.partial(func, *args, **kwargs or {}), job, launcher)
