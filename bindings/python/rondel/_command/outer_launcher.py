"""Detect whether another launcher, such as srun or torchrun, has started this command.

The command starts all ranks of a job. Started once on each node, as torchrun is, it would start as
many separate jobs.
"""

import os
import re
from dataclasses import dataclass

from _rondel_hooks import environment
from rondel._command.cli import CommandError
from rondel._lifecycle.engine import CLAIMED_RANK


@dataclass(frozen=True)
class OuterLauncher:
    name: str
    index: str  # the variable with this process's number
    count: str  # the variable with the number of processes
    hidden_by: tuple[str, ...] = ()  # If one of these is set, another launcher takes precedence.


MPI_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
# A PyTorchJob's WORLD_SIZE counts ranks, not pods. mpirun starts its daemons with srun.
LAUNCHERS = (
    OuterLauncher("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    OuterLauncher("mpiexec or srun", "PMI_RANK", "PMI_SIZE"),
    OuterLauncher("a PyTorchJob", "PET_NODE_RANK", "PET_NNODES"),
    OuterLauncher("torchrun or the like", "RANK", "WORLD_SIZE", (*MPI_SIZES, "PET_NNODES")),
    OuterLauncher("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", MPI_SIZES),
)
# These give no count, so they only show that this node is not the first.
NODE_INDICES = ("PET_NODE_RANK", "NODE_RANK", "PBS_NODENUM")

# A launcher sets these for its ranks, and MPI_Init() sets some in a process that has no launcher.
# They must not be inherited: a new launcher or its ranks would take them for their own.
RANK_VARIABLES = re.compile(
    r"OMPI_(COMM_WORLD_\w+|WORLD_\w+|APP_CTX_NUM_PROCS|NUM_APP_CTX|FIRST_RANKS|UNIVERSE_SIZE"
    r"|ARGV|COMMAND|FILE_LOCATION)"
    r"|OMPI_MCA_(ess|ess_base_\w+|pmix|initial_wdir|num_procs|mpi_oversubscribe"
    r"|shmem_RUNTIME_QUERY_hint)"
    r"|OMPI_MCA_orte_(app_num|ess_\w+|\w+_uri|\w+_session_dir|launch|num_nodes|bound_at_launch"
    r"|precondition_transports)"
    r"|PMIX_(ID|RANK|NAMESPACE|HOSTNAME|VERSION|SECURITY_MODE|GDS_MODULE|PTL_MODULE"
    r"|BFROP_BUFFER_TYPE|PARAM_FILE_PASSED|SERVER_\w+|DSTORE_\w+)"
    r"|PMI_(ID|RANK|SIZE|FD|PORT|JOBID|HOSTNAME)|MPI_LOCAL(RANKID|NRANKS)|HYDI_CONTROL_FD"
    r"|ORTE_SCHIZO_DETECTION|PRTE_LAUNCHED|OPAL_USER_PARAMS_GIVEN|TORCHELASTIC_RUN_ID"
    r"|_RONDEL_SUPERVISOR"
    rf"|{environment.RANK_PROCESS}|{environment.AWAITS_GROUP}|{CLAIMED_RANK}"
)
# These count only under a launcher that sets them, since a lone RANK may be the user's own.
TORCHRUN_VARIABLES = re.compile(
    r"(LOCAL_|GROUP_|NODE_|ROLE_)?(RANK|WORLD_SIZE)|RONDEL_(RENDEZVOUS|SECRET)"
)


def number_in(variable: str) -> int:
    """Read a variable as a number, or 0. Of a range such as PET_NNODES=2:4, take the end."""
    text = os.environ.get(variable, "").rpartition(":")[2]
    return int(text) if text.isascii() and text.isdigit() else 0


def is_sruns_shell() -> bool:
    """`srun --pty` runs in task 0 alone, however many tasks it asks for."""
    is_under_hydra = "MPI_LOCALNRANKS" in os.environ
    return "SLURM_PTY_PORT" in os.environ and not number_in("SLURM_PROCID") and not is_under_hydra


def has_started_several(launcher: OuterLauncher) -> bool:
    if any(name in os.environ for name in launcher.hidden_by):
        return False
    if launcher.count in ("SLURM_STEP_NUM_TASKS", "PMI_SIZE") and is_sruns_shell():
        return False
    # The pods of an elastic PyTorchJob have no numbers.
    is_present = launcher.index in os.environ or launcher.count == "PET_NNODES"
    return is_present and number_in(launcher.count) > 1


def evidence() -> dict[str, str]:
    """Map each variable that shows this process to be one of several to its launcher."""
    found = {name: "a launcher" for name in NODE_INDICES if number_in(name)}
    return {each.count: each.name for each in LAUNCHERS if has_started_several(each)} | found


def is_in_running_job() -> bool:
    """Whether this runs under a rank that has called init(). Its new job is a separate one."""
    return CLAIMED_RANK in os.environ


def is_first() -> bool:
    indices = [each.index for each in LAUNCHERS if has_started_several(each)]
    is_numbered = any(name in os.environ for name in (*indices, "RANK"))
    return is_numbered and not any(map(number_in, (*indices, *NODE_INDICES)))


def check_started_once(names_other_hosts: bool, remedy: str = "") -> None:
    """Raise if this is one of several processes, unless it is the first and names other hosts."""
    if not (found := evidence()) or (names_other_hosts and is_first()):
        return
    values = ", ".join(f"{name}={os.environ[name]}" for name in found)
    raise CommandError(
        f"this is one of several processes started by {next(iter(found.values()))} ({values}), "
        "and each would start a job of its own: start it once, on the first node, with -H or "
        "--hostfile or from a scheduler's batch script, and it starts the ranks on all nodes. "
        "Or leave this command out, and let that launcher start the program itself. "
        f"If separate jobs are meant, {remedy or 'unset ' + ' and '.join(found)}"
    )


def inherited_rank_variables() -> list[str]:
    """List the variables that a new job must not inherit."""
    patterns = [RANK_VARIABLES]
    if os.environ.keys() & {"WORLD_SIZE", "LOCAL_WORLD_SIZE", "_RONDEL_SUPERVISOR"}:
        patterns.append(TORCHRUN_VARIABLES)
    return sorted(name for name in os.environ if any(x.fullmatch(name) for x in patterns))
