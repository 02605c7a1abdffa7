"""The program that the launcher starts. It binds a rank, sets variables and execs the command.

Binding is done here because only this host knows its cores, and it then works alike under every
launcher. This script must start quickly, and uses only the standard library.

Usage: rank.py bind|float plain|torchrun|elastic WORD...
"""

import os
import signal
import sys

# Launchers put their own folders first, and so may change which python is found.
KEPT_PATHS = {"PATH": "_RONDEL_PATH", "LD_LIBRARY_PATH": "_RONDEL_LD_LIBRARY_PATH"}
SLOTS_VARIABLE = "_RONDEL_SLOTS"  # how many workers of an elastic job share this host
THREAD_VARIABLES = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
# Each of torchrun's variables maps to those of Open MPI and MPICH. The supervisor sets torchrun's.
RANK_VARIABLES = {
    "RANK": ("OMPI_COMM_WORLD_RANK", "PMI_RANK"),
    "WORLD_SIZE": ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE"),
    "LOCAL_RANK": ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"),
    "LOCAL_WORLD_SIZE": ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"),
}


def wrap(word: str) -> str:
    """Put a word in brackets unless it is harmless, since launchers act on ":" and "--mca"."""
    plain = word[:1] != "-" and word.translate(dict.fromkeys(b"_-./=,")).isalnum()
    return word if plain else f"[{word}]"


def unwrap(word: str) -> str:
    return word[1:-1] if word.startswith("[") else word


def rank_variables() -> dict[str, int]:
    return {
        name: int(os.environ.get(open_mpi) or os.environ.get(mpich) or os.environ[name])
        for name, (open_mpi, mpich) in RANK_VARIABLES.items()
    }


def read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read().strip()
    except OSError:
        return ""


def usable_cores(system: str = "/sys/devices/system/cpu") -> list[list[int]]:
    """List each core's hardware threads that this process may use, in the order of NUMA nodes."""
    if not hasattr(os, "sched_getaffinity"):
        return [[cpu] for cpu in range(os.cpu_count() or 1)]
    cores: dict[tuple[int, int], list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        folder = f"{system}/cpu{cpu}"
        entries = os.listdir(folder) if os.path.isdir(folder) else []
        node = next((int(name[4:]) for name in entries if name.startswith("node")), 0)
        siblings = read(f"{folder}/topology/thread_siblings_list") or str(cpu)
        cores.setdefault((node, int(siblings.replace("-", ",").split(",")[0])), []).append(cpu)
    return [cores[key] for key in sorted(cores)]


def quota(cgroup: str = "/sys/fs/cgroup") -> float:
    """Return the container's CPU quota, in cores."""
    limit, _, period = read(f"{cgroup}/cpu.max").partition(" ")
    if not limit:
        limit, period = (read(f"{cgroup}/cpu/cpu.cfs_{name}_us") for name in ("quota", "period"))
    return int(limit) / int(period) if limit.isdigit() and period else float("inf")


def share(cores: list[list[int]], rank: int, ranks: int) -> list[int]:
    """Pick a rank's whole cores, or else hardware threads. Pick none if there are too few."""
    for units in (cores, [[cpu] for core in cores for cpu in core]):
        if len(units) >= ranks:
            mine = units[rank * len(units) // ranks : (rank + 1) * len(units) // ranks]
            return [cpu for unit in mine for cpu in unit]
    return []


def thread_count(cores: int, ranks: int, time: float) -> int:
    """Give all ranks of a host as many threads, since the slowest rank sets the pace."""
    return max(1, int(min(cores, time) // ranks))


def set_up_cores(rank: int, ranks: int, bind: bool) -> None:
    cores = usable_cores()
    cpus = share(cores, rank, ranks)
    if not cpus:
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
    elif bind and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cpus)
    if not os.environ.get(THREAD_VARIABLES[0]):
        for name in THREAD_VARIABLES:
            os.environ[name] = os.environ.get(name) or str(thread_count(len(cores), ranks, quota()))


def restore_inheritance() -> None:
    for name, kept in KEPT_PATHS.items():
        if value := os.environ.pop(kept, ""):
            os.environ[name] = value
        else:
            os.environ.pop(name, None)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would keep that
        signal.signal(number, signal.SIG_DFL)


def main(binding: str, style: str, *words: str) -> int:
    command = [unwrap(word) for word in words]
    if style == "elastic":  # A worker has a slot, but no rank yet.
        slot, slots = int(os.environ["LOCAL_RANK"]), int(os.environ.pop(SLOTS_VARIABLE))
        variables = {"LOCAL_RANK": slot, "LOCAL_WORLD_SIZE": slots}
        for name in ("RANK", "WORLD_SIZE"):
            os.environ.pop(name, None)
    else:
        variables = rank_variables()
    set_up_cores(variables["LOCAL_RANK"], variables["LOCAL_WORLD_SIZE"], binding == "bind")
    if style == "torchrun":
        os.environ.update({name: str(value) for name, value in variables.items()})
    restore_inheritance()
    try:
        os.execvp(command[0], command)
    except OSError as error:
        host = os.uname().nodename
        print(f"rondel run: cannot run {command[0]} on {host}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
